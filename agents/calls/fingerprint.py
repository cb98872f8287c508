"""A digest of a value, by type and content. It is the same in any process, and gives no part of the value away.

A value is taken apart into a label and parts. Its digest is a hash of that label and of the digests of the parts,
sorted where their order means nothing. A class is named without its module, since a script's module has no fixed name.

Data counts in full. An object that is not data, such as a client, may be altered by the very effect that it is given
to. So it counts only by its repr, or by its public strings and numbers, and is listed in `partly_seen`.

Stores know their effects by these digests, so the digest of a value must never change.
"""

import hashlib
import inspect
import math
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, time
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from pydantic import Secret, SecretBytes, SecretStr

from relevo.agents.values import declared_fields

PLAIN_SCALARS = frozenset({str, int, float, bool, type(None)})
"""Most parts of most values have one of these very types, and hold nothing else."""
_SCALARS = (str, int, float, bytes, bytearray)
_MAX_SEARCHED = 1000


class _Node(NamedTuple):
    """A value, taken apart."""

    label: str
    parts: Sequence[object] = ()
    is_ordered: bool = True


class Fingerprint:
    """Walks a value of any depth. One with more than `max_parts` counts by its type alone.

    With `by_class`, an object that has attributes and no equality counts by its class, and its repr is never called.
    """

    def __init__(self, value: object, *, max_parts: float = math.inf, by_class: bool = False) -> None:
        self.partly_seen: list[object] = []
        """The functions and objects inside it that may differ in ways that the digest does not show."""
        self._by_class = by_class
        self._max_parts = max_parts
        self.digest = self._walk(value)

    def _walk(self, root: object) -> str:
        parts_left = self._max_parts
        digests: dict[int, str] = {}
        alive = []  # An id is unique only while its object lives.
        stack: list[tuple[object, _Node | None]] = [(root, None)]
        while stack:
            value, node = stack.pop()
            if node:
                parts = [digests[id(part)] for part in node.parts]
                digests[id(value)] = short_hash(node.label, *(parts if node.is_ordered else sorted(parts)))
            elif type(value) in PLAIN_SCALARS:
                alive.append(value)
                digests[id(value)] = scalar_digest(value)
            elif id(value) not in digests:
                digests[id(value)] = "cycle"  # What its own parts see of it.
                alive.append(value)
                node = self._take_apart(value)
                parts_left -= len(node.parts)
                if parts_left < 0:
                    self.partly_seen.clear()
                    return short_hash(type(root).__qualname__)
                stack.append((value, node))
                stack += [(part, None) for part in node.parts]
        return digests[id(root)]

    def _take_apart(self, value: Any) -> _Node:
        kind = type(value)
        name = kind.__qualname__
        if kind is tuple or (kind is list and len(value) <= self._max_parts):
            return _Node(name, list(value))
        if isinstance(value, Enum):
            return _Node(f"{name}.{value.name or value.value}")
        if value is None or issubclass(kind, _SCALARS):
            return _Node(f"{name} {_scalar_text(value)}")
        fields = _fields(value)
        if fields is not None:
            return _Node(name, list(fields.items()), is_ordered=False)
        if isinstance(value, Mapping | Set | list) and len(value) > self._max_parts:
            return _Node(name)
        if isinstance(value, Mapping):
            # A store gives a defaultdict or an OrderedDict back as a dict, which must not make a new effect.
            label = "dict" if kind.__module__ in ("builtins", "collections") else name
            return _Node(label, list(value.items()), is_ordered=False)
        if isinstance(value, Set):
            return _Node(name, list(value), is_ordered=False)
        if isinstance(value, list | tuple | deque):
            return _Node(name, list(value))
        if isinstance(value, SecretStr | SecretBytes | Secret):
            return _Node(name, [value.get_secret_value()])
        if isinstance(value, PurePath):
            return _Node("path", [str(value)])
        if isinstance(value, date | time):
            return _Node(name, [value.isoformat()])
        if inspect.isclass(value) or inspect.ismodule(value):
            return _Node("definition", [value.__name__])
        self.partly_seen.append(value)
        if isinstance(value, partial) or inspect.isroutine(value):
            return _Node("function", [function_name(value), *bound_arguments(value)])
        return self._take_object_apart(value)

    def _take_object_apart(self, value: Any) -> _Node:
        name, held = type(value).__qualname__, attributes(value)
        has_equality = any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
        if self._by_class and held and not has_equality:
            return _Node(name)
        text = _repr_without_address(value)
        if hasattr(type(value), "__array__") and not self._by_class:
            with suppress(Exception):  # The repr of an array or a table leaves out items, and rounds the rest.
                return _Node(name, [text, value.__array__().tolist()])
        if text is None:
            public = [(n, v) for n, v in held.items() if not n.startswith("_") and isinstance(v, str | int | float)]
            return _Node(name, public, is_ordered=False)
        if "..." in text or sets_shown(value, text):
            return _Node(name, _state(value))
        return _Node(name, [text])


def short_hash(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="surrogatepass")).hexdigest()[:16]


def function_name(fn: object) -> str:
    if isinstance(fn, partial):
        return function_name(fn.func)
    return getattr(fn, "__qualname__", type(fn).__qualname__)


def bound_arguments(fn: object) -> list[object]:
    """The arguments that a function comes with: a partial's, and the path whose method it is."""
    if isinstance(fn, partial):
        return [*bound_arguments(fn.func), fn.args, fn.keywords]
    owner = getattr(fn, "__self__", None)
    return [os.fspath(owner)] if isinstance(owner, os.PathLike) else []


def attributes(value: object) -> dict[str, object]:
    """What an object holds in its `__dict__` and its slots. No property is run."""
    held: dict[str, object] = {}
    with suppress(AttributeError):
        held.update(object.__getattribute__(value, "__dict__"))
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):
                    held[name] = slot.__get__(value)
    return {name: each for name, each in held.items() if not str(name).startswith("__")}


def sets_shown(value: object, text: str) -> list[Set[object]]:
    """The sets that an object holds and its repr lists, in an order that is the process's own."""
    found = []
    seen: set[int] = set()
    queue = [value]
    for each in queue:
        if id(each) in seen or len(seen) > _MAX_SEARCHED or inspect.isclass(each):
            continue
        seen.add(id(each))
        if isinstance(each, Set):
            if len(each) > 1 and all(str(member) in text or repr(member) in text for member in each):
                found.append(each)
        elif isinstance(each, dict):
            queue += each.values()
        elif isinstance(each, list | tuple):
            queue += each
        elif not isinstance(each, _SCALARS) and not inspect.ismodule(each):
            queue += attributes(each).values()
    return found


def scalar_digest(value: object) -> str:
    return short_hash(f"{type(value).__qualname__} {_scalar_text(value)}")


def _scalar_text(value: Any) -> str:
    if isinstance(value, int):
        return hex(value)  # Python refuses to write a very long number in decimal.
    if isinstance(value, float):
        return value.hex()
    if isinstance(value, str):
        return str.__repr__(value)
    return "" if value is None else hashlib.sha256(value).hexdigest()


def _fields(value: Any) -> dict[str, object] | None:
    """The fields of a pydantic model, a dataclass, an attrs class or a namespace."""
    kind = type(value)
    if hasattr(kind, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name, None) for field in kind.__attrs_attrs__}
    return vars(value) if isinstance(value, SimpleNamespace) else declared_fields(value)


def _repr_without_address(value: object) -> str | None:
    """None for a repr in the style of `object`'s own. Any other has the object's id taken out."""
    try:
        text = repr(value)
    except Exception:
        return None
    if " at 0x" in text:
        return None
    return re.sub(f"{id(value)}|{id(value):x}", "", text, flags=re.IGNORECASE)


def _state(value: object) -> list[object]:
    """All that a copy of the object would be made from."""
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:
        return [attributes(value)]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe[1:]]
