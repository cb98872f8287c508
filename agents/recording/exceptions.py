"""The exception of a tool that does not run in a replay. An agent's `except` clauses must see what they saw before."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from relevo.agents.errors import ToolError, attribute, classify
from relevo.agents.recording.data import find_class, freeze, is_left_out, portable, thaw
from relevo.agents.recording.lines import RecordedError
from relevo.agents.user_code import describe
from relevo.schemas.secrets import scrub_text

_MAX_BODY_CHARS = 10_000


def freeze_error(error: BaseException, scrub: Callable[[Any], Any]) -> RecordedError:
    diagnosis = classify(error)
    message = scrub(error.message if isinstance(error, ToolError) else describe(error))
    raised = RecordedError(kind=diagnosis.kind, message=message, retry_after=diagnosis.retry_after)
    if type(error) is ToolError or not isinstance(error, Exception) or isinstance(error, ExceptionGroup):
        return raised
    bases = [base for base in type(error).__mro__ if issubclass(base, Exception)]
    raised.classes = [portable(f"{base.__module__}:{base.__qualname__}") for base in bases]
    raised.args = [_data(part) for part in error.args]
    raised.attributes = {name: _data(value) for name, value in vars(error).items() if not is_left_out(name, value)}
    if isinstance(error, OSError) and error.filename is not None and len(error.args) == 2:
        raised.args += [_data(error.filename), None, _data(error.filename2)]
    if "response" in raised.attributes and raised.attributes["response"] is None:
        raised.attributes["response"] = _data(_summary_of(vars(error)["response"]))
    raised.args, raised.attributes = scrub(raised.args), scrub(raised.attributes)
    return raised


def thaw_error(raised: RecordedError) -> Exception:
    """An exception of the recorded class if that is loaded, and always of the recorded kind."""
    stand_in = ToolError(raised.kind, raised.message, raised.retry_after)
    for name in raised.classes:
        with suppress(Exception):
            error = _rebuilt(find_class(name), raised)
            if classify(error)[:2] != (raised.kind, raised.retry_after):
                error.__cause__ = stand_in  # Its response, which was not kept, had said what kind it is.
            if classify(error).kind == raised.kind:
                return error
    return stand_in


def _rebuilt(kind: Any, raised: RecordedError) -> Exception:
    """No constructor runs but Python's own."""
    builtin = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    if not issubclass(builtin, Exception):
        raise TypeError(kind)
    args = thaw(raised.args)
    error: Exception = builtin.__new__(kind, *args)
    builtin.__init__(error, *args)
    vars(error).update(thaw(raised.attributes))
    str(error)  # It may need an attribute that was not kept.
    return error


def _summary_of(response: object) -> SimpleNamespace | None:
    """What an `except` clause usually reads of an HTTP response."""
    status, text = attribute(response, "status_code"), attribute(response, "text")
    if not isinstance(status, int):
        return None
    body = scrub_text(text)[:_MAX_BODY_CHARS] if isinstance(text, str) else ""
    headers = attribute(response, "headers")
    return SimpleNamespace(status_code=status, text=body, headers=dict(headers) if isinstance(headers, Mapping) else {})


def _data(value: object) -> Any:
    """None for a value that is not all data, such as a request."""
    lost: set[str] = set()
    data = freeze(value, lost)
    return None if lost else data
