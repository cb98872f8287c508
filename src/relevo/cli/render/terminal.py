"""Printing for people and for programs. All text passes through `one_line`, and none is read as markup."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import click
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from relevo.schemas.secrets import scrub
from relevo.schemas.text import one_line

if TYPE_CHECKING:
    from pydantic import BaseModel
    from rich.table import Table

    from relevo.schemas.decision import Decision
    from relevo.schemas.summary import Summary

_Model = TypeVar("_Model", bound="BaseModel")
Span = str | tuple[str, str]
"""Text, alone or with a style: a colour's name, `bold` or `dim`."""

COLOURS = {
    "complete": "green",
    "partial": "yellow",
    "failed": "red",
    "resume": "green",
    "fork": "cyan",
    "fresh_summary": "magenta",
}
_MAX_WIDTH = 100
_MIN_ROOM = 20


def say(*spans: Span, prefix: Span = "", hang: Span | None = None) -> None:
    """Prints one paragraph after `prefix`, wrapped to the terminal. Later lines start with `hang`, or with spaces."""
    first = _styled(prefix)
    later = Text(" " * first.cell_len) if hang is None else _styled(hang)
    text, console = _styled(*spans), Console()
    room = min(console.width, _MAX_WIDTH) - max(first.cell_len, later.cell_len)
    longest_word = max(map(cell_len, text.plain.split()), default=0)  # A path or a key is never split.
    lines = text.wrap(console, max(room, longest_word, _MIN_ROOM))
    for line in lines:
        line.rstrip()
    show(Text("\n").join((later if number else first) + line for number, line in enumerate(lines)))


def show(renderable: Text | Table) -> None:
    """Prints with no spaces at the ends of lines. Text is not wrapped again."""
    # click takes the styles out again, for a pipe.
    console = Console(highlight=False, force_terminal=not os.environ.get("NO_COLOR"))
    with console.capture() as capture:
        console.print(renderable, soft_wrap=isinstance(renderable, Text))
    echo("\n".join(line.rstrip() for line in capture.get().removesuffix("\n").split("\n")))


def echo(text: str = "") -> None:
    """Prints text that is known to be safe, unwrapped, in whatever encoding the output has."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, errors="replace").decode(encoding))


def print_json(model: BaseModel) -> None:
    click.echo(json.dumps(scrub(model.model_dump(mode="json")), indent=2))


def print_result(result: _Model, show: Callable[[_Model], None], as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        show(result)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        click.echo(f"warning: {one_line(message)}", err=True)


def show_omitted(total: int, shown: int) -> None:
    """Ends a list that stops after `shown` items by saying how many it left out, if any."""
    if total > shown:
        say((f"and {total - shown:,} more; --json has them all", "dim"), prefix="  ")


def coloured(word: str) -> Span:
    """A status or an action in its colour."""
    return word, COLOURS.get(word, "")


def show_handover(summary: Summary) -> None:
    """Unwrapped and unstyled, since a model may be the reader."""
    echo(summary.text or "No claims or observations are recorded.")


def show_decision(decision: Decision) -> None:
    say(coloured(decision.action))
    for reason in decision.reasons:
        say((reason.code, "bold"), f": {reason.detail}" if reason.detail else "", prefix="  ")


def _styled(*spans: Span) -> Text:
    pairs = [(span, "") if isinstance(span, str) else span for span in spans]
    return Text.assemble(*((one_line(text), style) for text, style in pairs))


@contextmanager
def progress(total: int | None, label: str) -> Iterator[Callable[[int], None]]:
    """Yields a function that moves the bar on by so many. The bar is on stderr, and only if that is a terminal."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield lambda _: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    # By default the estimate uses only the last 30 seconds, in which a slow agent may finish no batch.
    bar = Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, speed_estimate_period=3600
    )
    with bar:
        task = bar.add_task(one_line(label, 30), total=total)
        bar.advance(task, 0)  # An estimate needs two samples.
        yield lambda done: bar.advance(task, done)
