"""What the journal keeps of a call that has ended: its error, an effect's result, and excerpts for a summary."""

from relevo.agents.calls.captures import capture, digests
from relevo.agents.calls.invocation import Invocation
from relevo.agents.session import MAX_ARGUMENT_CHARS, MAX_RESULT_CHARS, as_text, excerpt
from relevo.agents.state import MODEL, NEVER_RAN, Flag, Returned, State
from relevo.agents.values import detached
from relevo.schemas.outcome import ErrorKind
from relevo.schemas.secrets import REDACTED, KnownSecrets


def write_returned(state: State, call: Invocation, error: ErrorKind | None) -> None:
    if error and call.arguments is not None and call.tool != MODEL:
        state.secrets.learn(as_text(call.arguments))
    if call.effect and (call.doubt or not call.is_repeat):
        _write_effect(state, call, error)
    elif call.arguments is None:
        state.write(Returned(call.record, error))
    else:
        state.write(_with_excerpts(Returned(call.record, error), call))


def _write_effect(state: State, call: Invocation, error: ErrorKind | None) -> None:
    """Keeps an effect's result. If it has edited its source, what others saw of that is stale."""
    record, changed = call.record, call.changed
    was_refused = error in NEVER_RAN and not call.may_have_run
    if record.source is None or was_refused or call.is_held_back or call.doubt:
        changed = {}
    elif changed is None:
        changed = {record.source: None}
    returned = Returned(record, error, never_ran=call.is_held_back, altered=_altered(call))
    returned.version = None if was_refused else call.version_after
    returned.may_have_run = call.may_have_run
    if error is None:
        returned.result = call.stored_as(call.result) if call.stored_as else detached(call.result)
    elif call.arguments is not None:  # They say which effect it is that may have happened.
        returned.arguments = excerpt(call.arguments, MAX_ARGUMENT_CHARS)
    with state.transaction:
        for source, version in changed.items():
            why = f"by {record.tool} in {record.task}"
            state.write(Flag("file_changed", source, why, exempt_task=record.task, edit=record, version=version))
        state.write(_with_excerpts(returned, call))


def _altered(call: Invocation) -> list[str] | None:
    if not call.captured:
        return None
    now = digests(capture(call.beside_arguments))
    return [name for name, then in call.captured.items() if now.get(name) != then] or None


def shown_result(call: Invocation) -> object:
    return call.shown(call.result) if call.shown else call.result


def _with_excerpts(returned: Returned, call: Invocation) -> Returned:
    if call.arguments is not None and returned.error is None and call.tool != MODEL and not call.is_repeat:
        returned.arguments = excerpt(call.arguments, MAX_ARGUMENT_CHARS)
        result = shown_result(call)
        if REDACTED in returned.arguments:  # The result may quote what was taken out of them.
            given = KnownSecrets()
            given.learn(as_text(call.arguments))
            result = given.without_known(as_text(result))
        returned.excerpt = excerpt(result, MAX_RESULT_CHARS)
    return returned
