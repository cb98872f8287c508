"""What a call carries besides its identity: a method's object, a closure's variables, an argument's hidden attributes.

These stay out of a key, because an effect may alter them, and a retry would then run it again. But a repeat in which
they differ may be different work, and is in doubt. So each variable and attribute gets a digest of its own. It
differs unless it is the very object that the effect was run with, or has the same digest, or is one that effects alter.
"""

import dis
import inspect
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType
from typing import Any, NamedTuple

from relevo.agents.calls.fingerprint import (
    PLAIN_SCALARS,
    Fingerprint,
    attributes,
    function_name,
    scalar_digest,
    short_hash,
)

# Each effect pays for this walk, and a closure may reach a whole application.
_MAX_CAPTURES = 100
_MAX_PARTS = 1000
_MAX_OBJECT_DEPTH = 2


class Capture(NamedTuple):
    """A variable or an attribute, as it was at one moment."""

    name: str
    value: object
    digest: str


def capture(roots: Iterable[object], skip: Iterable[Capture] = ()) -> list[Capture]:
    """What functions and objects hold, nearest first. Whatever is still the same object as in `skip` is left out."""
    return list(islice(_walk(roots, {(each.name, id(each.value)) for each in skip}), _MAX_CAPTURES))


def digests(captures: Iterable[Capture]) -> dict[str, list[str]]:
    """Captures as a store keeps them. Names are hashed too, since an attribute may be named after data."""
    found: dict[str, list[str]] = {}
    for each in captures:
        found.setdefault(short_hash(each.name), []).append(each.digest)
    return found


def first_difference(now: Iterable[Capture], then: Mapping[str, Sequence[str]], altered: Collection[str]) -> str | None:
    """The name of a capture that is not as it was."""
    for each in now:
        name = short_hash(each.name)
        if name in then and name not in altered and each.digest not in then[name]:
            return each.name
    return None


def _walk(roots: Iterable[object], skip: Collection[tuple[str, int]]) -> Iterator[Capture]:
    seen = set()
    queue = [(root, 0) for root in roots]
    for holder, depth in queue:
        if id(holder) in seen:
            continue
        seen.add(id(holder))
        if not _is_function(holder):
            depth += 1
        for name, value in _held_by(holder, depth):
            if type(value) in PLAIN_SCALARS:
                if (name, id(value)) not in skip:
                    yield Capture(name, value, scalar_digest(value))
                continue
            if _is_ours(value):
                continue
            if _is_function(value):  # The same function may close over new values, so it is never skipped.
                queue.append((value, depth))
            if (name, id(value)) in skip:
                continue
            with suppress(Exception):  # Whatever an object does when it is read, the effect must go on.
                found = Fingerprint(value, max_parts=_MAX_PARTS, by_class=True)
                queue += [(each, depth) for each in (value, *found.partly_seen)]
                yield Capture(name, value, found.digest)


def _held_by(holder: Any, depth: int) -> Iterator[tuple[str, object]]:
    if _is_ours(holder) or isinstance(holder, type | os.PathLike) or inspect.ismodule(holder):
        return
    if isinstance(holder, partial):
        yield "the function", holder.func
        yield "the arguments", (holder.args, holder.keywords)
    elif inspect.isroutine(holder):
        yield "the function's name", function_name(holder)
        if inspect.isfunction(holder):
            yield from _variables(holder)
        else:
            owner = getattr(holder, "__self__", None)
            yield f"its {type(owner).__name__}", owner
    elif depth <= _MAX_OBJECT_DEPTH:
        for name, value in attributes(holder).items():
            if depth == 1 or not name.startswith("_"):
                yield f"{type(holder).__name__}.{name}", value


def _variables(fn: Any) -> Iterator[tuple[str, object]]:
    code = fn.__code__
    if fn.__name__ == "<lambda>":  # It has no name, so its text stands for one.
        yield "the lambda", (code.co_names, _constants(code))
    for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            yield name, cell.cell_contents
    yield from zip(reversed(code.co_varnames[: code.co_argcount]), reversed(fn.__defaults__ or ()), strict=False)
    yield from (fn.__kwdefaults__ or {}).items()


def _constants(code: CodeType) -> list[object]:
    found = [each for each in code.co_consts if not inspect.iscode(each)]
    if sys.version_info >= (3, 14):  # Small numbers are in the instructions, and not in `co_consts`.
        found += [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_SMALL_INT"]
    return found


def _is_function(value: object) -> bool:
    return isinstance(value, partial) or inspect.isroutine(value)


def _is_ours(value: object) -> bool:
    """Whether it is Relevo's own, like a `Context` or an adapter's closure. Those are new in each attempt."""
    module = value.__globals__.get("__name__") if inspect.isfunction(value) else type(value).__module__
    return str(module).startswith("relevo.")
