"""Filling in a template, so that whatever a user wrote stays text."""

import os
import re
import shlex
from functools import cache, lru_cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from relevo.schemas.duration import format_duration
from relevo.schemas.file_kinds import write_output
from relevo.schemas.secrets import scrub_text
from relevo.schemas.text import count, one_line

_MAX_TEXT_CHARS = 1000
_BLANK_LINES = re.compile(r"\n\n+")
_one_line = lru_cache(maxsize=4096)(one_line)  # The runs of an exploration repeat the same few texts.


def write_page(path: str | os.PathLike[str], template: str, **values: object) -> None:
    write_output(path, "report", render(template, **values).encode())


def render(template: str, **values: object) -> Markup:
    return Markup(_BLANK_LINES.sub("\n", _environment().get_template(template).render(values)))


@cache
def _environment() -> Environment:
    loader = PackageLoader("relevo.sim.report")
    environment = Environment(loader=loader, autoescape=True, finalize=_as_text, undefined=StrictUndefined)
    environment.filters |= {
        "duration": format_duration,
        "counted": count,
        "quoted": shlex.quote,
        "lines": _as_lines,
        "whole": "{:,.0f}".format,
        "pct": lambda share: f"{round(share * 100, 2):g}%",
    }
    return environment


def _as_text(value: object) -> object:
    """Escaping stops markup. This also spells out control codes, and cuts what nobody would read."""
    return _one_line(value, _MAX_TEXT_CHARS) if isinstance(value, str) and not isinstance(value, Markup) else value


def _as_lines(text: str, limit: int = 4 * _MAX_TEXT_CHARS) -> Markup:
    """Keeps the line breaks. A long text loses its middle, since a traceback says most at its end."""
    text = scrub_text(text)
    if len(text) > limit:
        text = f"{text[: limit // 2]} [{count(len(text) - limit, 'character')} left out] {text[-limit // 2 :]}"
    return Markup("&#10;").join(map(one_line, text.replace("\r\n", "\n").expandtabs(4).split("\n")))
