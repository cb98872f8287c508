"""Which lines of a transcript are in the model's context.

A transcript is a tree, whose abandoned branches stay in the file. It is read twice: once for the links alone, and
again for the lines that they select. So memory grows with the number of lines, and not with what they hold.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from relevo.claude_code.transcript.disk import open_regular
from relevo.claude_code.transcript.rows import Row, as_text, parse_object

MAX_TRANSCRIPT_BYTES = 2**30
MAX_LINE_BYTES = 16 * 2**20
_TURNS = ("user", "assistant", "system", "attachment")


@dataclass(slots=True, eq=False)
class Link:
    """A line's place in the tree."""

    offset: int
    is_turn: bool
    parent: "Link | str | None"
    """A string is the id of a line that is missing, or yet to come."""
    previous: "Link | None"
    """The turn before it in the file."""
    message: str
    """Shared by the blocks of one assistant message and by their results."""


def lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Each line from here on, with its offset. An overlong one is cut short, and so will not parse."""
    offset = file.tell()
    while offset < MAX_TRANSCRIPT_BYTES and (line := file.readline(MAX_LINE_BYTES)):
        start, rest = offset, line
        offset += len(line)
        while len(rest) == MAX_LINE_BYTES and not rest.endswith(b"\n"):
            line, rest = b"{", file.readline(MAX_LINE_BYTES)
            offset += len(rest)
        yield start, line


class Transcript:
    def __init__(self, path: Path) -> None:
        """Reads the links, or raises OSError."""
        self.path = path
        self.name = ""
        self.folders: dict[str, None] = {}
        """Each working directory that it records, in order."""
        self.bad_lines = 0
        self.broken_links = 0
        self.sidechains: list[tuple[str, list[Link]]] = []
        """The subagents that are recorded inline, each with its prompt."""
        self._main: list[Link] = []
        self._by_id: dict[str, Link] = {}
        self._sidechain_of: dict[str, list[Link]] = {}
        self._message_of_call: dict[str, str] = {}
        self._last_turn: Link | None = None
        self._has_links = False
        with open_regular(path, MAX_TRANSCRIPT_BYTES) as file:
            status = os.fstat(file.fileno())
            self.size, self.modified_at = status.st_size, status.st_mtime
            for offset, line in lines(file):
                if (fields := parse_object(line)) is not None:
                    self._index(Row(fields, offset))
                elif line.strip():
                    self.bad_lines += 1

    @property
    def has_main_line(self) -> bool:
        return self._last_turn is not None

    def context(self, until: str = "") -> list[Link]:
        """What a resume would go on from, or what led to the row with the id `until`, oldest first.

        In a subagent's own file, that is all of it.
        """
        if until and until not in self._by_id:
            return []
        if not self.has_main_line:
            return sorted((link for _, links in self.sidechains for link in links), key=lambda link: link.offset)
        if not self._has_links:
            return self._main
        chain = self._walk_back(self._by_id.get(until, self._last_turn))
        # Parallel calls and their results hang off the chain as twigs.
        messages = {link.message for link in chain} - {""}
        twigs = [link for link in self._main if link.message in messages and link not in chain]
        places = dict(zip(reversed(chain), sorted(link.offset for link in chain), strict=True))
        return sorted([*chain, *twigs], key=lambda link: places.get(link, link.offset))

    def rows(self, links: Iterable[Link], seen: set[str] | None = None) -> Iterator[Row]:
        """Each row once, and none whose id is in `seen`, which grows."""
        seen = set() if seen is None else seen
        with open_regular(self.path, MAX_TRANSCRIPT_BYTES) as file:
            for link in links:
                if link.is_turn:
                    file.seek(link.offset)
                    row = Row(parse_object(file.readline(MAX_LINE_BYTES)) or {}, link.offset)
                    if not (uuid := row.text("uuid")) or uuid not in seen:
                        seen.add(uuid)
                        yield row

    def _index(self, row: Row) -> None:
        if row.kind == "custom-title":
            self.name = row.text("customTitle")
        if folder := row.cwd or row.text("relocatedCwd"):
            self.folders[folder] = None
        uuid, parent = row.text("uuid"), row.text("parentUuid") or row.text("logicalParentUuid")
        if not uuid and row.kind not in _TURNS:
            return
        link = Link(row.offset, row.kind in _TURNS, self._by_id.get(parent, parent), self._last_turn, "")
        if row.is_sidechain:
            self._index_sidechain(row, link, parent)
            return
        if not parent and (not uuid or "parentUuid" not in row.fields or row.text("subtype") == "compact_boundary"):
            link.parent = link.previous
        self._has_links |= bool(parent)
        link.message = self._message(row)
        self._main.append(link)
        if uuid:
            self._by_id[uuid] = link
        if link.is_turn:
            self._last_turn = link

    def _index_sidechain(self, row: Row, link: Link, parent: str) -> None:
        links = self._sidechain_of.get(parent) if parent else None
        if links is None:
            links = []
            self.sidechains.append(("\n".join(row.texts), links))
        links.append(link)
        self._sidechain_of[row.text("uuid")] = links

    def _message(self, row: Row) -> str:
        if row.kind == "assistant":
            message = as_text(row.message.get("id")) or f"@{row.offset}"
            self._message_of_call.update((as_text(block.get("id")), message) for block in row.blocks("tool_use"))
            return message
        results = row.blocks("tool_result")
        return self._message_of_call.get(as_text(results[0].get("tool_use_id")), "") if results else ""

    def _walk_back(self, last: Link | None) -> dict[Link, None]:
        chain: dict[Link, None] = {}
        link = earliest = last
        while link and earliest:
            chain[link] = None
            earliest = min(earliest, link, key=lambda each: each.offset)
            if not link.parent:
                break
            link = self._by_id.get(link.parent) if isinstance(link.parent, str) else link.parent
            if link is None or link in chain:
                # A torn line or a cycle must not hide all that was read before it.
                link = earliest.previous
                self.broken_links += link is not None
        return chain
