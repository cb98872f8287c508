"""Which rows of a transcript are in the model's context.

A transcript is a tree: each row names its parent, and abandoned branches stay in the file. The context is the chain
from the last turn back to the root. Rows of subagents ("sidechains") are kept apart from that chain.

The file is read twice: once to build the tree, and again for the rows that the tree selects. So memory grows with the
number of rows, and not with their size.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from relevo.claude_code.transcript.disk import list_files, open_regular
from relevo.claude_code.transcript.queue import MessageQueue
from relevo.claude_code.transcript.rows import Row, as_text, parse_object

MAX_TRANSCRIPT_BYTES = 2**30
MAX_LINE_BYTES = 16 * 2**20
_TURNS = ("user", "assistant", "system", "attachment")
_NAMED_TRANSCRIPT = re.compile(r"[/\\]([0-9a-f-]{36})\.jsonl")
_MAX_ROWS_TO_SUMMARY = 5


@dataclass(slots=True, eq=False)
class RowLink:
    """A line's place in the tree."""

    offset: int
    is_turn: bool
    parent: "RowLink | str | None"
    """A string is the id of a line that is missing, or yet to come."""
    previous: "RowLink | None"
    """The turn before it in the file."""
    message_id: str
    """Shared by the blocks of one assistant message and by their results."""


def transcripts_in(folder: Path) -> list[Path]:
    return [path for path in list_files(folder, "*.jsonl") if not path.name.startswith("agent-")]


def subagent_files(transcript: Path) -> list[Path]:
    """The files of a session's subagents. CLI 2.1 keeps them in a folder of its name, and 2.0 beside it."""
    beside = list_files(transcript.parent, "agent-*.jsonl")
    own = list_files(transcript.parent / transcript.stem / "subagents", "**/agent-*.jsonl")
    return own + [path for path in beside if first_row(path).text("sessionId") == transcript.stem]


def first_row(path: Path) -> Row:
    """An empty row if the file cannot be read."""
    with suppress(OSError), open_regular(path, MAX_TRANSCRIPT_BYTES) as file:
        return Row(parse_object(file.readline(MAX_LINE_BYTES)) or {})
    return Row({})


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


class TranscriptFile:
    """The tree of one transcript file."""

    def __init__(self, path: Path) -> None:
        """Builds the tree, or raises OSError."""
        self.path = path
        self.name = ""
        self.folders: dict[str, None] = {}
        """Each working directory that it records, in order."""
        self.bad_lines = 0
        self.broken_links = 0
        self.dropped_replies = 0
        """How many of the model's messages are out of the context by accident. `context` counts them."""
        self.main: list[RowLink] = []
        """The main agent's rows in the order of the file, abandoned branches included."""
        self.sidechains: list[tuple[str, list[RowLink]]] = []
        """The subagents that are recorded inline, each with its prompt."""
        self._by_id: dict[str, RowLink] = {}
        self._sidechain_of: dict[str, list[RowLink]] = {}
        self._message_of_call: dict[str, str] = {}
        self._last_turn: RowLink | None = None
        self._has_links = False
        self._first_prompt_under: dict[RowLink, RowLink] = {}
        """For each record that is no turn, such as one of progress, the first prompt that is linked to it."""
        queue = MessageQueue()
        with open_regular(path, MAX_TRANSCRIPT_BYTES) as file:
            status = os.fstat(file.fileno())
            self.size, self.modified_at = status.st_size, status.st_mtime
            for offset, line in lines(file):
                if (fields := parse_object(line)) is not None:
                    queue.on_row(row := Row(fields, offset), self._last_turn.offset if self._last_turn else -1)
                    self._index(row)
                elif line.strip():
                    self.bad_lines += 1
        self._queued = queue.by_turn()

    @property
    def has_main_chain(self) -> bool:
        return self._last_turn is not None

    def context(self, until: str = "") -> list[RowLink]:
        """What a resume would go on from, or what led to the row with the id `until`, oldest first.

        In a subagent's own file, that is all of it.
        """
        if until and until not in self._by_id:
            return []
        if not self.has_main_chain:
            return sorted((node for _, nodes in self.sidechains for node in nodes), key=lambda node: node.offset)
        if not self._has_links:
            return self.main
        chain = self._walk_back(self._by_id.get(until, self._last_turn))
        # Parallel calls and their results are off the chain, but share a message with a row that is on it.
        messages = {node.message_id for node in chain} - {""}
        siblings = [node for node in self.main if node.message_id in messages and node not in chain]
        if not until:
            self.dropped_replies = self._count_dropped(chain, messages)
        # A parent may be written after its child, so the chain keeps its own order within the offsets that it holds.
        places = dict(zip(reversed(chain), sorted(node.offset for node in chain), strict=True))
        return sorted([*chain, *siblings], key=lambda node: places.get(node, node.offset))

    def rows(self, nodes: Iterable[RowLink], seen: set[str] | None = None) -> Iterator[Row]:
        """Each row once, and none whose id is in `seen`, which grows. Queued messages come where they were typed."""
        seen = set() if seen is None else seen
        with open_regular(self.path, MAX_TRANSCRIPT_BYTES) as file:
            for node in nodes:
                if node.is_turn:
                    file.seek(node.offset)
                    row = Row(parse_object(file.readline(MAX_LINE_BYTES)) or {}, node.offset)
                    uuid = row.text("uuid")
                    if not uuid or uuid not in seen:
                        seen.add(uuid)
                        yield row
                        for text in self._queued.get(node.offset, ()):
                            yield Row({"type": "queue-operation", "content": text}, node.offset)

    def _index(self, row: Row) -> None:
        if row.kind == "custom-title":
            self.name = row.text("customTitle")
        if folder := row.cwd or row.text("relocatedCwd"):
            self.folders[folder] = None
        uuid = row.text("uuid")
        parent = row.text("parentUuid") or row.text("logicalParentUuid")
        if not uuid and row.kind not in _TURNS:
            return
        node = RowLink(row.offset, row.kind in _TURNS, self._by_id.get(parent, parent), self._last_turn, "")
        if row.is_sidechain:
            self._index_sidechain(row, node, parent)
            return
        may_be_root = uuid and "parentUuid" in row.fields and not row.is_compaction
        if not parent and not may_be_root:
            node.parent = node.previous
        self._has_links |= bool(parent)
        node.message_id = self._message_id(row)
        self.main.append(node)
        if node.is_turn and not node.message_id and isinstance(node.parent, RowLink) and not node.parent.is_turn:
            self._first_prompt_under.setdefault(node.parent, node)
        if uuid:
            self._by_id[uuid] = node
        if node.is_turn:
            self._last_turn = node

    def _index_sidechain(self, row: Row, node: RowLink, parent: str) -> None:
        names = [name for name in (parent, row.text("agentId")) if name in self._sidechain_of]
        nodes = self._sidechain_of[names[0]] if names else None
        if nodes is None:
            nodes = []
            self.sidechains.append(("\n".join(row.texts), nodes))
        nodes.append(node)
        self._sidechain_of.update(dict.fromkeys(filter(None, [row.text("uuid"), row.text("agentId")]), nodes))

    def _message_id(self, row: Row) -> str:
        if row.kind == "assistant":
            message = as_text(row.message.get("id")) or f"@{row.offset}"
            self._message_of_call.update((as_text(block.get("id")), message) for block in row.blocks("tool_use"))
            return message
        results = row.blocks("tool_result")
        return self._message_of_call.get(as_text(results[0].get("tool_use_id")), "") if results else ""

    def _count_dropped(self, chain: dict[RowLink, None], messages: set[str]) -> int:
        """The messages between a progress record on the chain and the first prompt that is linked to it.

        A later prompt under the same record is the user's own rewind.
        """
        dropped = set()
        for record, prompt in self._first_prompt_under.items():
            node = prompt.previous if record in chain else None
            while node and node.offset > record.offset and node not in chain:
                dropped.add(node.message_id)
                node = node.previous
        return len(dropped - messages - {""})

    def _walk_back(self, last: RowLink | None) -> dict[RowLink, None]:
        """The chain from `last` to the root, as an ordered set."""
        chain: dict[RowLink, None] = {}
        node = earliest = last
        while node and earliest:
            chain[node] = None
            earliest = min(earliest, node, key=lambda each: each.offset)
            if not node.parent:
                break
            node = self._by_id.get(node.parent) if isinstance(node.parent, str) else node.parent
            if node is None or node in chain:
                # A torn line or a cycle must not hide all that was read before it.
                node = earliest.previous
                self.broken_links += node is not None
        return chain


class SessionHistory:
    """A session's rows from its very start, across transcripts.

    A fork of a compacted session holds nothing from before the compaction, though its summary rests on all that was
    read there. The summary names the transcript that does hold it.
    """

    def __init__(self, transcript: TranscriptFile) -> None:
        self.is_whole = True
        """False if it begins with a compaction, and what came before cannot be found."""
        self._parts = [(transcript, transcript.context())]
        while opening := _opening_compaction(*self._parts[-1]):
            origin = self._find_origin(*opening)
            if origin is None:
                self.is_whole = False
                break
            self._parts.append(origin)

    @property
    def is_empty(self) -> bool:
        return not any(node.is_turn for node in self._parts[0][1])

    def rows(self) -> Iterator[Row]:
        seen: set[str] = set()  # A compaction keeps the latest messages, so they are in both transcripts.
        for transcript, nodes in reversed(self._parts):
            yield from transcript.rows(nodes, seen)

    def _find_origin(self, boundary: str, summary: str) -> tuple[TranscriptFile, list[RowLink]] | None:
        named = set(_NAMED_TRANSCRIPT.findall(summary)) - {transcript.path.stem for transcript, _ in self._parts}
        for path in transcripts_in(self._parts[0][0].path.parent):
            if path.stem in named:
                with suppress(OSError):
                    origin = TranscriptFile(path)
                    if nodes := origin.context(until=boundary):
                        return origin, nodes
        return None


def _opening_compaction(transcript: TranscriptFile, nodes: list[RowLink]) -> tuple[str, str] | None:
    """The id and the summary of the compaction that a context begins with, if it begins with one."""
    rows = list(islice(transcript.rows(nodes), _MAX_ROWS_TO_SUMMARY))
    if not rows or not (rows[0].is_compaction or rows[0].fields.get("isCompactSummary")):
        return None
    summary = "".join(text for row in rows if row.fields.get("isCompactSummary") for text in row.texts)
    return rows[0].text("uuid"), summary
