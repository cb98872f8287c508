"""A user's values, such as an effect's result, copied, or turned into JSON and back.

Code that works on a retry should also work after a restart, so a value keeps its type wherever that is safe. What JSON
lacks is written as `{"$": tag, "is": ...}`. Loading imports nothing and calls no constructor of the user's: an object
is put together field by field if its class is loaded already, and is a dict if not.
"""

import base64
import dataclasses
import math
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from relevo.schemas.text import one_line

_MAX_DEPTH = 100
_MAX_INT_BITS = 2000
"""Python may refuse to read a longer number in decimal."""
_MAX_REPR_CHARS = 1000


@dataclasses.dataclass(frozen=True)
class Lost:
    """Stands where a store could not keep a value, so that no description is taken for the value itself."""

    types: str

    def __str__(self) -> str:
        return f"a {self.types}"


# Each tag's type, and the ways to plain values and back. A subclass stands above its parent.
_TAGS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "int": (int, hex, lambda text: int(text, 16)),
    "float": (float, float.__repr__, float),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "bytearray": (bytearray, bytes, bytearray),
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "frozenset": (frozenset, list, frozenset),
    "deque": (deque, lambda items: [list(items), items.maxlen], lambda both: deque(*both)),
    "counter": (Counter, dict, Counter),
    "dict": (Mapping, lambda items: [list(pair) for pair in items.items()], dict),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (timedelta, lambda span: [span.days, span.seconds, span.microseconds], lambda span: timedelta(*span)),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "path": (PurePath, str, Path),
    "namespace": (SimpleNamespace, vars, lambda fields: SimpleNamespace(**fields)),
    "defaultdict": (defaultdict, dict, lambda both: defaultdict(_FACTORIES[both[0]], both[1])),
}
_FACTORIES: dict[str, type] = {kind.__name__: kind for kind in (int, float, str, list, set, dict)}


def field_of(holder: object, name: str) -> object:
    """A client gives its messages as dicts or as objects. None if there is no such field."""
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def detached(value: Any) -> Any:
    """A deep copy of data. Any other object, such as a connection, is shared, and so is data that cannot be copied."""
    if isinstance(value, list | tuple | dict | set | BaseModel) or dataclasses.is_dataclass(value):
        with suppress(Exception):
            return deepcopy(value)
    return value


def dump(
    value: object, lost: set[str], above: tuple[int, ...] = (), *, describe: Callable[[object], str] = repr
) -> Any:
    """`value` as JSON data. A part that cannot be kept is described instead, and its type's name is added to `lost`."""
    if _is_plain(value):
        return value
    if len(above) < _MAX_DEPTH and id(value) not in above:
        with suppress(Exception):  # Whatever a user's object does when it is read, its effect has happened.
            return _take_apart(value, lambda part: dump(part, lost, (*above, id(value)), describe=describe))
    lost.add(type(value).__qualname__)
    with suppress(Exception):
        return one_line(describe(value), _MAX_REPR_CHARS)
    return f"<{type(value).__qualname__}>"


def load(data: Any, find_class: Callable[[str], Any] | None = None) -> Any:
    """With `find_class`, an object that cannot be put together raises `LookupError`, and does not become a dict."""
    if isinstance(data, list):
        return [load(part, find_class) for part in data]
    if not isinstance(data, dict):
        return data
    if "$" not in data:
        return {key: load(part, find_class) for key, part in data.items()}
    content = load(data["is"], find_class)
    with suppress(Exception):  # Its class has gone, or has changed since.
        if "class" in data:
            return _rebuild((find_class or loaded_class)(data["class"]), content)
        _, _, restore = _TAGS[data["$"]]
        return restore(content)
    if find_class:
        raise LookupError(data.get("class", data["$"]))
    return content


def _is_plain(value: object) -> bool:
    if isinstance(value, Enum):
        return False
    if isinstance(value, int):
        return value.bit_length() <= _MAX_INT_BITS
    return value is None or isinstance(value, str) or (isinstance(value, float) and math.isfinite(value))


def _take_apart(value: Any, inner: Callable[[object], Any]) -> Any:
    kind = type(value)
    fields = _fields(value)
    if fields is not None:
        return {"$": "object", "class": f"{kind.__module__}:{kind.__qualname__}", "is": inner(fields)}
    if isinstance(value, list):
        return [inner(part) for part in value]
    if isinstance(value, defaultdict) and value.default_factory and value.default_factory in _FACTORIES.values():
        return {"$": "defaultdict", "is": inner([value.default_factory.__name__, dict(value)])}
    is_object = isinstance(value, dict) and "$" not in value and all(type(key) is str for key in value)
    if is_object and not isinstance(value, Counter):
        return {key: inner(part) for key, part in value.items()}
    for tag, (parent, simplify, _) in _TAGS.items():
        if isinstance(value, parent):
            return {"$": tag, "is": inner(simplify(value))}
    raise TypeError(kind)


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Enum):
        return {"value": value.value}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return declared_fields(value)


def declared_fields(value: Any) -> dict[str, Any] | None:
    """Those of a pydantic model or a dataclass. One that was never set is None."""
    if isinstance(value, BaseModel):
        return dict(BaseModel.__iter__(value))
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def loaded_class(name: str) -> Any:
    module, _, path = name.partition(":")
    found = sys.modules[module]
    for part in path.split("."):
        found = vars(found)[part]
    return found


def _rebuild(kind: Any, fields: dict[str, Any]) -> object:
    if issubclass(kind, Enum):
        return kind(fields["value"])
    if issubclass(kind, BaseModel):
        return kind.model_construct(**fields)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, [fields[name] for name in kind._fields])
    made = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name in fields:
            value = fields[field.name]
        elif field.default_factory is not dataclasses.MISSING:  # The class has gained this field since.
            value = field.default_factory()
        elif (value := field.default) is dataclasses.MISSING:
            raise KeyError(field.name)
        object.__setattr__(made, field.name, value)
    return made
