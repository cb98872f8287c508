"""A session's rows from its very start.

A fork of a compacted session holds nothing from before the compaction, though its summary rests on all that was read
there. The summary names the transcript that does.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from relevo.claude_code.transcript.locate import transcripts_in
from relevo.claude_code.transcript.reader import Link, Transcript
from relevo.claude_code.transcript.rows import Row

_NAMED_TRANSCRIPT = re.compile(r"[/\\]([0-9a-f-]{36})\.jsonl")
_MAX_ROWS_TO_SUMMARY = 5


class Lineage:
    def __init__(self, transcript: Transcript) -> None:
        self.is_whole = True
        """False if it begins with a compaction, and what came before cannot be found."""
        self._parts = [(transcript, transcript.context())]
        while opening := _opening_compaction(*self._parts[-1]):
            if not (origin := self._origin(*opening)):
                self.is_whole = False
                break
            self._parts.append(origin)

    @property
    def is_empty(self) -> bool:
        return not any(link.is_turn for link in self._parts[0][1])

    def rows(self) -> Iterator[Row]:
        seen: set[str] = set()  # A compaction keeps the latest messages, so they are in both transcripts.
        for transcript, links in reversed(self._parts):
            yield from transcript.rows(links, seen)

    def _origin(self, boundary: str, summary: str) -> tuple[Transcript, list[Link]] | None:
        named = set(_NAMED_TRANSCRIPT.findall(summary)) - {transcript.path.stem for transcript, _ in self._parts}
        for path in transcripts_in(self._parts[0][0].path.parent):
            with suppress(OSError):
                if path.stem in named and (links := (origin := Transcript(path)).context(until=boundary)):
                    return origin, links
        return None


def _opening_compaction(transcript: Transcript, links: list[Link]) -> tuple[str, str] | None:
    """The id and the summary of the compaction that a context begins with, if it begins with one."""
    rows = list(islice(transcript.rows(links), _MAX_ROWS_TO_SUMMARY))
    if not rows or rows[0].text("subtype") != "compact_boundary":
        return None
    return rows[0].text("uuid"), "".join(
        text for row in rows if row.fields.get("isCompactSummary") for text in row.texts
    )
