"""The page of an exploration, and that of one replay of a program.

Each cell of the table holds its own run, so the page needs no script. The runs share a fixed room: the more there
are, the fewer calls each one draws.
"""

import os
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from markupsafe import Markup

from relevo.schemas.exploration import Cell
from relevo.schemas.program import ProgramRun
from relevo.sim.explore import Search
from relevo.sim.explore.trial import Trial, Verdict
from relevo.sim.parallel import run_here
from relevo.sim.report.page import write_page
from relevo.sim.report.story import tell, told_in
from relevo.sim.run import Simulated

_ROOM_OF_ALL_CELLS = 30_000
_ROOM_OF_A_CELL = (9, 300)
"""The least and the most, in calls and attempts."""
_ROOM_OF_A_FINDING = 1000
_ROOM_OF_A_REPLAY = 20_000


class CellRun(NamedTuple):
    """A cell of the table, and the run that it opens."""

    cell: Cell
    places: list[tuple[str, str | None]]
    """The invariant and the line of each of its findings."""
    story: Markup


class ExplorationPage:
    """Make it before the search runs, and give `keep` to `Search.run`."""

    def __init__(self, search: Search) -> None:
        self._search = search
        clean = self._judge(Trial(search.result().seed)).run
        self._told = told_in(clean.run) if isinstance(clean, Simulated) else {}
        least, most = _ROOM_OF_A_CELL
        self.keep = partial(_cell_run, self._told, max(least, min(most, _ROOM_OF_ALL_CELLS // (search.size(0) or 1))))

    def write(self, path: str | os.PathLike[str]) -> None:
        search, result = self._search, self._search.result()
        table: dict[str, dict[tuple[int, str], dict[str, list[tuple[Trial, CellRun]]]]] = {}
        table |= {agent.name: {} for agent in result.agents}
        for trial, run in filter(lambda kept: kept[1], search.kept.items()):
            row = table.setdefault(run.cell.agent, {}).setdefault((run.cell.call, run.cell.tool), {})
            runs = row.setdefault(run.cell.kind, [])
            # If nothing repeats the call, an outage gives the same run as one strike.
            if not runs or runs[-1][1].story != run.story:
                runs.append((trial, run))
        write_page(
            path,
            "exploration.html",
            exploration=result,
            stories=[tell(self._judge(group.trial), self._told, _ROOM_OF_A_FINDING) for group in search.groups()],
            numbers={(each.invariant, each.where): n for n, each in reversed(list(enumerate(result.failures, 1)))},
            table={agent: rows for agent, rows in table.items() if rows},
            kinds=[kind for kind in search.subject.kinds if any(cell.kind == kind for cell in result.table)],
            has_outages=search.subject.has_outages,
            command=search.subject.command,
        )

    def _judge(self, trial: Trial) -> Verdict:
        return run_here(lambda trial: self._search.subject.judge(trial, 0), trial)


def _cell_run(told_when_clean: Mapping[str, str], room: int, verdict: Verdict) -> CellRun | None:
    if verdict.cell is None:
        return None
    places = [(finding.invariant, finding.where) for finding in verdict.findings]
    return CellRun(verdict.cell, places, tell(verdict, told_when_clean, room))


def write_replay_report(path: str | os.PathLike[str], run: ProgramRun, verdict: Verdict) -> None:
    write_page(path, "program_run.html", run=run, story=tell(verdict._replace(findings=()), {}, _ROOM_OF_A_REPLAY))
