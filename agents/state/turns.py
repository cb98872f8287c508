"""Where a session can be cut, and the last such point at which it held nothing retracted.

A session's log is the records of all that entered it, in order. A rewind keeps the start of that log. It must cut
between turns: a model's words are in the history before the claim that they make, and a provider refuses a tool call
that has lost its result.

| In an attempt, after                       | A turn begins at                |
|--------------------------------------------|---------------------------------|
| a model request                            | each model request              |
| a remembered reply that asks for tools     | the next reply                  |
| neither, as with a script or plain Python  | each call, claim and handover   |

In the last case a claim's turn includes what was last remembered, since the last call: it may say the same. So does the
turn of `Session.observe`, if its caller seems to remember what it reads first.

A session's own edit retracts what it read before, and yet leaves it valid, as it has seen the edit. That holds for the
start of a log only if the edit is in it too.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence

from relevo.agents.state.provenance import unpack
from relevo.agents.state.records import (
    Briefed,
    Call,
    ClaimRecord,
    Ended,
    Entry,
    Flag,
    Record,
    Remembered,
    Returned,
    SessionOpened,
    Spent,
    Started,
)
from relevo.agents.wire.providers.messages import asks_for_tools, is_reply


def entries_in(record: Record) -> Sequence[Entry]:
    """What a session comes to hold by one record of its log."""
    match record:
        case Returned(error=None) if record.call.source is not None:
            return [record.call]
        case ClaimRecord():
            return [record]
        case Briefed():
            return [record.group]
        case SessionOpened(carried=[*calls]):
            return calls
    return ()


def last_valid_point(log: Sequence[Record], retractions: Mapping[Entry, tuple[Flag, ...]]) -> int | None:
    """How many records a rewind keeps. None if those would have no valid observation or claim."""
    starts = [0, *_turn_starts(log)]
    own_calls = {record.call for record in log if isinstance(record, Returned)}
    cut = len(log)

    def is_seen_edit(flag: Flag) -> bool:
        return flag.edit in own_calls and (cut == len(log) or flag.id < log[cut].id)

    # From the end, since each move of the cut may drop an edit that excused an earlier read.
    for place in reversed(range(len(log))):
        retracted = [entry for entry in entries_in(log[place]) if entry in retractions]
        if retracted and place < cut:
            flags = (flag for entry in unpack(retracted) for flag in retractions.get(entry, ()))
            if not all(map(is_seen_edit, flags)):
                cut = starts[bisect_right(starts, place) - 1]
    if cut < len(log) and any(_is_worth_keeping(record, retractions) for record in log[:cut]):
        return cut
    return None


def _is_worth_keeping(record: Record, retractions: Mapping[Entry, tuple[Flag, ...]]) -> bool:
    if isinstance(record, Returned):
        return record.error is None and record.call.kind != "model" and record.call not in retractions
    return any(entry not in retractions for entry in unpack(entries_in(record)))


def _turn_starts(log: Sequence[Record]) -> Iterator[int]:
    """Places in the log, in order."""
    remembers_first = _remembers_before_observing(log)
    has_requests = awaits_reply = has_claimed = False
    in_flight: set[Call] = set()
    call_start = 0
    lead_in = None  # Where the remembered items begin that may belong to the next claim.
    for place, record in enumerate(log):
        match record:
            case Started() | Ended() | SessionOpened():
                yield place + isinstance(record, Ended)
                has_requests, awaits_reply, lead_in = False, False, None
            case Returned():
                in_flight.discard(record.call)
            case Spent(kind="step"):
                yield place
            case Call():
                is_outermost = record.inside not in in_flight and not _is_step(log[place - 1])
                in_flight.add(record)
                if is_outermost and record.kind == "model":
                    yield place
                    has_requests = True
                elif is_outermost and not (has_requests or awaits_reply):
                    call_start = lead_in if lead_in and remembers_first and not has_claimed else place
                    yield call_start
                    lead_in = None
            case Remembered() if in_flight and not (has_requests or awaits_reply):
                lead_in, has_claimed = call_start, False  # No cut falls inside a call.
            case _ if has_requests or in_flight:
                pass
            case Remembered() if is_reply(record.item):
                if not is_reply(getattr(log[place - 1], "item", None)):  # One reply may be several items.
                    yield place
                    awaits_reply, lead_in, has_claimed = False, place, False
                awaits_reply = awaits_reply or asks_for_tools(record.item)
            case _ if awaits_reply:
                pass
            case Remembered():
                if lead_in is None or has_claimed:
                    lead_in, has_claimed = place, False
            case ClaimRecord() | Briefed():
                yield lead_in or place
                has_claimed = True


def _remembers_before_observing(log: Sequence[Record]) -> bool:
    last = next((record for record in reversed(log) if isinstance(record, Call | Remembered)), None)
    return isinstance(last, Call) and last.kind == "observation"


def _is_step(record: Record) -> bool:
    return isinstance(record, Spent) and record.kind == "step"
