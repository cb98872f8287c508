"""Prints what each kind of fault did to each agent: a row for a fault, and a column for agents that fared alike."""

from collections import defaultdict
from collections.abc import Sequence

from rich.table import Column, Table
from rich.text import Text

from relevo.cli.render.terminal import echo, say, show, show_omitted
from relevo.schemas.exploration import Cell, Exploration
from relevo.schemas.text import one_line

_WORDS = {"recovered": "ok", "off_recording": "unjudged", "went_on": "went on", "raised": "raised", "hung": "hung"}
"""From the mildest outcome to the gravest."""
_COLUMNS_IN_A_TABLE = 4
_MAX_COLUMNS = 12


def show_table(result: Exploration) -> None:
    cells: defaultdict[tuple[str, str, bool], list[Cell]] = defaultdict(list)
    for cell in result.table:
        cells[cell.agent, cell.kind, cell.lasting].append(cell)
    kinds = [kind for kind, struck in result.coverage.faults.items() if struck]
    alike: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for agent in dict.fromkeys(cell.agent for cell in result.table):
        alike[tuple(_entry(cells[agent, kind, False], cells[agent, kind, True]) for kind in kinds)].append(agent)
    columns = sorted(alike, key=lambda column: "!" not in "".join(column))[:_MAX_COLUMNS]
    for first in range(0, len(columns), _COLUMNS_IN_A_TABLE):
        shown = columns[first : first + _COLUMNS_IN_A_TABLE]
        headings = [Column(_heading(alike[column]), overflow="fold") for column in shown]
        table = Table(Column(no_wrap=True), *headings, box=None, padding=(0, 2, 0, 0), header_style="")
        for kind, *entries in zip(kinds, *shown, strict=True):
            table.add_row(kind, *(Text(entry, "red" if "!" in entry else "") for entry in entries))
        show(table)
        echo()
    show_omitted(len(alike), _MAX_COLUMNS)
    legend = "Each agent's worst call. ! marks a finding. After a slash: what an outage did, if that differs."
    if any(cell.saved_by for cell in result.table):
        legend += " * means that Relevo's retry or deadline then saved the task."
    say((legend, "dim"))


def _heading(agents: Sequence[str]) -> Text:
    names = [*agents[:2], f"and {len(agents) - 2:,} more"] if len(agents) > 3 else agents
    return Text("\n".join(one_line(name, 60) for name in names))


def _entry(once: Sequence[Cell], outage: Sequence[Cell]) -> str:
    return "/".join(dict.fromkeys(_worst(cells) for cells in (once, outage) if cells))


def _worst(cells: Sequence[Cell]) -> str:
    def gravity(cell: Cell) -> tuple[bool, bool, int]:
        is_lost = cell.outcome not in ("recovered", "off_recording") and not cell.saved_by
        return bool(cell.broken), is_lost, list(_WORDS).index(cell.outcome)

    worst = max(cells, key=gravity)
    return _WORDS[worst.outcome] + "*" * bool(worst.saved_by) + "!" * bool(worst.broken)
