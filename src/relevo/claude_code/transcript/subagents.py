"""Finding what each subagent left in its own transcript.

No id from a transcript becomes part of a path: folders are listed, and the ids are compared with what is there.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from relevo.claude_code.transcript.conversation import Conversation
from relevo.claude_code.transcript.disk import listing, open_regular, read_regular
from relevo.claude_code.transcript.launches import Ending, Launch, Launches
from relevo.claude_code.transcript.reader import MAX_LINE_BYTES, MAX_TRANSCRIPT_BYTES, Link, Transcript
from relevo.claude_code.transcript.rows import Row, as_text, parse_object

_MAX_META_BYTES = 2**20


class Subagent(NamedTuple):
    launch: Launch
    ending: Ending
    conversation: Conversation | None
    """None if its transcript is gone."""


def subagents(transcript: Transcript, launches: Launches) -> Iterator[Subagent]:
    finder = _Finder(transcript, launches)
    for launch in launches.all():
        inline = finder.take_inline(launch)
        path = None if inline else finder.take_file(launch)
        if path:
            launch.agent_id = launch.agent_id or _agent_id(path)
        yield Subagent(launch, launches.ending(launch), _replay(transcript, inline, path))


def _replay(transcript: Transcript, inline: list[Link], path: Path | None) -> Conversation | None:
    with suppress(OSError):
        if inline:
            return Conversation(transcript.rows(inline), keeps_asides=True)
        if path:
            own = Transcript(path)
            return Conversation(own.rows(own.context()), keeps_asides=True)
    return None


def _agent_id(path: Path) -> str:
    return path.stem.removeprefix("agent-")


class _Finder:
    """CLI 1.0 keeps subagents inline, 2.0 beside the transcript, and 2.1 in a folder named after it."""

    def __init__(self, transcript: Transcript, launches: Launches) -> None:
        store, self._session = transcript.path.parent, transcript.path.stem
        self._own = _Shelf(store / self._session / "subagents", "agent-*.jsonl")
        self._beside = _Shelf(store, "agent-*.jsonl")
        self._elsewhere = _Shelf(store, "*/subagents/agent-*.jsonl")  # A fork leaves them with its parent.
        self._taken = {launch.agent_id for launch in launches.all()}
        self._inline: dict[str, list[list[Link]]] = {}
        for prompt, links in transcript.sidechains:
            self._inline.setdefault(prompt, []).append(links)

    def take_inline(self, launch: Launch) -> list[Link]:
        candidates = self._inline.get(launch.prompt, [])
        place = next((place for place, links in enumerate(candidates) if links[0].offset > launch.offset), None)
        return [] if place is None else candidates.pop(place)

    def take_file(self, launch: Launch) -> Path | None:
        if path := next(filter(None, self._candidates(launch)), None):
            self._taken.add(_agent_id(path))
        return path

    def _candidates(self, launch: Launch) -> Iterator[Path | None]:
        for shelf in (self._own, self._beside, self._elsewhere):
            yield shelf.by_agent.get(launch.agent_id) or shelf.by_call.get(launch.call_id)
        # Without a meta file, a call that never returned leaves only its prompt to go by.
        for shelf in (self._own, self._beside):
            for path, row in shelf.openings:
                is_ours = shelf is self._own or row.text("sessionId") == self._session
                if is_ours and _agent_id(path) not in self._taken and "\n".join(row.texts) == launch.prompt:
                    yield path


class _Shelf:
    """Some subagents' transcripts, looked at no sooner than they are needed."""

    def __init__(self, folder: Path, pattern: str) -> None:
        self._folder = folder
        self._pattern = pattern

    @cached_property
    def by_agent(self) -> dict[str, Path]:
        return {_agent_id(path): path for path in listing(self._folder, self._pattern) if _agent_id(path)}

    @cached_property
    def by_call(self) -> dict[str, Path]:
        found = {}
        for path in self.by_agent.values():
            with suppress(OSError):
                meta = parse_object(read_regular(path.with_suffix(".meta.json"), _MAX_META_BYTES)) or {}
                if call_id := as_text(meta.get("toolUseId")):
                    found[call_id] = path
        return found

    @cached_property
    def openings(self) -> list[tuple[Path, Row]]:
        """The first row of each that no meta file ties to a call."""
        found = []
        for path in sorted(set(self.by_agent.values()).difference(self.by_call.values())):
            with suppress(OSError), open_regular(path, MAX_TRANSCRIPT_BYTES) as file:
                found.append((path, Row(parse_object(file.readline(MAX_LINE_BYTES)) or {})))
        return found
