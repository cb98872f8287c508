"""The digest in an effect's key, as release 0.1 worked it out. Stores hold such keys, so its result must never change.

It wrote a set inside a dataclass, a model or a repr in the order of iteration, which differs from process to process.
So one call may have had any of several digests, and `released_digests` tries each order.
"""

import hashlib
import inspect
import itertools
import json
import math
import re
from collections.abc import Mapping, Set
from functools import partial
from typing import NamedTuple

from pydantic_core import to_jsonable_python

from relevo.agents.calls.fingerprint import Fingerprint, bound_arguments, function_name, sets_shown
from relevo.schemas.text import encodable

_MAX_ARGUMENT_DEPTH = 20
_MAX_ORDERS = 5040
"""Those of one set of seven."""


class ReleasedDigests(NamedTuple):
    """The digests that release 0.1 could have given to a call."""

    digests: list[str]
    is_complete: bool = True
    """False if some orders of its sets were not tried."""


def released_digests(arguments: object) -> ReleasedDigests:
    """`arguments` is a list of the call's source, its function's bound arguments, and its own."""
    encoder = _Encoder()
    try:
        text = json.dumps(encoder.canonical(arguments, _MAX_ARGUMENT_DEPTH))
    except Exception:  # Release 0.1 failed in the same way, so it never ran this call.
        return ReleasedDigests([])
    sets = encoder.sets
    pieces = re.split(f"({'|'.join(map(re.escape, sets))})", text) if sets else [text]
    count = math.prod(math.factorial(len(sets[piece])) for piece in pieces if piece in sets)
    if count > _MAX_ORDERS:
        return ReleasedDigests([_digest(text)], is_complete=False)
    choices = [map(", ".join, itertools.permutations(sets.get(piece, [piece]))) for piece in pieces]
    digests = [_digest("".join(choice)) for choice in itertools.product(*choices)]
    return ReleasedDigests(digests, is_complete=set(sets) <= set(pieces))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class _Encoder:
    """Turns arguments into JSON data, and notes the sets that it has left unsorted."""

    def __init__(self) -> None:
        self.sets: dict[str, list[str]] = {}
        """The members of each such set as JSON text, under the text that they make together."""

    def canonical(self, value: object, depth: int) -> object:
        if value is None or isinstance(value, str | int | float):
            return value
        if depth == 0:
            return type(value).__qualname__
        if isinstance(value, list | tuple):
            return [self.canonical(item, depth - 1) for item in value]
        if isinstance(value, Mapping | set | frozenset):
            items = value.items() if isinstance(value, Mapping) else value
            return sorted((self.canonical(item, depth - 1) for item in items), key=json.dumps)
        if isinstance(value, bytes | bytearray):
            return value.hex()
        if isinstance(value, partial) or inspect.isroutine(value):
            return [function_name(value), self.canonical(bound_arguments(value), depth - 1)]
        if hasattr(value, "model_dump") or hasattr(value, "__dataclass_fields__"):
            for each in Fingerprint(value, by_class=True).sets:
                self._note([json.dumps(self._dump(member, depth)) for member in each])
            return self._dump(value, depth)
        return self._identify(value)

    def _dump(self, value: object, depth: int) -> object:
        return self.canonical(to_jsonable_python(value, fallback=self._identify, bytes_mode="hex"), depth - 1)

    def _identify(self, value: object) -> object:
        """An object by its repr or, where that is only an address, by its class and plain public attributes."""
        text = encodable(repr(value))
        if " at 0x" not in text:
            for each in sets_shown(value, text):
                self._note_repr(each)
            return text
        names = (*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ()))
        held = [(name, getattr(value, name, None)) for name in names if not name.startswith("_")]
        return [function_name(value), sorted(pair for pair in held if isinstance(pair[1], str | int | float))]

    def _note_repr(self, members: Set[object]) -> None:
        self._note([json.dumps(repr(member))[1:-1] for member in members])

    def _note(self, members: list[str]) -> None:
        if len(members) > 1:
            self.sets[", ".join(members)] = members
