"""The page of an exploration, and that of one replay of a program.

Each cell of the table holds its own run, so the page needs no script. The runs share a fixed room: the more there
are, the fewer calls each one draws.
"""

import os
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from markupsafe import Markup

from relevo.schemas.exploration import Agent, Cell, Exploration
from relevo.schemas.program import ProgramRun
from relevo.sim.explore import Search
from relevo.sim.explore.trial import Trial, Verdict
from relevo.sim.parallel import run_here
from relevo.sim.report.page import write_page
from relevo.sim.report.story import tell, told_in
from relevo.sim.run import Simulated

_ROOM_OF_ALL_CELLS = 20_000
_ROOM_OF_A_CELL = (12, 300)
"""The least and the most, in calls and attempts."""
_ROOM_OF_A_FINDING = 1000
_ROOM_OF_A_REPLAY = 20_000


class CellRun(NamedTuple):
    """A cell of the table, and the run that it opens."""

    cell: Cell
    story: Markup


Rows = dict[tuple[int, str, bool], dict[str, list[tuple[Trial, CellRun]]]]
"""An agent's runs: by a call's number and tool and whether it met an outage, and then by the kind of fault."""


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
        numbers = defaultdict(list)
        for number, group in enumerate(search.groups(), 1):
            for trial in group.single_faults:
                numbers[trial].append(number)
        write_page(
            path,
            "exploration.html",
            exploration=result,
            stories=[self._story(group.trial) for group in search.groups()],
            numbers=numbers,
            table=self._table(result),
            kinds=[kind for kind in search.subject.kinds if any(cell.kind == kind for cell in result.table)],
            command=search.subject.command,
        )

    def _table(self, result: Exploration) -> list[tuple[Agent, Rows]]:
        """The agents with findings come first."""
        rows: defaultdict[str, Rows] = defaultdict(dict)
        for trial, run in filter(lambda kept: kept[1], self._search.kept.items()):
            cell, own = run.cell, rows[run.cell.agent]
            # If nothing repeats the call, an outage gives the same run as one strike.
            once = own.get((cell.call, cell.tool, False), {}).get(cell.kind, [])
            if all(each.story != run.story for _, each in once):
                own.setdefault((cell.call, cell.tool, cell.lasting), {}).setdefault(cell.kind, []).append((trial, run))
        troubled = {cell.agent for cell in result.table if cell.broken}
        agents = sorted(result.agents, key=lambda agent: agent.name not in troubled)
        return [(agent, rows[agent.name]) for agent in agents if agent.name in rows]

    def _story(self, trial: Trial) -> Markup:
        """Once the time limit has passed, nothing more runs, and only what was kept can be shown."""
        verdict, kept = self._judge(trial), self._search.kept.get(trial)
        return kept.story if kept and verdict.is_out_of_time else tell(verdict, self._told, _ROOM_OF_A_FINDING)

    def _judge(self, trial: Trial) -> Verdict:
        return run_here(lambda trial: self._search.subject.judge(trial, 0), trial)


def _cell_run(told_when_clean: Mapping[str, str], room: int, verdict: Verdict) -> CellRun | None:
    return CellRun(verdict.cell, tell(verdict, told_when_clean, room)) if verdict.cell else None


def write_replay_report(path: str | os.PathLike[str], run: ProgramRun, verdict: Verdict) -> None:
    write_page(path, "program_run.html", run=run, story=tell(verdict._replace(findings=()), {}, _ROOM_OF_A_REPLAY))
