"""A key for an effect that was given none. It is the same in any process, and gives no argument away.

Whatever the effect may itself alter must stay out of its key, or a retry would run it again. So a key leaves out what
a function closes over, a method's object, and an object's private or compound attributes.
"""

import hashlib
import inspect
import json
import os
from collections.abc import Mapping
from functools import partial

from pydantic_core import to_jsonable_python

from relevo.schemas.text import encodable

_MAX_ARGUMENT_DEPTH = 20


def effect_key(task: str, tool: str, source: str | None, fn: object, args: tuple[object, ...]) -> str:
    digest = hashlib.sha256(json.dumps(_canonical([source, _bound(fn), args], _MAX_ARGUMENT_DEPTH)).encode())
    return f"{task}:{tool}:{digest.hexdigest()[:16]}"


def _bound(fn: object) -> list[object]:
    """The arguments that a function comes with: a partial's, and the path whose method it is."""
    if isinstance(fn, partial):
        return [*_bound(fn.func), fn.args, fn.keywords]
    owner = getattr(fn, "__self__", None)
    return [os.fspath(owner)] if isinstance(owner, os.PathLike) else []


def _name(fn: object) -> str:
    return _name(fn.func) if isinstance(fn, partial) else getattr(fn, "__qualname__", type(fn).__qualname__)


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
        return [_name(value), _canonical(_bound(value), depth - 1)]
    if hasattr(value, "model_dump") or hasattr(value, "__dataclass_fields__"):
        return _canonical(to_jsonable_python(value, fallback=_identify, bytes_mode="hex"), depth - 1)
    return _identify(value)


def _identify(value: object) -> object:
    """An object by its repr or, where that is only an address, by its class and plain public attributes."""
    if " at 0x" not in (text := encodable(repr(value))):
        return text
    plain = [(name, getattr(value, name, None)) for name in (*getattr(value, "__dict__", ()), *_slots(value))]
    return [
        _name(value),
        sorted((n, v) for n, v in plain if not n.startswith("_") and isinstance(v, str | int | float)),
    ]


def _slots(value: object) -> tuple[str, ...]:
    return tuple(getattr(type(value), "__slots__", ()))
