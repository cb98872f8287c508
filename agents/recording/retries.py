"""What a retry adds to a conversation, and taking that out again to find the recorded request that it stands for."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from relevo.agents.recording.steps import said_in
from relevo.agents.recording.words import is_small_edit
from relevo.agents.session import is_summary_line
from relevo.agents.wire import Chunk, Conversation, Reply, Response, Turn

CUT_OFF = "This call was cut off before it returned. It may or may not have run."
"""For an adapter to put in place of a result, where its provider has no way to mark an error."""
GO_ON = "Go on with the work that you were given above."
"""For an adapter to send in place of a prompt that the conversation has."""
AGAIN = "_again"
"""Follows an id that a replayed model gives for a second time, with a number."""

_ADAPTERS_LINES = re.compile(
    rf"{GO_ON}|You are not done until you have recorded|.* with relevo_[a-z]+\b"
    r"|(Where|More on where|The earlier lines on where) the work stands"
    r"|You do not know the following\.|You have not seen the new contents,"
)
_GOAL = re.compile("^(Goal|Constraint): ", re.MULTILINE)
_AGAIN = re.compile(rf"{AGAIN}\d+$")
_ITEM_ID = re.compile(rb'"((?:fc|msg|rs)_\w+)"')


def first_id(id: str) -> str:
    return _AGAIN.sub("", id)


def with_new_ids(response: Response, reply: Reply, number: int) -> Response:
    """Frameworks merge or drop messages and tool calls whose id they have seen before."""
    ids = {id.encode() for id in (reply.id, *(call.id for call in reply.calls if call.id != call.name)) if id}
    body = response.body
    for id in ids | set(_ITEM_ID.findall(body)):
        body = body.replace(b'"%s"' % id, b'"%s%s%d"' % (id, AGAIN.encode(), number))
    return replace(response, chunks=(Chunk(sum(chunk.wait for chunk in response.chunks), body),))


def has_goal(text: str) -> bool:
    return bool(_GOAL.search(text))


def without_notes(conversation: Conversation, *, keeps_goal: bool = True) -> Conversation:
    """Leaves out the summary, and what adapters say around it. The goal and constraints stay, as they never differ."""

    def is_note(line: str) -> bool:
        if keeps_goal and _GOAL.match(line):
            return False
        return not line or is_summary_line(line) or bool(_ADAPTERS_LINES.match(line))

    def cleaned(text: str) -> str:
        return "" if text.startswith(GO_ON) else "\n".join(line for line in text.split("\n") if not is_note(line))

    turns = []
    for turn in conversation.turns:
        if turn.role not in ("user", "system"):
            turns.append(turn._replace(calls=tuple(call._replace(id=first_id(call.id)) for call in turn.calls)))
        elif text := cleaned(turn.text):
            turns.append(Turn(turn.role, text))
    previous = conversation.previous and first_id(conversation.previous)
    return conversation._replace(system=cleaned(conversation.system), turns=tuple(turns), previous=previous)


def without_failed_turns(
    conversation: Conversation, in_doubt: Container[str], cut: Container[str], results: Mapping[str, set[str]]
) -> Conversation:
    """Leaves out each reply that was `cut` short, or whose tool call failed. So the model gives that reply again.

    A tool call has failed if its id is `in_doubt`, and its result is none of its recorded `results`. The calls
    that Relevo itself has put into the conversation go too.
    """

    def has_failed(result: Turn) -> bool:
        if result.answers not in in_doubt:
            return False
        recorded = results.get(first_id(result.answers or ""), ())
        return not any((text and text in result.text) or is_small_edit(text, result.text) for text in recorded)

    kept = (turns for turns in _grouped(conversation.turns) if not any(map(has_failed, turns)))
    kept = (turns for turns in kept if not any(call.id.startswith("relevo_") for call in turns[0].calls))
    whole = (turns for turns in kept if turns[0].role != "assistant" or said_in(turns[0]).strip() not in cut)
    return conversation._replace(turns=tuple(turn for turns in whole for turn in turns))


def _grouped(turns: Sequence[Turn]) -> Iterator[Sequence[Turn]]:
    """Each turn, with the tool results that follow it."""
    starts = [at for at, turn in enumerate(turns) if turn.role != "tool" or at == 0]
    return (turns[start:end] for start, end in zip(starts, [*starts[1:], len(turns)], strict=False))
