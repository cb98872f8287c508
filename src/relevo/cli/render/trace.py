"""Prints a trace, one line for each event."""

from typing import Any

from relevo.cli.render.terminal import Span, coloured, say
from relevo.schemas.duration import format_duration
from relevo.schemas.text import count

_STYLES = {"fault": "red", "flag": "blue", "world": "blue", "warning": "yellow", "run": "bold", "round": "bold"}


def show_event(event: dict[str, Any]) -> None:
    try:
        spans = _describe(event)
    except (LookupError, TypeError, ValueError, AttributeError):  # A line of a user's own, under one of our names.
        spans = _raw_fields(event)
    name = event["event"]
    task: list[Span] = [(str(event["task"]), "bold"), " "] if event.get("task") else []
    prefix = f"{format_duration(event['t']):>7}  {name:<19}"
    say(*task, *spans, prefix=(prefix.rstrip().ljust(27) + " ", _STYLES.get(name.partition(".")[0], "dim")))


def _describe(event: dict[str, Any]) -> list[Span]:
    match event["event"]:
        case "run.start":
            seed = "real clock" if event["seed"] is None else f"seed {event['seed']}"
            return [f"{event['name'] or 'run'}, policy {event['policy']}, {seed}"]
        case "round.start":
            return [f"round {event['round']}"]
        case "lifecycle.decision":
            reasons = "; ".join(f"{r['code']}: {r['detail']}".removesuffix(": ") for r in event["reasons"])
            return [coloured(str(event["action"])), f" ({reasons})" if reasons else ""]
        case "subagent.start":
            return [
                f"attempt {event['attempt']}",
                f", knows {', '.join(event['believes'])}" if event["believes"] else "",
            ]
        case "tool.call":
            return [f"{event['tool']} {event['source'] or ''}".strip(), " (an effect)" if event["effect"] else ""]
        case "tool.result":
            ending: Span = (str(event["error"]), "red") if event["error"] else "ok"
            return [f"{event['tool']} ", ending, f" after {format_duration(event['seconds'])}"]
        case "model.usage":
            name = event["model"] or event["tool"]
            return [f"{name} read {count(event['input_tokens'], 'token')} and wrote {event['output_tokens']:,}"]
        case "effect.repeated":
            return [f"{event['tool']} is not run again"]
        case "fault.injected":
            return [f"{event['kind']} strikes {event['tool']}"]
        case "claim.written":
            return [f"{event['kind']} [{event['key']}] {event['text']}"]
        case "claim.retracted":
            return [f"[{event['key']}] ", (str(event["result"]), "red"), f": {event['reason']}"]
        case "flag.raised":
            return [f"{event['flag']} {event['target']}: {event['why']}".removesuffix(": ")]
        case "fork.settled":
            return [f"{event['winner']} wins"]
        case "subagent.outcome":
            parts = [f"; {name} {', '.join(event[name])}" for name in ("confirmed", "pending") if event[name]]
            if error := event["error"]:
                parts.append(f"; {error['kind']} while {error['attempted']}: {error['message']}")
            return [coloured(str(event["status"])), *parts]
        case "run.end":
            broken = "".join(f"; broke {name}" for name in dict.fromkeys(v["invariant"] for v in event["violations"]))
            calls = count(event["metrics"]["tool_calls"], "tool call")
            return [coloured(str(event["status"])), f", {calls}", (broken, "red")]
    words = next((event[name] for name in ("story", "message", "why", "target") if event.get(name)), None)
    return [str(words)] if words else _raw_fields(event)


def _raw_fields(event: dict[str, Any]) -> list[Span]:
    return [", ".join(f"{key}={value}" for key, value in event.items() if key not in ("event", "t", "task"))]
