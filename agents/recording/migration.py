"""Reading a recording of format 1, as lines of today's format.

It has no HTTP, so its models are replayed as models that use none. The parts of their requests are numbered as they
first appear. A line has only the parts that it `adds`, and the numbers of all that it `holds`, as in "0-4,7".
"""

from typing import Any

from pydantic import Field

from relevo.agents.recording.lines import Line
from relevo.schemas.errors import InputError
from relevo.schemas.secrets import scrub_text


class _Request(Line):
    adds: list[str] = Field([])
    holds: str = Field(pattern=r"^(\d{1,9}(-\d{1,9})?(,\d{1,9}(-\d{1,9})?)*)?$")
    prompt: str | None = None


class Format1:
    """Reads the lines under one header."""

    def __init__(self) -> None:
        self._parts: list[str] = []

    def line(self, data: Any, place: str) -> dict[str, Any]:
        line = {"line": "version" if "version" in data else "call", **data}
        if "request" in line:
            request = _Request.model_validate(line.pop("request"))
            self._parts += map(scrub_text, request.adds)
            line["parts"] = []
            for each in filter(None, request.holds.split(",")):
                first, _, last = each.partition("-")
                if int(last or first) >= len(self._parts):
                    raise InputError(f"{place}: the recording is damaged (an earlier request is missing); record again")
                line["parts"] += self._parts[int(first) : int(last or first) + 1]
        return line
