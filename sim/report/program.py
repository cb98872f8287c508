"""The pages of a program: its exploration, and one run."""

import os

from relevo.schemas.exploration import Exploration
from relevo.schemas.program import ProgramRun
from relevo.sim.report.page import write_page


def write_exploration_report(path: str | os.PathLike[str], exploration: Exploration) -> None:
    """The table has a row for each call, and in each cell the outcomes of the fault once and as an outage."""
    rows: dict[str, dict[tuple[int, str], dict[str, list[object]]]] = {}
    for cell in sorted(exploration.table, key=lambda cell: (cell.call, cell.lasting)):
        rows.setdefault(cell.agent, {}).setdefault((cell.call, cell.tool), {}).setdefault(cell.kind, []).append(cell)
    kinds = [kind for kind, struck in exploration.coverage.faults.items() if struck]
    write_page(path, "exploration.html", exploration=exploration, rows=rows, kinds=kinds)


def write_program_report(path: str | os.PathLike[str], run: ProgramRun) -> None:
    write_page(path, "program_run.html", run=run)
