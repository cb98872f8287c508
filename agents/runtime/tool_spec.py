"""What the user says of a tool: which source it reads, and whether it is an effect or read-only."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from string import Formatter
from typing import Any

from relevo.agents.calls import PendingCall
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.text import encodable

Naming = str | Callable[[Mapping[str, Any]], str | None]
"""A template such as "file:{path}", or a function of the arguments."""

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


@dataclass(frozen=True, eq=False)
class ToolSpec:
    """One tool, as `relevo.tool` or an adapter's `sources` and `effects` describe it."""

    name: str
    source: Naming | None = None
    effect: bool | Naming = False
    """True for an effect that is known by all of its arguments. Otherwise how its key is made."""
    timeout_s: float | None = None
    read_only: bool = False
    """Relevo may repeat its calls by itself. See `refresh.py`."""

    def check(self, parameters: Collection[str] | None = None) -> None:
        """Refuses a bad template. `parameters` are the tool's, if they are known."""
        if not isinstance(self.read_only, bool):
            raise InputError(f"{self.name}: read_only is {self.read_only!r}; give True or False")
        if self.read_only and self.effect:
            raise InputError(f"{self.name}: a tool cannot be both read-only and an effect; leave one out")
        _check_naming(self.name, self.source, parameters)
        if not isinstance(self.effect, bool):
            _check_naming(self.name, self.effect, parameters)

    def apply(self, call: PendingCall, arguments: Mapping[str, Any]) -> None:
        """Gives a call its source, its effect's key and its timeout, where it has none yet."""
        source, effect = _fill(self.source, self.name, arguments), self.effect
        if not isinstance(effect, bool):
            effect = _fill(effect, self.name, arguments) or True
        call.source, call.effect = call.source or source, call.effect or effect
        call.timeout_s = self.timeout_s if call.timeout_s is None else call.timeout_s


def _check_naming(tool: str, naming: object, parameters: Collection[str] | None) -> None:
    """Refuses what is no template, and a field that is not among `parameters` if those are known."""
    if naming is None or callable(naming):
        return
    if not isinstance(naming, str):
        raise InputError(f'{tool}: {naming!r} is no name; give a template such as "file:{{path}}"')
    try:
        fields = [re.split(r"[.\[]", field)[0] for _, field, _, _ in Formatter().parse(naming) if field is not None]
    except ValueError as error:
        raise InputError(f"{tool}: {naming!r} is no template ({error}); write a lone brace twice") from None
    for field in fields:
        if not field or field.isdigit():
            raise InputError(f'{tool}: {naming!r} has a field with no name; name an argument, as in "file:{{path}}"')
        if parameters is not None and field not in parameters:
            raise InputError(f"{tool}: {naming!r} names an {unknown('argument', field, parameters)}")


def _fill(naming: Naming | None, tool: str, arguments: Mapping[str, Any]) -> str | None:
    if naming is None:
        return None
    if not isinstance(naming, str):
        name = naming(arguments)
        return None if name is None else encodable(name)
    name = _format(naming, tool, arguments)
    for field, value in arguments.items():
        if f"{{{field}}}" not in naming or isinstance(value, str):
            continue
        if _ADDRESS.search(format(value)) or isinstance(value, set | frozenset):
            fix = f"name a field of it, as in {{{field}.id}}, or give a function of the arguments"
            raise InputError(f"{tool}: `{field}` does not print the same each time, so {naming!r} is no name; {fix}")
        if naming.startswith("file:") and isinstance(value, list | tuple | dict):
            fix = "call the tool once for each file, or name their folder"
            raise InputError(f"{tool}: `{field}` is a {type(value).__name__}, so {naming!r} is no file; {fix}")
    return name


def _format(naming: str, tool: str, arguments: Mapping[str, Any]) -> str:
    try:
        return encodable(naming.format_map(arguments))
    except (LookupError, AttributeError, TypeError, ValueError):
        known = ", ".join(arguments) or "none"
        raise InputError(f"{tool}: cannot fill in {naming!r}; use the names of its arguments ({known})") from None
