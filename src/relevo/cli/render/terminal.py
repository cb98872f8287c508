"""Printing for people and for programs. All text passes through `one_line`, and none is read as markup."""

from __future__ import annotations

import json
import os
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import click

from relevo.schemas.secrets import scrub
from relevo.schemas.text import one_line

if TYPE_CHECKING:
    from pydantic import BaseModel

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
    used = _width(_text(prefix))
    if hang is None:
        hang = " " * used
    indent = _width(_text(hang))
    columns = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    columns = max(columns, indent + _MIN_ROOM)
    lines, line = [], _paint(prefix)
    is_empty, gap = True, ""
    for word, style in _words(spans):
        if word.isspace():
            gap += word
            continue
        if gap and not is_empty and used + len(gap) + _width(word) > columns:
            lines.append(line)
            line, used, gap = _paint(hang), indent, ""
        line += gap + _paint((word, style))
        used += len(gap) + _width(word)
        is_empty, gap = False, ""
    echo("\n".join([*lines, line.rstrip()]))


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
    echo(summary.text or "Nothing is known.")


def show_decision(decision: Decision) -> None:
    say(coloured(decision.action))
    for reason in decision.reasons:
        say((reason.code, "bold"), f": {reason.detail}" if reason.detail else "", prefix="  ")


def _words(spans: Iterable[Span]) -> Iterator[tuple[str, str]]:
    for span in spans:
        for place, word in enumerate(one_line(_text(span)).split(" ")):
            if place:
                yield " ", ""
            if word:
                yield word, _style(span)


def _text(span: Span) -> str:
    return span if isinstance(span, str) else span[0]


def _style(span: Span) -> str:
    return "" if isinstance(span, str) else span[1]


def _paint(span: Span) -> str:
    text, style = one_line(_text(span)), _style(span)
    if not style or not text or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    if style in ("bold", "dim"):
        return click.style(text, bold=style == "bold" or None, dim=style == "dim" or None)
    return click.style(text, fg=style)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


@contextmanager
def progress(total: int | None, label: str) -> Iterator[Callable[[int], None]]:
    """Yields a function that moves the bar on by so many. The bar is on stderr, and only if that is a terminal."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield lambda _: None
        return
    from rich.console import Console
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
