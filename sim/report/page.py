"""Filling in a template, so that whatever a user wrote stays text."""

import os
import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from relevo.schemas.duration import format_duration
from relevo.schemas.file_kinds import write_output
from relevo.schemas.text import count, one_line

_MAX_TEXT_CHARS = 1000
_BLANK_LINES = re.compile(r"\n\n+")


def write_page(path: str | os.PathLike[str], template: str, **values: object) -> None:
    page = _BLANK_LINES.sub("\n", _environment().get_template(template).render(values)).encode()
    write_output(path, "report", page)


@cache
def _environment() -> Environment:
    loader = PackageLoader("relevo.sim.report")
    environment = Environment(loader=loader, autoescape=True, finalize=_as_text, undefined=StrictUndefined)
    environment.filters |= {
        "duration": format_duration,
        "counted": count,
        "whole": "{:,.0f}".format,
        "pct": lambda share: f"{round(share * 100, 2):g}%",
    }
    return environment


def _as_text(value: object) -> object:
    """Escaping stops markup. This also spells out control codes, and cuts what nobody would read."""
    return one_line(value, _MAX_TEXT_CHARS) if isinstance(value, str) and not isinstance(value, Markup) else value
