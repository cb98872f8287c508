"""The digest in the key of an effect in a store of format 1, which holds nothing else to know that effect by.

Its result must never change. It wrote a set inside an object in the process's own order, so such a call may not be
matched now. That call is then in doubt, and waits for a person.
"""

import hashlib
import inspect
import json
from collections.abc import Mapping
from functools import partial

from pydantic_core import to_jsonable_python

from relevo.agents.calls.fingerprint import bound_arguments, function_name
from relevo.schemas.text import encodable

_MAX_DEPTH = 20


def released_digest(arguments: object) -> str | None:
    """`arguments` is a list of the call's source, its function's bound arguments, and its own."""
    try:
        text = json.dumps(_canonical(arguments, _MAX_DEPTH))
    except Exception:  # The release failed in the same way, so it never ran this call.
        return None
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _canonical(value: object, depth: int) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    if depth == 0:
        return type(value).__qualname__
    if isinstance(value, list | tuple):
        return [_canonical(item, depth - 1) for item in value]
    if isinstance(value, Mapping | set | frozenset):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted((_canonical(item, depth - 1) for item in items), key=json.dumps)
    if isinstance(value, bytes | bytearray):
        return value.hex()
    if isinstance(value, partial) or inspect.isroutine(value):
        return [function_name(value), _canonical(bound_arguments(value), depth - 1)]
    if hasattr(value, "model_dump") or hasattr(value, "__dataclass_fields__"):
        return _canonical(to_jsonable_python(value, fallback=_identify, bytes_mode="hex"), depth - 1)
    return _identify(value)


def _identify(value: object) -> object:
    """An object by its repr or, where that is only an address, by its class and plain public attributes."""
    text = encodable(repr(value))
    if " at 0x" not in text:
        return text
    names = (*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ()))
    held = [(name, getattr(value, name, None)) for name in names if not name.startswith("_")]
    return [function_name(value), sorted(pair for pair in held if isinstance(pair[1], str | int | float))]
