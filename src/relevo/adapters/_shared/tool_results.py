"""Keeping a tool's result as its model was given it.

A call ends when its tool returns. The user's hooks may then mask the result, for example to hide an address. A summary
must not show what they hid, so the kept excerpt is corrected once the model's version is known.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from relevo import Context
from relevo.adapters._shared.context_tools import as_text
from relevo.agents.calls import PendingCall
from relevo.agents.runtime import correct_result, kept_calls_inside

WITHHELD = "(not kept, as a hook may change it before the model reads it)"


class _Unsent(NamedTuple):
    call: PendingCall
    result: object
    is_withheld: bool


class ToolResults:
    """The results that no model has been given yet."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._unsent: dict[object, _Unsent] = {}

    def watch(self, key: object, call: PendingCall, shown: Callable[[Any], object], *, may_be_masked: bool) -> None:
        """If the result `may_be_masked` by a hook, nothing of it is kept until a model is given it."""

        def note(result: object) -> str:
            self._unsent[key] = unsent = _Unsent(call, shown(result), may_be_masked)
            return WITHHELD if may_be_masked else as_text(unsent.result)

        call.shown = note

    def give(self, results: Iterable[tuple[object, object]], *, is_final: bool = True) -> None:
        """Takes keys and results on their way to a model. Unless that `is_final`, hooks may change them further."""
        for key, result in results if self._unsent else ():
            if key not in self._unsent or (self._unsent[key].is_withheld and not is_final):
                continue
            call, own, is_withheld = self._unsent.pop(key) if is_final else self._unsent[key]
            text, given = as_text(own), as_text(result)
            # A framework may print a value in its own way, or number its lines.
            is_whole = given in (text, str(own)) or all(line in given for line in text.splitlines())
            if is_withheld or not is_whole:
                correct_result(self._ctx, call.record, text if is_whole else given)
            if not is_whole:
                for inner in kept_calls_inside(self._ctx, call.record):
                    correct_result(self._ctx, inner, WITHHELD)
