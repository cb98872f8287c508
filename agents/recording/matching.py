"""Choosing the recorded call that answers a call of a replay.

Calls with the same task, tool and arguments are answered in order, and then the last answer is repeated. The same goes
for a model request that is just as recorded. Any other request gets the reply that followed the furthest point of the
recorded conversation that it contains. So a resumed model asks again for what went unanswered, and a fresh one starts
over. Among conversations that have got equally far, the one with the most similar prompts is chosen.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from relevo.agents.recording.conversation import SAID, TEXT, Conversation
from relevo.agents.recording.format import Recording
from relevo.agents.recording.identity import ANY_VARIANT, digest


class NoMatchError(Exception):
    """Its text says why."""


class Matcher:
    """Finds calls by their place in the recording, and remembers which it has given out."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._parts = list(recording.parts)
        self._text = recording.bits(part for part in self._parts if part.startswith(TEXT))
        self._said = recording.bits(part for part in self._parts if part.startswith(SAID))
        self._alike: defaultdict[Hashable, list[int]] = defaultdict(list)
        self._requests: defaultdict[tuple[str, str | None], list[int]] = defaultdict(list)
        self._given: set[int] = set()
        for place, call in enumerate(recording.calls):
            if call.request:
                self._alike[call.task, call.inside, recording.holds[place]].append(place)
                self._requests[call.task, call.inside].append(place)
            else:
                self._alike[call.task, call.tool, digest(call.source, call.arguments)].append(place)

    def tool_call(self, task: str, tool: str, arguments_digest: str, variant: str | None) -> int:
        places = self._alike.get((task, tool, arguments_digest))
        if not places:
            raise NoMatchError("it has no such call")
        return self._next(places, variant)

    def same_request(self, task: str, inside: str | None, request: Conversation, variant: str | None) -> int | None:
        bits = self._recording.bits(request.parts)
        places = self._alike.get((task, inside, bits)) if bits.bit_count() == len(request.parts) else None
        if not places:
            return None
        if self._given.issuperset(places) and not self._has_a_reply(places[-1]):
            return None  # The recorded run may have got its reply with a request that was a little different.
        return self._next(places, variant)

    def nearest_request(self, task: str, inside: str | None, request: Conversation) -> int:
        recording, places = self._recording, self._requests.get((task, inside))
        if not places:
            raise NoMatchError("it has no request of that agent")
        last = request.last_result
        if last and f"result: {last}" not in recording.parts and f"error: {last}" not in recording.parts:
            raise NoMatchError("the recorded conversation ends before this request")
        bits = recording.bits(request.parts)
        # A task may begin with another's conversation, which a fresh summary would have dropped.
        optional = self._text | recording.holds[places[0]]
        reached = [place for place in places if not recording.holds[place] & ~optional & ~bits]

        def progress(place: int) -> tuple[bool, int]:
            recorded = recording.calls[place].request
            assert recorded
            return recorded.prompt == request.prompt, (recording.holds[place] & ~optional).bit_count()

        furthest = max(map(progress, reached))
        best = [place for place in reached if progress(place) == furthest]
        if not any(map(self._has_a_reply, best)):
            # A stream that broke may have left some text in the recorded conversation, which a replay lacks.
            optional |= self._said
            best += [place for place in places if place > best[-1] and not recording.holds[place] & ~optional & ~bits][
                :1
            ]
        return self._most_similar(best, request)

    def lacks_text_of(self, place: int, request: Conversation) -> bool:
        return bool(self._recording.holds[place] & self._text & ~self._recording.bits(request.parts))

    def _most_similar(self, places: list[int], request: Conversation) -> int:
        holds = self._recording.holds
        places = list(filter(self._has_a_reply, places)) or places
        lines = {part for part in request.parts if part.startswith(TEXT)}
        scores = {place: _similarity(self._text_of(place), lines) for place in places}
        top = max(scores.values())
        best = [place for place in places if scores[place] == top]
        if len({holds[place] for place in best}) > 1:
            raise NoMatchError("it has no such request, and several are as close")
        if top == (0, 0) and not holds[best[0]] & ~self._text:
            raise NoMatchError("it has no request like this one")
        return self._next(best, self._recording.calls[best[0]].variant)

    def _text_of(self, place: int) -> set[str]:
        digits = reversed(bin(self._recording.holds[place] & self._text))
        return {self._parts[number] for number, digit in enumerate(digits) if digit == "1"}

    def _has_a_reply(self, place: int) -> bool:
        call = self._recording.calls[place]
        return not (call.error or call.cancelled)

    def _next(self, places: Sequence[int], variant: str | None) -> int:
        calls = self._recording.calls
        if variant != ANY_VARIANT and len({_strict(calls[place].variant) for place in places}) > 1:
            places = [place for place in places if _strict(calls[place].variant) in (_strict(variant), "")]
            if not places:
                raise NoMatchError("its calls with those arguments had other values in their closure or object")
        if variant and ":" in variant:
            places = [place for place in places if calls[place].variant == variant] or places
        chosen = next((place for place in places if place not in self._given), places[-1])
        self._given.add(chosen)
        return chosen


def _strict(variant: str | None) -> str:
    """The part that must match. See `variant_of`."""
    return (variant or "").partition(":")[0]


def _similarity(recorded: set[str], asked: set[str]) -> tuple[float, float]:
    """The share of whole lines in common, and then of words."""
    return _overlap(recorded, asked), _overlap(_words(recorded), _words(asked))


def _words(lines: set[str]) -> set[str]:
    return {word for line in lines for word in re.findall(r"\w+", line.removeprefix(TEXT))}


def _overlap(first: set[str], second: set[str]) -> float:
    return len(first & second) / len(first | second) if first or second else 1.0
