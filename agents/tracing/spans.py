"""A trace as a tree of spans, named by OpenTelemetry's conventions for generative AI. It needs no SDK."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from relevo.agents.state import MODEL
from relevo.agents.tracing.reader import Event
from relevo.schemas.secrets import scrub
from relevo.schemas.text import encodable

Value = str | bool | int | float | list[str]
Attributes = dict[str, Value]

_MAX_INT = 2**63
_USAGE_ATTRIBUTES = {
    "relevo.input_tokens": "gen_ai.usage.input_tokens",
    "relevo.output_tokens": "gen_ai.usage.output_tokens",
    "relevo.model": "gen_ai.response.model",
    "relevo.provider": "gen_ai.provider.name",
}


class Mark(NamedTuple):
    """A span event."""

    name: str
    t: float
    attributes: Attributes


@dataclass(slots=True, eq=False)
class Span:
    """A run, an attempt or a call. `marks` are its span events."""

    name: str
    parent: "Span | None"
    start: float
    attributes: Attributes
    end: float = 0.0
    error: str | None = None
    marks: list[Mark] = field(default_factory=list)
    is_client: bool = False
    """It is a request to another service."""

    def fail(self, kind: object, message: object) -> None:
        self.attributes["error.type"] = encodable(kind)
        self.error = encodable(message)


def spans_of(events: Iterable[Event]) -> list[Span]:
    """Parents come before their children. What the trace never ends, as when its process was killed, is an error."""
    tree = _Tree()
    for event in events:
        tree.add(scrub(event))  # An earlier release did not scrub its traces.
    tree.close()
    return tree.spans


class _Tree:
    """Builds spans from events, one event at a time."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._open: dict[tuple[str, ...], Span] = {}
        """The run under (), an attempt under (task,), and a call under (task, number)."""
        self._calls: dict[tuple[str, str], Span] = {}
        """Ended calls too, as a request's usage comes after its result."""
        self._decisions: dict[str, Mark] = {}
        """A decision comes just before the attempt that it is for."""
        self._now = 0.0

    def add(self, event: Event) -> None:
        name, task = event["event"], str(event.get("task", ""))
        call = (task, str(event.get("call")))
        if name == "run.start":
            self.close()
        self._now = max(self._now, event["t"]) if self._open else event["t"]
        if not self._open:
            about = event if name == "run.start" else {}
            self._begin((), None, "invoke_workflow", {"gen_ai.workflow.name": about.get("name") or "run"}, about)
        match name:
            case "run.start":
                pass
            case "lifecycle.decision":
                self._decisions[task] = self._mark(event)
            case "subagent.start":
                self._begin_attempt(task, event)
            case "tool.call":
                self._begin_call(call, event)
            case "model.usage" if call in self._calls:
                _add_usage(self._calls[call], event)
            case "tool.result" if call in self._open:
                span = self._end(call, {})
                if error := event.get("error"):
                    span.fail(error, error)
            case "subagent.outcome" if (task,) in self._open:
                span = self._end((task,), event)
                if isinstance(error := event.get("error"), dict):
                    span.fail(error.get("kind"), error.get("message"))
            case "run.end":
                self._end_run(event)
            case _:
                (self._open.get(call) or self._nearest(task)).marks.append(self._mark(event))

    def close(self) -> None:
        for key in list(self._open):
            self._cut_off(key)

    def _begin_attempt(self, task: str, event: Event) -> None:
        parent = self._nearest(task.rpartition("/")[0])
        span = self._begin((task,), parent, "invoke_agent", {"gen_ai.agent.name": task}, event)
        span.attributes["gen_ai.conversation.id"] = encodable(event.get("session", task))
        if decision := self._decisions.pop(task, None):
            span.marks.append(decision._replace(t=span.start))

    def _begin_call(self, key: tuple[str, str], event: Event) -> None:
        task, number = key
        parent = self._calls.get((task, str(event.get("inside")))) if "inside" in event else None
        parent = parent or self._nearest(task)
        if event.get("tool") == MODEL:
            span = self._begin(key, parent, "chat", {}, event)
            span.is_client = True
        else:
            span = self._begin(key, parent, "execute_tool", {"gen_ai.tool.name": event.get("tool")}, event)
            span.attributes["gen_ai.tool.call.id"] = encodable(f"{task}#{event.get('attempt')}.{number}")
            span.attributes["gen_ai.tool.type"] = "function"
        self._calls[key] = span

    def _end_run(self, event: Event) -> None:
        run = self._end((), event)
        self.close()
        if event.get("violations"):
            run.fail("invariant", "an invariant did not hold")
        elif event.get("status") != "complete":
            run.fail(event.get("status"), f"the run ended {event.get('status')}")

    def _begin(
        self, key: tuple[str, ...], parent: Span | None, operation: str, naming: dict[str, object], event: Event
    ) -> Span:
        if key in self._open:
            self._cut_off(key)
        names = {attribute: encodable(name) for attribute, name in naming.items()}
        attributes: Attributes = {"gen_ai.operation.name": operation, **names, **_attributes(event)}
        span = self._open[key] = Span(" ".join([operation, *names.values()]), parent, self._now, attributes)
        self.spans.append(span)
        return span

    def _end(self, key: tuple[str, ...], event: Event) -> Span:
        span = self._open.pop(key)
        span.end = self._now
        span.attributes |= _attributes(event)
        return span

    def _cut_off(self, key: tuple[str, ...]) -> None:
        self._end(key, {}).fail("unfinished", "the trace does not say how it ended")

    def _nearest(self, task: str) -> Span:
        """The task's attempt if one is under way, and otherwise the run."""
        return self._open.get((task,)) or self._open[()]

    def _mark(self, event: Event) -> Mark:
        return Mark(encodable(event["event"]), self._now, _attributes(event))


def _add_usage(span: Span, event: Event) -> None:
    found = _attributes(event)
    span.attributes |= {theirs: found[ours] for ours, theirs in _USAGE_ATTRIBUTES.items() if ours in found}
    if span.is_client and "relevo.model" in found:
        span.name = f"chat {found['relevo.model']}"


def _attributes(event: Event) -> Attributes:
    fields = {key: value for key, value in event.items() if key not in ("event", "t")}
    return dict(_flattened(fields, "relevo", depth=2))


def _flattened(fields: Mapping[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Value]]:
    for key, value in fields.items():
        name = f"{prefix}.{encodable(key)}"
        if isinstance(value, dict) and depth:
            yield from _flattened(value, name, depth - 1)
        elif isinstance(value, list):
            yield name, [_as_text(item) for item in value]
        elif isinstance(value, int | float) and abs(value) < _MAX_INT:
            yield name, value
        elif value is not None:
            yield name, _as_text(value)


def _as_text(value: object) -> str:
    match value:
        case str():
            return encodable(value)
        case {"code": name, "detail": detail} | {"invariant": name, "detail": detail}:
            return encodable(f"{name}: {detail}" if detail else name)
    return json.dumps(value)
