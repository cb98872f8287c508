"""The calls that have failed and never succeeded, whether or not their agent caught the error.

A failure is mended when the same task makes the same call with success. A failure after which its attempt did nothing
more is that attempt's error. It is forgotten when the next attempt begins, which may rightly go another way.
"""

from collections.abc import Iterable

from relevo.agents.state.records import Call, Returned, Started
from relevo.schemas.outcome import FailedCall


class Failures:
    """The failed calls of a run."""

    def __init__(self) -> None:
        self.by_task: dict[str, dict[object, Returned]] = {}
        """By path, and then by what makes two calls the same."""
        self._last: dict[str, list[object]] = {}
        """By path, the failures since the task last began a call or made a claim."""

    def has_any(self, call: Call) -> bool:
        """Whether that call's success might mend a failure."""
        return any(failed.call.tool == call.tool for failed in self.by_task.get(call.task, {}).values())

    def public(self, paths: Iterable[str]) -> list[FailedCall]:
        return [
            FailedCall(
                task=path,
                tool=failed.call.tool,
                call=failed.call.number,
                attempt=failed.call.attempt,
                arguments=failed.arguments,
                kind=failed.error or "crash",
                message=failed.message or "",
            )
            for path in (paths if self.by_task else ())
            for failed in self.by_task.get(path, {}).values()
        ]

    # The methods below are the steps of `State.apply`.

    def start_attempt(self, started: Started) -> None:
        for key in self._last.pop(started.task, ()):
            self.by_task[started.task].pop(key, None)

    def go_on(self, task: str) -> None:
        self._last.pop(task, None)

    def end_call(self, returned: Returned) -> None:
        call = returned.call
        key = (call.tool, call.source, returned.arguments, call.inside and call.inside.tool)
        if returned.message is not None and not call.is_refresh:
            self.by_task.setdefault(call.task, {})[key] = returned
            self._last.setdefault(call.task, []).append(key)
        elif returned.error is None and call.task in self.by_task:
            self.by_task[call.task].pop(key, None)
