"""Reading a recording of format 1, as lines of today's format.

It has no HTTP, so its models are replayed as models that use none. The parts of their requests are numbered as they
first appear. A line has only the parts that it `adds`, and the numbers of all that it `holds`, as in "0-4,7".
"""

from typing import Any

from pydantic import Field

from relevo.agents.recording.lines import Line
from relevo.schemas.secrets import scrub_text

_OPENAI_REPLY = "relevo.adapters._openai_agents.requests:Reply"
"""It wrapped the SDK's response, its stop reason, and a stream's events."""
_STOPS = {
    "length": "incomplete",
    "max_output_tokens": "incomplete",
    "content_filter": "denied",
    "cut short": "malformed",
}
_RENAMED = {"relevo.adapters._openai_agents.tools:Result": "relevo.adapters._openai_agents.tools:_ToolResult"}


class _NumberedParts(Line):
    adds: list[str] = Field([])
    holds: str = Field(pattern=r"^(\d{1,9}(-\d{1,9})?(,\d{1,9}(-\d{1,9})?)*)?$")
    prompt: str | None = None


class Format1:
    """Reads the lines under one header."""

    def __init__(self) -> None:
        self._parts: list[str] = []

    def line(self, data: Any) -> dict[str, Any]:
        line = {"line": "version" if "version" in data else "call", **data}
        if "request" in line:
            line["parts"] = self._parts_of(_NumberedParts.model_validate(line.pop("request")))
        match line.get("result"):
            case {"class": kind, "is": {"response": response, "stop": stop, "events": events}} if kind == _OPENAI_REPLY:
                line["result"] = events or response
                has_calls = any(item["is"]["type"] == "function_call" for item in response["is"]["output"])
                if stop in _STOPS and not (has_calls and _STOPS[stop] == "incomplete"):
                    line["error"] = {"kind": _STOPS[stop], "message": f"the model's reply is unfinished ({stop})"}
            case {"$": "object", "class": str(kind)} if kind in _RENAMED:
                line["result"]["class"] = _RENAMED[kind]
        return line

    def _parts_of(self, request: _NumberedParts) -> list[str]:
        self._parts += map(scrub_text, request.adds)
        held = []
        for each in filter(None, request.holds.split(",")):
            first, _, last = each.partition("-")
            if int(last or first) >= len(self._parts):
                raise ValueError("an earlier request is missing")
            held += self._parts[int(first) : int(last or first) + 1]
        return held
