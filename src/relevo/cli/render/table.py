"""Prints what each kind of fault did to each agent."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from relevo.cli.render.terminal import say, show, show_omitted
from relevo.schemas.exploration import Cell, Exploration
from relevo.schemas.text import one_line

_LETTERS = {"recovered": ".", "off_recording": "?", "went_on": "w", "raised": "r", "hung": "h"}
"""From the mildest outcome to the gravest."""
_HEADINGS = {"overflow": "over\nflow", "truncated": "trun\ncated", "malformed": "mal\nformed", "timeout": "time\nout"}
_LEGEND = (
    "once/outage, at each agent's worst call; ! marks a finding",
    ". recovered   w went on without it   r raised   h hung   ? left the recording",
)
_MAX_ROWS = 30
_SAVED = "a capital letter: the task was then saved by Relevo's retry or deadline"


def show_table(result: Exploration) -> None:
    cells: dict[str, dict[tuple[str, bool], list[Cell]]] = {agent.name: {} for agent in result.agents}
    for cell in result.table:
        cells.setdefault(cell.agent, {}).setdefault((cell.kind, cell.lasting), []).append(cell)
    cells = {agent: own for agent, own in cells.items() if own}
    kinds = [kind for kind, struck in result.coverage.faults.items() if struck]
    table = Table(box=None, padding=(0, 1, 0, 0), header_style="dim")
    table.add_column("agent", overflow="fold", min_width=12)
    for kind in kinds:
        table.add_column(_HEADINGS.get(kind, kind.replace("_", "\n")), no_wrap=True)
    broken = {cell.agent for cell in result.table if cell.broken}
    shown = set(sorted(cells, key=lambda agent: agent not in broken)[:_MAX_ROWS])
    for agent, own in cells.items():
        if agent in shown:
            pairs = [[_mark(own.get((kind, lasting), [])) for lasting in (False, True)] for kind in kinds]
            table.add_row(Text(one_line(agent)), *(Text("/").join(filter(None, pair)) for pair in pairs))
    show(table)
    show_omitted(len(cells), _MAX_ROWS)
    for line in (*_LEGEND, *([_SAVED] if any(cell.saved_by for cell in result.table) else [])):
        say((line, "dim"))


def _mark(cells: Sequence[Cell]) -> Text:
    def gravity(cell: Cell) -> tuple[bool, bool, int]:
        is_lost = cell.outcome not in ("recovered", "off_recording") and not cell.saved_by
        return bool(cell.broken), is_lost, list(_LETTERS).index(cell.outcome)

    worst = max(cells, key=gravity, default=None)
    if worst is None:
        return Text()
    letter = _LETTERS[worst.outcome].upper() if worst.saved_by else _LETTERS[worst.outcome]
    return Text(f"{letter}!", "bold red") if worst.broken else Text(letter)
