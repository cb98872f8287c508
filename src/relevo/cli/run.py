"""`relevo run`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, NoReturn

import click

from relevo.cli import options
from relevo.schemas.errors import InputError
from relevo.schemas.text import shell_words

if TYPE_CHECKING:
    from relevo.schemas.run import Run
    from relevo.sim.scenario import Plan

_SIMULATED_OPTIONS = ("seed", "events", "force", "shuffle", "recording", "fakes")
_TASK_OPTIONS = ("seed", "events", "policy", "changes", "force", "shuffle", "store", "fakes")


@click.command()
@options.optional_target
@options.module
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
@click.option("--real", is_flag=True, help="Run Python tasks on the real clock, with the network.")
@click.option("--record", metavar="FILE", help="With --real, save every call, to replay later.")
@click.option("--recording", metavar="FILE", help="Answer every call from this recording. No tool runs.")
@options.fakes
@options.as_json
def run(
    target: str | None,
    module: str | None,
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
    real: bool,
    record: str | None,
    recording: str | None,
    fakes: bool,
    as_json: bool,
) -> None:
    """Simulate a scenario, your own agents or a recorded program, and tell what happened.

    TARGET is a bundled scenario's name, a YAML or JSON file, file.py:name, or a program that `relevo record` has
    recorded. The exit status is 1 if an invariant or an expectation did not hold or, with --real, if the run is not
    complete.
    """
    from relevo.cli.render.run import describe_failed, show_run
    from relevo.cli.render.terminal import print_json, warn
    from relevo.sim.checks import failed_without_fault
    from relevo.sim.program.recorded import is_program
    from relevo.sim.run import Options, run_plan

    target = options.target_or_module(target, module)
    if is_program(target):
        _replay_program(target, recording, faults, trace, report, as_json)
    if real:
        _refuse_what_is_simulated(changes)
    elif record is not None:
        raise InputError("--record: only a real run is recorded; add --real, or replay a file with --recording")
    if recording is not None and store is not None:
        raise InputError("--store: a replay runs no tool, so a store would hold work never done; leave it out")
    options.check_outputs(target, recording=recording, store=store, record=record, trace=trace, report=report)
    failed = []
    with options.user_output_on_stderr():
        plan = options.load(target, changes, faults, events).with_recording(recording)
        plan = plan.guarded(unless=fakes or recording is None)
        if real:
            finished = _run_for_real(plan, policy, trace=trace, store=store, record=record, report=report)
        else:
            chosen = Options(seed, policy, shuffle, dict(map(options.parse_force, force)), trace, store)
            result = run_plan(plan, chosen)
            finished = result.run
            failed = [outcome.task for outcome in failed_without_fault(result.journal, plan.settings)]
            if report:
                from relevo.sim.report import write_run_report

                write_run_report(report, result, (plan, chosen))
    if as_json:
        print_json(finished)
        if failed:
            warn([describe_failed(failed)])
    else:
        show_run(finished, [str(fault) for fault in plan.settings.faults], failed, plan.make_tasks is None)
    warn(finished.warnings)
    is_success = finished.status == "complete" if real else finished.ok
    sys.exit(0 if is_success else 1)


def _refuse_what_is_simulated(changes: Iterable[str]) -> None:
    from relevo.schemas.settings import simulated_keys

    why = "that applies only to a simulation; leave out either it or --real"
    options.refuse_given(_SIMULATED_OPTIONS, why)
    for key in simulated_keys(dict(map(options.parse_change, changes))):
        raise InputError(f"--set {key}: {why}")


def _replay_program(
    target: str, recording: str | None, faults: Iterable[str], trace: str | None, report: str | None, as_json: bool
) -> NoReturn:
    from relevo.cli.render.program import show_program_run
    from relevo.cli.render.terminal import print_result, warn
    from relevo.schemas.program import ProgramRun
    from relevo.sim.explore import ExploreRequest, searching
    from relevo.sim.program.trace import write_trace

    record = f"relevo record {shell_words(target)}"
    options.refuse_given(("real", "record"), f"only `{record}` runs a program for real; use that")
    options.refuse_given(_TASK_OPTIONS, f"that is for tasks; leave it out, or name them, as in {target}:tasks")
    options.check_outputs(target, recording=recording, trace=trace, report=report)
    with searching(ExploreRequest(target, recording=recording)) as search:
        _, verdict, finished = search.subject.replay(0, faults, (), False)
    assert isinstance(finished, ProgramRun)
    if trace:
        warn(write_trace(trace, finished))
    if report:
        from relevo.sim.report import write_replay_report

        write_replay_report(report, finished, verdict)
    print_result(finished, show_program_run, as_json)
    sys.exit(0 if finished.ok else 1)


def _run_for_real(
    plan: Plan, policy: str, *, trace: str | None, store: str | None, record: str | None, report: str | None
) -> Run:
    import anyio

    from relevo.agents.runtime import run_on_real_clock

    tasks = plan.python_tasks()
    if tasks is None:
        raise InputError("--real: a scenario's steps are scripted, and call nothing; give Python tasks as file.py:name")
    finished, state = anyio.run(run_on_real_clock, tasks, plan.settings, policy, trace, store, record)
    if report:
        from relevo.sim.report import write_run_report
        from relevo.sim.run import Simulated

        write_run_report(report, Simulated(finished, state.journal, state.ledger.retractions))
    return finished
