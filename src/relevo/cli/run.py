"""`relevo run`."""

import sys

import click

from relevo.cli import options


@click.command()
@options.target
@options.seed
@options.faults
@options.events
@options.policy
@options.changes
@click.option("--force", multiple=True, metavar="TASK@ROUND=ACTION", help="Overrule one decision: fix@2=resume.")
@options.shuffle
@click.option("--trace", metavar="FILE", help="Save every event as JSON Lines.")
@click.option("--report", metavar="FILE", help="Save the run as one HTML page.")
@click.option("--store", metavar="FILE", help="Keep the run in this file, and go on from what it holds.")
@options.as_json
def run(
    target: str,
    seed: int,
    faults: tuple[str, ...],
    events: tuple[str, ...],
    policy: str,
    changes: tuple[str, ...],
    force: tuple[str, ...],
    shuffle: bool,
    trace: str | None,
    report: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Simulate a scenario or your own agents, and tell what happened.

    TARGET is a bundled scenario's name, a YAML or JSON file, or file.py:name. The exit status is 1 if an invariant or
    an expectation did not hold.
    """
    from relevo.cli.render.run import describe_failed, show_run
    from relevo.cli.render.terminal import print_json, warn
    from relevo.sim.explore import failed_without_fault
    from relevo.sim.run import Options, run_plan

    options.check_outputs(target, store=store, trace=trace, report=report)
    with options.user_output_on_stderr():
        plan = options.load(target, changes, faults, events)
        chosen = Options(seed, policy, shuffle, dict(map(options.parse_force, force)), trace, store)
        result = run_plan(plan, chosen)
        if report:
            from relevo.sim.report import write_run_report

            write_run_report(report, plan, chosen, result)
    failed = [outcome.task for outcome in failed_without_fault(result.journal, plan.settings)]
    if as_json:
        print_json(result.run)
        if failed:
            warn([describe_failed(failed)])
    else:
        show_run(result.run, [str(fault) for fault in plan.settings.faults], failed)
    warn(result.run.warnings)
    sys.exit(0 if result.run.ok else 1)
