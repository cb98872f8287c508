"""`relevo compare`."""

import sys

import click

from relevo.cli import options


@click.command()
@options.target
@click.option("--runs", default=200, metavar="N", show_default=True, help="How many seeds each policy runs on.")
@click.option("--seed", default=0, metavar="N", show_default=True, help="The first seed.")
@click.option(
    "--policy", "policies", multiple=True, metavar="NAME", help=f"{options.POLICY_HELP} Repeat it. [default: all five]"
)
@options.changes
@click.option("--sweep", multiple=True, metavar="KEY=V1,V2", help="Try each value, such as model.drift=0,1,4.")
@options.faults
@options.fakes
@options.jobs
@options.scheduler
@click.option("--report", metavar="FILE", help="Save the comparison as one HTML page.")
@options.as_json
def compare(
    target: str,
    runs: int,
    seed: int,
    policies: tuple[str, ...],
    changes: tuple[str, ...],
    sweep: tuple[str, ...],
    faults: tuple[str, ...],
    fakes: bool,
    jobs: int | None,
    scheduler: str | None,
    report: str | None,
    as_json: bool,
) -> None:
    """Run policies on the same seeds, and say which does best and how sure that is.

    TARGET is a bundled scenario's name, a YAML or JSON file, or file.py:name. Each policy is set against the first.
    Start with: relevo compare quiet-repo
    """
    from relevo.cli.render.compare import show_comparison
    from relevo.cli.render.terminal import print_result, progress, warn
    from relevo.sim.compare import run_experiment
    from relevo.sim.parallel import portable_plan

    for source in (target, *policies):
        options.check_outputs(source, report=report)
    with progress(runs, "Comparing") as advance, options.user_output_on_stderr():
        plan = portable_plan(options.load(target, changes, faults).guarded(unless=fakes), target)
        comparison = run_experiment(plan, runs, seed, policies, options.parse_sweeps(sweep), jobs, scheduler, advance)
    try:
        if report:
            from relevo.sim.report import write_comparison_report

            write_comparison_report(report, comparison, changes, faults)
    finally:  # Neither a full disk nor a closed pipe should cost both copies of a long run's result.
        print_result(comparison, show_comparison, as_json)
    warn(comparison.warnings)
    if comparison.interrupted:
        click.echo(f"Interrupted after {comparison.runs:,} of {runs:,} runs.", err=True)
        sys.exit(130)
