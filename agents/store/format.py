"""The store's format: what a record is called in a store, and how each of its fields is written.

The names here are the format. None is worked out from a class, so a rename in the code fails loudly instead of changing
what is stored. A record names another by its place in the journal.

Formats 2 and 3 only add fields, which `ADDED` lists. Each is left out while it has its default, so an older row is also
a row of today's format.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from pydantic import BaseModel

from relevo.agents import values
from relevo.agents.state import Note, Record, records
from relevo.agents.state.notes import note_of
from relevo.agents.store.outcome_changes import LastOutcomes, dump_outcome, load_outcome
from relevo.agents.wire.providers.conversation import Usage
from relevo.schemas.decision import Decision, Signals
from relevo.schemas.world import Model

VERSION = 3


class _Codec(NamedTuple):
    """How a field that is not plain JSON is written and read."""

    dump: Callable[[Any, set[str]], Any]
    """Takes a field's value, and the set in which to name the types that it could not keep."""
    load: Callable[[Any, Sequence[Record]], Any]
    """Takes JSON data, and the records before this one."""


def _model(kind: type[BaseModel]) -> _Codec:
    return _Codec(lambda model, _: model.model_dump(), lambda data, _: kind.model_validate(data))


_REF = _Codec(lambda record, _: record and record.id, lambda id, earlier: None if id is None else earlier[id])
_REFS = _Codec(lambda entries, _: [entry.id for entry in entries], lambda ids, earlier: [earlier[id] for id in ids])
_VALUE = _Codec(values.dump, lambda data, _: values.load(data))
_WHOLE_VALUE = _Codec(lambda value, lost: _dump_whole(value, lost), lambda data, _: _load_whole(data))
_OUTCOME = _Codec(lambda outcome, _: dump_outcome(outcome), load_outcome)
_USAGE = _Codec(lambda usage, _: usage._asdict(), lambda data, _: Usage(**data))
_PRICES = _Codec(
    lambda model, _: model.model_dump(include={"cache", "prefix", "output", "sessions"}, exclude_unset=True),
    lambda data, _: Model.model_validate(data),
)
_NO_SIGNALS = Signals()
_SIGNALS = _Codec(lambda signals, _: _dump_signals(signals), lambda data, _: Signals(**data))


def _dump_whole(value: object, lost: set[str]) -> Any:
    """For a value that the user's code gets back. It is kept whole, or marked as lost."""
    missing: set[str] = set()
    data = values.dump(value, missing)
    lost |= missing
    return {"$": "lost", "is": ", ".join(sorted(missing))} if missing else data


def _load_whole(data: Any) -> object:
    is_lost = isinstance(data, dict) and data.get("$") == "lost"
    return values.Lost(data["is"]) if is_lost else values.load(data)


def _dump_signals(signals: Signals) -> dict[str, Any]:
    data = asdict(signals)
    for name in list(data)[list(data).index("prefix_tokens") :]:  # Format 1 had none of these.
        if data[name] == getattr(_NO_SIGNALS, name):
            del data[name]
    return data


def _fields(plain: str = "", **coded: _Codec) -> dict[str, _Codec | None]:
    return {**dict.fromkeys(plain.split()), **coded}


KINDS: dict[str, tuple[type[Record], dict[str, _Codec | None]]] = {
    "run": (records.RunBegan, _fields("name goal policy seed")),
    "constraint": (records.Constraint, _fields("text")),
    "prices": (records.Priced, _fields(model=_PRICES)),
    "round": (records.RoundBegan, _fields("number")),
    "task": (records.Declared, _fields("task session expects after branch")),
    "decision": (records.Decided, _fields(decision=_model(Decision), signals=_SIGNALS)),
    "session": (records.SessionOpened, _fields("name", parent=_REF)),
    "group": (records.Group, _fields(because=_REFS)),
    "briefing": (records.Briefed, _fields(session=_REF, group=_REF)),
    "start": (records.Started, _fields("task attempt action", session=_REF)),
    "call": (
        records.Call,
        _fields("task attempt number tool source version effect replayed", session=_REF, premises=_REFS),
    ),
    "return": (records.Returned, _fields("error version", call=_REF, result=_WHOLE_VALUE)),
    "amendment": (records.Amended, _fields("arguments error message", call=_REF)),
    "claim": (records.ClaimRecord, _fields("task attempt branch_path key kind text", session=_REF, because=_REFS)),
    "flag": (records.Flag, _fields("kind target why branch_path by exempt_task")),
    "tokens": (records.Spent, _fields("tokens", session=_REF)),
    "memory": (records.Remembered, _fields(session=_REF, item=_WHOLE_VALUE)),
    "shown": (records.Shown, _fields("excerpt", call=_REF)),
    "score": (records.Scored, _fields("task score")),
    "settlement": (records.Settled, _fields("task branch_path winner losers")),
    "end": (records.Ended, _fields("interrupted", outcome=_OUTCOME)),
    "reopening": (records.Reopened, _fields("task why")),
    "resolution": (records.Resolved, _fields("effect happened", result=_VALUE)),
    "note": (Note, _fields("event", fields=_VALUE)),
}
ADDED: dict[str, dict[str, _Codec | None]] = {
    "call": _fields("identity captured doubt resembles rerun function is_refresh agent", inside=_REF),
    "constraint": _fields("withdrawn by"),
    "end": _fields("history_refused awaits_answer"),
    "task": _fields("prompt"),
    "session": _fields(carried=_REFS, before=_REF),
    "tokens": _fields("apart used output kind", usage=_USAGE, request=_REF),
    "return": _fields("never_ran altered may_have_run arguments excerpt message"),
    "claim": _fields("by_default replaces by_model"),
    "flag": _fields("version sessions", edit=_REF),
}
"""By kind, the fields that format 1 did not have. The default of each is None or False."""
_STORED_AS = {"branch_path": "line", "exempt_task": "spares"}
"""The fields whose name in a store is not their name in the code."""
_NAMES = {kind: name for name, (kind, _) in KINDS.items()}
_to_json = json.JSONEncoder(separators=(",", ":")).encode


def encode(record: Record, lost: set[str], outcomes: LastOutcomes | None = None) -> tuple[str, str]:
    """A record's kind and its JSON. The types of the values that could not be kept are added to `lost`."""
    name = "note" if isinstance(record, Note) else _NAMES[type(record)]
    data = {}
    for field, codec in KINDS[name][1].items():
        value = getattr(record, field)
        data[_STORED_AS.get(field, field)] = codec.dump(value, lost) if codec else value
    for field, codec in ADDED.get(name, {}).items():
        value = getattr(record, field)
        if value is not None and value is not False:
            data[field] = codec.dump(value, lost) if codec else value
    if outcomes and isinstance(record, records.Ended):
        data["outcome"] = outcomes.shorten(record.id, data["outcome"])
    return name, _to_json(data)


def decode(name: str, text: str, earlier: Sequence[Record]) -> Record:
    kind, fields = KINDS[name]
    data = json.loads(text)
    arguments = {}
    for field, codec in fields.items():
        value = data[_STORED_AS.get(field, field)]
        arguments[field] = codec.load(value, earlier) if codec else value
    for field, codec in ADDED.get(name, {}).items():
        if field in data:
            arguments[field] = codec.load(data[field], earlier) if codec else data[field]
    return note_of(**arguments) if kind is Note else kind(**arguments)
