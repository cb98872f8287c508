"""What the journal keeps of a call that has ended: its error, an effect's result, and excerpts for a summary."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from relevo.agents.calls.captures import capture, digests
from relevo.agents.calls.pending_call import PendingCall
from relevo.agents.calls.sources import EditedVersions
from relevo.agents.session import MAX_ARGUMENT_CHARS, MAX_REFRESH_CHARS, MAX_RESULT_CHARS, as_text, excerpt
from relevo.agents.state import Flag, Returned, State, status_after
from relevo.agents.user_code import signature_of
from relevo.agents.values import detached
from relevo.schemas.secrets import REDACTED, KnownSecrets, is_secret

_signatures: WeakKeyDictionary[object, inspect.Signature] = WeakKeyDictionary()


def write_returned(state: State, call: PendingCall, returned: Returned, versions: EditedVersions | None) -> None:
    record = call.record
    is_kept = not (returned.error or record.replayed) and call.arguments is not None and call.kind != "model"
    failed = state.tasks.by_path[record.task].failed
    may_mend_a_failure = failed and any(each.call.tool == call.tool for each in failed.values())
    if is_kept or returned.error or call.effect is True or may_mend_a_failure:
        _add_excerpts(state, call, returned, is_kept)
    if call.effect and not record.replayed:
        _write_effect(state, call, returned, versions)
    else:
        state.write(returned)


def _add_excerpts(state: State, call: PendingCall, returned: Returned, keeps_result: bool) -> None:
    """A result or an error may quote a credential that was among the arguments."""
    text = _arguments_text(call)
    if text:
        returned.arguments = excerpt(text, MAX_ARGUMENT_CHARS)
        if returned.error and call.kind != "model":
            state.secrets.learn(text)
    returned.message = returned.message and state.secrets.scrub(returned.message)
    if keeps_result:
        result = shown_result(call)
        if REDACTED in (returned.arguments or ""):
            given = KnownSecrets()
            given.learn(text)
            result = given.without_known(as_text(result))
        returned.excerpt = excerpt(result, MAX_REFRESH_CHARS if call.is_refresh and call.function else MAX_RESULT_CHARS)


def arguments_excerpt(call: PendingCall) -> str | None:
    return excerpt(_arguments_text(call), MAX_ARGUMENT_CHARS) or None


def _arguments_text(call: PendingCall) -> str:
    arguments = (given_arguments(call.fn, call.args) or None) if call.arguments is None else call.arguments
    return "" if arguments is None else as_text(without_omitted(arguments))


def without_omitted(arguments: Any) -> Any:
    """A provider's client has dozens of parameters, whose default says that they were not given."""
    if not isinstance(arguments, dict):
        return arguments
    return {name: value for name, value in arguments.items() if type(value).__name__ not in ("Omit", "NotGiven")}


def given_arguments(fn: Any, args: Sequence[object]) -> object:
    """Those of `fn(*args)`, with any that a partial binds. They are named if a name shows one to be a credential."""
    keywords = {}
    if isinstance(fn, partial):
        fn, args, keywords = fn.func, [*fn.args, *args], fn.keywords
    with suppress(TypeError, ValueError):
        named = _signature(fn).bind(*args, **keywords).arguments if args else {}
        if any(map(is_secret, named, named.values())):
            return named
    return [*args, *filter(None, [keywords])]


def _signature(fn: Any) -> inspect.Signature:
    """Working one out costs more than a whole call, so a plain function's is kept for as long as it lives."""
    if not inspect.isfunction(fn):
        return signature_of(fn)
    if fn not in _signatures:
        _signatures[fn] = signature_of(fn)
    return _signatures[fn]


def _write_effect(state: State, call: PendingCall, returned: Returned, versions: EditedVersions | None) -> None:
    """Keeps an effect's result. If it has edited its source, what others saw of that is stale."""
    record = call.record
    returned.never_ran, returned.altered = call.is_held_back, _altered(call)
    if returned.error is None:
        returned.result = call.stored_as(call.result) if call.stored_as else detached(call.result)
    if record.source is None or status_after(returned) == "not_done":
        state.write(returned)
        return
    changed: dict[str, str | None] = {record.source: None}
    if versions and versions.after:
        returned.version = versions.after[record.source]
        changed = {name: now for name, now in versions.after.items() if now is None or now != versions.before.get(name)}
    with state.transaction:
        for source, version in changed.items():
            why = f"by {record.tool} in {record.task}"
            state.write(Flag("file_changed", source, why, exempt_task=record.task, edit=record, version=version))
        state.write(returned)


def _altered(call: PendingCall) -> list[str] | None:
    if not call.record.captured:
        return None
    now = digests(capture(call.beside_arguments))
    return [name for name, then in call.record.captured.items() if now.get(name) != then] or None


def shown_result(call: PendingCall) -> object:
    return call.shown(call.result) if call.shown else call.result
