"""Filling in a template, so that whatever a user wrote stays text."""

import os
import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from relevo.schemas.duration import format_duration
from relevo.schemas.errors import InputError
from relevo.schemas.text import count, one_line

_MAX_TEXT_CHARS = 1000
_BLANK_LINES = re.compile(r"\n\n+")


def write_page(path: str | os.PathLike[str], template: str, **values: object) -> None:
    page = _BLANK_LINES.sub("\n", _environment().get_template(template).render(values)).encode()
    try:
        with open(path, "wb") as file:
            file.write(page)
    except OSError as error:
        problem = f"cannot write the report ({error.strerror}); choose another path"
        raise InputError(f"{os.fspath(path)}: {problem}") from None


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
