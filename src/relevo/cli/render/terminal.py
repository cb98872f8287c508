"""Printing for people and for programs. All text passes through `one_line`, and none is read as markup."""

from __future__ import annotations

import json
import os
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from relevo.schemas.text import one_line

if TYPE_CHECKING:
    from pydantic import BaseModel

    from relevo.schemas.decision import Decision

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
    hang = " " * _width(_text(prefix)) if hang is None else hang
    columns = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    line, used, lines = _paint(prefix), _width(_text(prefix)), []
    is_empty, gap = True, ""
    for word, style in _words(spans):
        if word.isspace():
            gap += word
            continue
        if gap and not is_empty and used + len(gap) + _width(word) > max(columns, _width(_text(hang)) + _MIN_ROOM):
            lines.append(line)
            line, used, gap = _paint(hang), _width(_text(hang)), ""
        line += gap + _paint((word, style))
        used += len(gap) + _width(word)
        is_empty, gap = False, ""
    echo("\n".join([*lines, line.rstrip()]))


def echo(text: str = "") -> None:
    """Prints text that is known to be safe, unwrapped, in whatever encoding the output has."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, errors="replace").decode(encoding))


def print_json(model: BaseModel) -> None:
    click.echo(json.dumps(model.model_dump(mode="json"), indent=2))


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        click.echo(f"warning: {one_line(message)}", err=True)


def count_rest(total: int, shown: int) -> None:
    """Ends a list that stops after `shown` items by saying how many it left out, if any."""
    if total > shown:
        say((f"and {total - shown:,} more; --json has them all", "dim"), prefix="  ")


def coloured(word: str) -> Span:
    """A status or an action in its colour."""
    return word, COLOURS.get(word, "")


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
                yield word, "" if isinstance(span, str) else span[1]


def _text(span: Span) -> str:
    return span if isinstance(span, str) else span[0]


def _paint(span: Span) -> str:
    text, style = one_line(_text(span)), "" if isinstance(span, str) else span[1]
    if not style or not text or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    if style in ("bold", "dim"):
        return click.style(text, bold=style == "bold" or None, dim=style == "dim" or None)
    return click.style(text, fg=style)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
