"""One trace event as a line for a person."""

from typing import Any

from relevo.cli.render.terminal import Span, coloured, say
from relevo.schemas.duration import format_duration
from relevo.schemas.text import count

_STYLES = {"fault": "red", "flag": "blue", "world": "blue", "warning": "yellow", "run": "bold", "round": "bold"}


def show_event(event: dict[str, Any]) -> None:
    try:
        spans = _describe(event)
    except (LookupError, TypeError, ValueError, AttributeError):  # A line of a user's own, under one of our names.
        spans = _plainly(event)
    name = event["event"]
    task: list[Span] = [(str(event["task"]), "bold"), " "] if event.get("task") else []
    prefix = f"{format_duration(event['t']):>7}  {name:<19}"
    say(*task, *spans, prefix=(prefix.rstrip().ljust(27) + " ", _STYLES.get(name.partition(".")[0], "dim")))


def _describe(e: dict[str, Any]) -> list[Span]:
    match e["event"]:
        case "run.start":
            seed = "real clock" if e["seed"] is None else f"seed {e['seed']}"
            return [f"{e['name'] or 'run'}, policy {e['policy']}, {seed}"]
        case "round.start":
            return [f"round {e['round']}"]
        case "lifecycle.decision":
            reasons = "; ".join(f"{r['code']}: {r['detail']}".removesuffix(": ") for r in e["reasons"])
            return [coloured(str(e["action"])), f" ({reasons})" if reasons else ""]
        case "subagent.start":
            return [f"attempt {e['attempt']}, believing {', '.join(e['believes']) or 'nothing'}"]
        case "tool.call":
            return [f"{e['tool']} {e['source'] or ''}".strip(), " (an effect)" if e["effect"] else ""]
        case "tool.result":
            ending: Span = (str(e["error"]), "red") if e["error"] else "ok"
            return [f"{e['tool']} ", ending, f" after {format_duration(e['seconds'])}"]
        case "effect.repeated":
            return [f"{e['tool']} is not run again"]
        case "fault.injected":
            return [f"{e['kind']} strikes {e['tool']}"]
        case "claim.written":
            return [f"{e['kind']} [{e['key']}] {e['text']}"]
        case "claim.retracted":
            return [f"[{e['key']}] ", (str(e["result"]), "red"), f": {e['reason']}"]
        case "flag.raised":
            return [f"{e['flag']} {e['target']}: {e['why']}".removesuffix(": ")]
        case "fork.settled":
            return [f"{e['winner']} wins"]
        case "subagent.outcome":
            parts = [f"; {name} {', '.join(e[name])}" for name in ("confirmed", "pending") if e[name]]
            if error := e["error"]:
                parts.append(f"; {error['kind']} while {error['attempted']}: {error['message']}")
            return [coloured(str(e["status"])), *parts]
        case "run.end":
            broken = "".join(f"; broke {name}" for name in dict.fromkeys(v["invariant"] for v in e["violations"]))
            return [coloured(str(e["status"])), f", {count(e['metrics']['tool_calls'], 'tool call')}", (broken, "red")]
    words = next((e[name] for name in ("story", "message", "why", "target") if e.get(name)), None)
    return [str(words)] if words else _plainly(e)


def _plainly(event: dict[str, Any]) -> list[Span]:
    return [", ".join(f"{key}={value}" for key, value in event.items() if key not in ("event", "t", "task"))]
