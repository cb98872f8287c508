"""Format 1, which every later release must open, and what becomes of a user's values in it."""

import dataclasses
import enum
import json
import math
import shutil
import threading
from collections import OrderedDict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import keys, task
from pydantic import BaseModel, Field, SecretStr

import relevo
from relevo.agents import values
from relevo.agents.state import Note, records
from relevo.agents.store import StoreReader
from relevo.agents.store.database import Database
from relevo.agents.store.format import ADDED, KINDS, encode

HERE = Path(__file__).parent


@pytest.fixture
def format_1():
    """Written by release 0.1, which was killed in an effect with a flag still waiting. It is never to be made again."""
    shutil.copyfile(HERE / "format-1.db", "run.db")


def test_the_format_has_a_name_for_every_fact_of_every_record():
    kinds = {kind for kind in vars(records).values() if isinstance(kind, type) and issubclass(kind, records.Record)}
    facts = {kind: {field.name for field in dataclasses.fields(kind) if field.init} for kind in kinds}
    stored = {kind: {*fields, *ADDED.get(name, ())} for name, (kind, fields) in KINDS.items()}
    assert stored == {kind: f for kind, f in facts.items() if f} | {Note: {"event", "fields"}}


def test_every_kind_of_record_is_still_written_as_in_format_1(format_1):
    rows = Database("run.db").read().records
    assert {kind for *_, kind, _ in rows} == set(KINDS) - {"prices", "amendment", "shown"}
    for (*_, kind, data), record in zip(rows, StoreReader("run.db").state.journal.records, strict=False):
        name, text = encode(record, set())
        assert (name, json.loads(text.replace(',"task":""', ""))) == (kind, json.loads(data))


def test_a_format_1_store_is_read(format_1, session):
    assert session("summary")["text"] == (HERE / "format-1.txt").read_text().rstrip()
    assert [effect["key"] for effect in session("list")["unsettled"]] == ["deploy"]


def test_a_run_goes_on_from_a_format_1_store(format_1, session):
    async def never():
        raise AssertionError

    async def ship(ctx):
        got.append([await ctx.call(tools[key], never, effect=key) for key in ("ticket", "deploy")])

    got, tools = [], {effect["key"]: effect["tool"] for effect in session("summary")["effects"]}
    session("resolve", "deploy", "--happened", "--result", "7")
    run = relevo.simulate([relevo.Task("ship", ship)], store="run.db")
    assert got == [[{"id": (1, b"\xff"), "due": date(2030, 1, 2)}, 7]]
    assert (run.status, run.violations, keys(run.summary.confirmed)) == ("complete", [], {"ttl", "index"})


class Colour(enum.StrEnum):
    RED = "red"


class Point(NamedTuple):
    x: int


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    start: Point
    colour: Colour


class Ticket(BaseModel, extra="allow"):
    id: int = Field(alias="ID")
    lines: list[Line] = []


def there_and_back(value, lost=None):
    return values.load(json.loads(json.dumps(values.dump(value, set() if lost is None else lost), allow_nan=False)))


_KEYS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
_KEYS |= st.sampled_from(["$", "is", "class"])


@given(st.recursive(_KEYS, lambda v: st.lists(v) | st.tuples(v, v) | st.dictionaries(_KEYS, v), max_leaves=10))
def test_plain_data_comes_back_exactly(value):
    assert repr(there_and_back(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        Ticket(ID=7, lines=[Line(Point(1), Colour.RED)], note=b"\xff"),
        [datetime(2030, 1, 2, tzinfo=UTC), date(2030, 1, 2), timedelta(-1, 5), Decimal("0.10"), UUID(int=1)],
        [Path("a/b"), {1}, frozenset([(1, 2)]), bytearray(b"a"), "\ud800", math.nan],
    ],
)
def test_models_dataclasses_and_standard_types_come_back_as_they_were(value):
    assert repr(there_and_back(value)) == repr(value)


def test_what_cannot_be_rebuilt_comes_back_as_plain_data():
    class Local(BaseModel):
        id: int

    assert there_and_back([Local(id=1), OrderedDict(a=1), 10**5000]) == [{"id": 1}, {"a": 1}, 10**5000]
    assert values.load({"$": "object", "class": "subprocess:Popen", "is": {"args": "true"}}) == {"args": "true"}


def test_what_cannot_be_kept_comes_back_as_its_repr():
    class Hostile:
        def __repr__(self):
            raise ValueError

    loop, deep, lost = [], [], set()
    loop += [loop, loop]
    for _ in range(5000):
        deep = [deep]
    numbers = iter([1])
    back = there_and_back([SecretStr("key"), Hostile(), loop, numbers, deep], lost)
    assert back[0] == "SecretStr('**********')" and "Hostile" in back[1] and back[2] == [repr(loop)] * 2
    assert next(numbers) == 1 and {"SecretStr", "list", "list_iterator"} < lost


def test_a_result_that_cannot_be_kept_breaks_nothing_and_its_effect_never_runs_again():
    async def connect():
        got.append("ran")
        return handle

    async def body(ctx):
        got.append(await ctx.call("connect", connect, effect="connection"))
        item = [ctx.task]
        ctx.remember(item)
        item.append("changed later")
        ctx.remember(handle)
        histories.append(ctx.history)

    got, histories, handle = [], [], threading.Lock()
    first = relevo.simulate([relevo.Task("a", body)], store="run.db")
    relevo.simulate([relevo.Task("b", body, session="a")], store="run.db")
    assert first.status == "complete" and "type lock" in first.warnings[0]
    assert (got, histories) == (["ran", handle], [[["a"], handle]])


def test_an_outcome_on_every_turn_grows_the_store_linearly_and_comes_back_whole():
    def size(turns):
        given, path = [], f"{turns}.db"
        for first in range(0, turns, 5):
            with relevo.Session("s", store=path) as session:
                for turn in range(first, first + 5):
                    session.confirm(f"k{turn}", "v" * 100, because=[])
                    session.confirm(f"k{turn // 2}", f"again in turn {turn}", because=[])
                    outcome = session.outcome(TimeoutError(), expects=["never"], tool="search")
                    given.append(outcome.model_copy(deep=True))
                    outcome.confirmed.reverse()  # It is the user's own.
        assert [each.outcome for each in StoreReader(path).state.journal.of(records.Ended)] == given
        return sum(len(row[-1]) for row in Database(path).read().records)

    assert size(50) < 12 * size(5)


def test_the_outcomes_of_subtasks_come_back_whole():
    scenario = {"tasks": [task("lead", "a", subtasks=[task("db", "b", "c", "d"), task("api", "e")])]}
    run = relevo.simulate(scenario, faults=["lead/db:crash@2", "lead/db:crash@4"], store="run.db")
    stored = [e.outcome for e in StoreReader("run.db").state.journal.of(records.Ended) if e.outcome.task == "lead"]
    assert len(stored) > 1 and stored == [outcome for each in run.rounds for outcome in each.outcomes]
