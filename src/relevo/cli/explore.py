"""`relevo explore`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from relevo.cli import options

if TYPE_CHECKING:
    from relevo.schemas.exploration import Exploration
    from relevo.sim.explore import Search
    from relevo.sim.report import ExplorationPage


@click.command()
@options.optional_target
@options.module
@click.option(
    "--runs",
    type=click.IntRange(min=0),
    metavar="N",
    help="Seeded runs to make after the single faults. [default: 1000, and 200 for a program]",
)
@click.option("--time-limit", metavar="DURATION", help="Stop after this long, such as 5m, and say what is left.")
@click.option("--recording", metavar="FILE", help="Answer every call from this recording, so that no tool runs.")
@options.fakes
@options.seed
@options.policy
@options.changes
@click.option("--check", "checks", multiple=True, metavar="FILE.py:NAME", help="Also judge each Run by this function.")
@click.option("--ignore", multiple=True, metavar="INVARIANT[:GLOB]", help="Drop these findings of a program.")
@click.option("--report", metavar="FILE", help="Save the result as one HTML page.")
@options.jobs
@options.scheduler
@click.option("--replay", is_flag=True, help="Judge only the run that the next three options describe.")
@options.faults
@options.events
@options.shuffle
@options.as_json
def explore(
    target: str | None,
    module: str | None,
    runs: int | None,
    time_limit: str | None,
    recording: str | None,
    fakes: bool,
    seed: int,
    policy: str,
    changes: tuple[str, ...],
    checks: tuple[str, ...],
    ignore: tuple[str, ...],
    report: str | None,
    jobs: int | None,
    scheduler: str | None,
    replay: bool,
    faults: tuple[str, ...],
    events: tuple[str, ...],
    shuffle: bool,
    as_json: bool,
) -> None:
    """Find which failures break a recorded program, a scenario or your own agents.

    It tries every single fault at every call, then seeded combinations of faults, changes and refutations. Each
    failure comes shrunk, with a line that replays it. The exit status is 1 if there is any, or if it stops early.
    """
    from relevo.cli.render.terminal import progress
    from relevo.sim.explore import ExploreRequest, searching

    if (faults or events or shuffle) and not replay:
        raise click.UsageError(
            "--fault, --event and --shuffle describe one run, so they need --replay. "
            "To explore on top of a fault, write --set 'faults=[\"logs:hang@3\"]'."
        )
    target = options.target_or_module(target, module)
    options.check_outputs(target, recording=recording, report=report)
    with options.user_output_on_stderr():
        settings = dict(map(options.parse_change, changes))
        request = ExploreRequest(target, seed, policy, checks, settings, recording, ignore, fakes)
        search = click.get_current_context().with_resource(searching(request, time_limit))
        page = _page_of(search) if report else None
    if replay:
        result = _replay(search, target, faults, events, shuffle, as_json)
    else:
        label = f"Exploring for up to {time_limit}" if time_limit else "Exploring"
        try:
            with progress(search.size(runs), label) as advance, options.user_output_on_stderr():
                search.run(runs, jobs, scheduler, advance, page.keep if page else None)
        except KeyboardInterrupt:
            _show(search.result(), as_json)
            _write(page, report)
            raise
        result = search.result()
        _show(result, as_json)
    _write(page, report)
    sys.exit(0 if result.ok else 1)


def _page_of(search: Search) -> ExplorationPage:
    from relevo.sim.report import ExplorationPage

    return ExplorationPage(search)


def _write(page: ExplorationPage | None, path: str | None) -> None:
    if page and path:
        with options.user_output_on_stderr():
            page.write(path)


def _replay(
    search: Search, target: str, faults: tuple[str, ...], events: tuple[str, ...], shuffle: bool, as_json: bool
) -> Exploration:
    from relevo.cli.render.program import show_program_run
    from relevo.cli.render.run import show_run
    from relevo.cli.render.terminal import print_json, say, warn
    from relevo.schemas.run import Run

    with options.user_output_on_stderr():
        added = options.load(target, ["events=[]"], events=events).settings.events if events else ()
        run = search.replay(faults, added, shuffle)
    result = search.result()
    if as_json:
        print_json(result)
    elif isinstance(run, Run):
        show_run(run, faults)
    elif run:
        show_program_run(run)
    else:
        for failure in result.failures:
            say((failure.invariant, "red"), f": {failure.detail}", prefix=("Broken  ", "bold"))
    warn([*result.warnings, *(run.warnings if isinstance(run, Run) else ())])
    return result


def _show(result: Exploration, as_json: bool) -> None:
    from relevo.cli.render.explore import show_exploration
    from relevo.cli.render.program import show_program_exploration
    from relevo.cli.render.terminal import print_result, warn

    print_result(result, show_program_exploration if result.policy == "none" else show_exploration, as_json)
    warn(result.warnings)
