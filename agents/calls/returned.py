"""What the journal keeps of a call that has ended: its error, an effect's result, and excerpts for a summary."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from relevo.agents.calls.captures import capture, digests
from relevo.agents.calls.invocation import Invocation
from relevo.agents.session import MAX_ARGUMENT_CHARS, MAX_REFRESH_CHARS, MAX_RESULT_CHARS, as_text, excerpt
from relevo.agents.state import MODEL, NEVER_RAN, Flag, Returned, State
from relevo.agents.user_code import signature_of
from relevo.agents.values import detached
from relevo.schemas.outcome import ErrorKind
from relevo.schemas.secrets import REDACTED, KnownSecrets, is_secret


def write_returned(state: State, call: Invocation, error: ErrorKind | None) -> None:
    returned = Returned(call.record, error)
    is_kept = error is None and call.arguments is not None and call.tool != MODEL and not call.is_repeat
    if is_kept or error or call.effect is True or (state.failures.by_task and state.failures.has_any(call.record)):
        _add_excerpts(state, call, returned, is_kept)
    if call.effect and not call.is_repeat:
        _write_effect(state, call, returned)
    else:
        state.write(returned)


def _add_excerpts(state: State, call: Invocation, returned: Returned, keeps_result: bool) -> None:
    """A result or an error may quote a credential that was among the arguments."""
    arguments = (given_arguments(call.fn, call.args) or None) if call.arguments is None else call.arguments
    text = "" if arguments is None else as_text(arguments)
    returned.arguments = excerpt(text, MAX_ARGUMENT_CHARS) or None
    if returned.error and call.tool != MODEL:
        state.secrets.learn(text)
    returned.message = call.message and state.secrets.scrub(call.message)
    if keeps_result:
        result = shown_result(call)
        if REDACTED in (returned.arguments or ""):
            given = KnownSecrets()
            given.learn(text)
            result = given.without_known(as_text(result))
        returned.excerpt = excerpt(result, MAX_REFRESH_CHARS if call.is_refresh and call.function else MAX_RESULT_CHARS)


def given_arguments(fn: Any, args: Sequence[object]) -> object:
    """Those of `fn(*args)`, with any that a partial binds. They are named if a name shows one to be a credential."""
    keywords = {}
    if isinstance(fn, partial):
        fn, args, keywords = fn.func, [*fn.args, *args], fn.keywords
    with suppress(TypeError, ValueError):
        named = signature_of(fn).bind(*args, **keywords).arguments if args else {}
        if any(is_secret(name, value) for name, value in named.items()):
            return named
    return [*args, *filter(None, [keywords])]


def _write_effect(state: State, call: Invocation, returned: Returned) -> None:
    """Keeps an effect's result. If it has edited its source, what others saw of that is stale."""
    record, changed, error = call.record, call.changed, returned.error
    was_refused = error in NEVER_RAN and not call.may_have_run
    if record.source is None or was_refused or call.is_held_back:
        changed = {}
    elif changed is None:
        changed = {record.source: None}
    returned.never_ran, returned.altered = call.is_held_back, _altered(call)
    returned.version = None if was_refused else call.version_after
    returned.may_have_run = call.may_have_run
    if error is None:
        returned.result = call.stored_as(call.result) if call.stored_as else detached(call.result)
    with state.transaction:
        for source, version in changed.items():
            why = f"by {record.tool} in {record.task}"
            state.write(Flag("file_changed", source, why, exempt_task=record.task, edit=record, version=version))
        state.write(returned)


def _altered(call: Invocation) -> list[str] | None:
    if not call.captured:
        return None
    now = digests(capture(call.beside_arguments))
    return [name for name, then in call.captured.items() if now.get(name) != then] or None


def shown_result(call: Invocation) -> object:
    return call.shown(call.result) if call.shown else call.result
