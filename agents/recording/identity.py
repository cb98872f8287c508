"""What tells one call from another, in a recording and in its replay."""

import inspect
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from relevo.agents.calls import PendingCall, bound_arguments, short_hash
from relevo.agents.recording.data import distinct, is_left_out, plain, rewritten
from relevo.agents.recording.scrubbing import scrub_request
from relevo.agents.state import MODEL
from relevo.agents.wire import Request, conversation_of
from relevo.schemas.secrets import REDACTED, scrub, scrub_text

ANY_VARIANT = "any"
"""The variant of a call whose token came from a recording, and so was scrubbed. Only its turn can tell it apart."""
_LONG_WORD = re.compile(r"(?<![\w+-])(?<!Basic )[\w+-]{20,}")
"""A credential that is too long to be guessed from a checksum. Basic authentication only encodes a password."""


def arguments_of(call: PendingCall) -> object:
    if isinstance(call.arguments, dict):
        return call.arguments
    return [*bound_arguments(call.fn), *call.args]


def caller_of(call: PendingCall) -> tuple[str | None, str]:
    """The tool that a call is inside, and its own name. An unmarked request's name may hold an id, so it has none."""
    inside = call.outer.tool if call.outer else None
    return inside, "" if call.is_unmarked and call.tool != MODEL else call.tool


def source_label(source: str) -> str:
    """A source with no credential in it. A short checksum keeps apart two sources that differ only in theirs."""
    scrubbed = scrub_text(source)
    return source if scrubbed == source else f"{scrubbed} {_checksum(source)}"


def digest(source: str | None, arguments: object) -> str:
    return short_hash(json.dumps(scrub([source, _without_tokens(arguments)]), sort_keys=True))


def _without_tokens(arguments: object) -> object:
    """A long `token` is left out when it is recorded. In a replay it may have come from a result, already scrubbed."""
    return rewritten(arguments, lambda fields: fields | {"token": None} if fields.get("token") == REDACTED else fields)


def variant_of(call: PendingCall) -> str | None:
    """A digest of the strings and numbers that a call takes from its closure or object, as in `lambda: read(path)`.

    It also has the `repr` of each argument that is not data. After a colon comes a checksum of what is left out of its
    arguments or scrubbed from them. A replay may have other credentials, so that part need not match.
    """
    arguments = arguments_of(call)
    given = list(arguments.values()) if isinstance(arguments, dict) else call.args
    if isinstance(arguments, dict) and isinstance(token := arguments.get("token"), str) and token == REDACTED:
        return ANY_VARIANT
    found = []
    if isinstance(arguments, dict) and is_left_out("token", arguments.get("token")):
        found.append(arguments["token"])  # It may be a page's cursor, and is too long to guess from its digest.
    for holder in (call.origin or call.fn, *filter(callable, given)):
        with suppress(Exception):
            found += [f"{name}={value!r}" for name, value in _held_by(holder) if _is_telling(name, value)]
    for value in distinct(given):
        with suppress(Exception):
            if plain(value) == f"<{type(value).__qualname__}>" and " at 0x" not in repr(value):
                found.append(repr(value))
    variant = short_hash(*found) if found else ""
    if call.tool != MODEL:
        whole = plain(arguments, is_whole=True)
        hidden = _long_secrets(whole, scrub(whole))
        if hidden or whole != plain(arguments):
            variant += ":" + _checksum(json.dumps([scrub(whole), hidden], sort_keys=True))
    return variant or None


def request_variant(request: Request) -> str | None:
    """Tells apart requests that differ only in their credentials, such as two users' of one URL."""
    if conversation_of(request):
        return None
    whole, kept = ([each.url, each.headers, each.json] for each in (request, scrub_request(request)))
    hidden = _long_secrets(whole, kept)
    return f":{_checksum(json.dumps(hidden))}" if hidden else None


def strict_part(variant: str) -> str:
    """The part that a replay must match."""
    return variant.partition(":")[0]


def _long_secrets(whole: object, scrubbed: object) -> list[str]:
    kept = set(_LONG_WORD.findall(json.dumps(scrubbed)))
    return sorted(word for word in _LONG_WORD.findall(json.dumps(whole)) if word not in kept and REDACTED not in word)


def _checksum(secret: str) -> str:
    """So short that it gives next to nothing away."""
    return f"{zlib.crc32(secret.encode()) % 2**16:04x}"


def _held_by(fn: object) -> Iterator[tuple[str, object]]:
    while isinstance(fn, partial):
        fn = fn.func
    if inspect.ismethod(fn):
        owner = fn.__self__
        yield from [("path", owner)] if isinstance(owner, PurePath) else getattr(owner, "__dict__", {}).items()
    elif inspect.isfunction(fn) and not fn.__module__.startswith("relevo."):
        yield from zip(fn.__code__.co_freevars, (cell.cell_contents for cell in fn.__closure__ or ()), strict=True)
        yield from (("default", value) for value in fn.__defaults__ or ())


def _is_telling(name: str, value: object) -> bool:
    return isinstance(value, str | int | PurePath) and not is_left_out(name, value)
