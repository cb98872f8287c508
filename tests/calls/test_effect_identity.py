"""Which calls are the same effect, and the warnings where that is in doubt."""

import os
import reprlib
import subprocess
import sys
from collections import defaultdict, namedtuple
from dataclasses import dataclass, make_dataclass
from enum import IntEnum
from functools import partial, reduce
from pathlib import Path
from unittest.mock import MagicMock

import anyio
import pytest
from pydantic import SecretStr, create_model

import relevo
from relevo import Task
from relevo.agents.calls.released_key import released_digests

sent = []


@pytest.fixture(autouse=True)
def _start_afresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sent.clear()


async def send(*args):
    sent.append(args)


def day(*tasks):
    return anyio.run(partial(relevo.coordinate, tasks, store="run.db"))


def sending(*values):
    async def body(ctx):
        for value in values:
            await ctx.call("send", send, value, effect=True)

    return body


@dataclass
class Box:
    item: object


class Abridged:
    def __init__(self, items):
        self.items = items

    def __repr__(self):
        return reprlib.repr(self.items)


def nested(value):
    return reduce(lambda inner, _: [inner], range(3000), value)


DIFFERENT = {
    "dataclasses": lambda n: make_dataclass("AB"[n], ["x"])(1),
    "models": lambda n: create_model("AB"[n], x=(int, 1))(),
    "named tuples": lambda n: namedtuple("AB"[n], "x")(1),
    "enums": lambda n: IntEnum("AB"[n], "x").x,
    "inner classes": lambda n: Box([make_dataclass("AB"[n], [])()]),
    "secrets": lambda n: Box(SecretStr(f"hunter{n}")),
    "bytes and hex": lambda n: [b"\xff", "ff"][n],
    "dict and pairs": lambda n: [{"a": 1}, [["a", 1]]][n],
    "empty": lambda n: [{}, []][n],
    "set and list": lambda n: [{1}, [1]][n],
    "truncated repr": lambda n: Abridged([*range(50), n]),
    "deep": nested,
    "long number": lambda n: 10**5000 + n,
}


@pytest.mark.parametrize("make", DIFFERENT.values(), ids=DIFFERENT)
def test_different_arguments_run_once_each(make):
    for attempts in (1, 2):

        async def body(ctx):
            await sending(make(0), make(1))(ctx)
            raise relevo.ToolError("timeout", retry_after=0)

        run = day(Task("t", body, max_attempts=attempts))
    assert (len(sent), len(run.rounds), run.warnings) == (2, 2, [])
    assert b"hunter" not in Path("run.db").read_bytes()


def test_json_arguments_have_the_keys_of_release_0_1():
    run = relevo.simulate([Task("t", sending({"to": ["ann", 1.5, None], "cc": []}))])
    assert run.summary.effects[0].key == "t:send:c42a1d26779ef0af"


def test_an_argument_may_hold_itself_and_a_mapping_may_come_back_as_a_dict():
    circle = []
    circle.append(circle)
    relevo.simulate([Task("t", sending(circle, circle, defaultdict(int, a=1, b=2), {"b": 2, "a": 1}))])
    assert len(sent) == 2


PROGRAM = """
import dataclasses, pydantic, relevo
names = {"ann", "bob", "cy", "di"}
class Shown:
    def __init__(self): self.to = names
    def __repr__(self): return "+".join(self.to)
class Model(pydantic.BaseModel):
    to: list[set[str]]
Box = dataclasses.make_dataclass("Box", ["item"])
async def send(value): ...
async def body(ctx):
    for value in Box({frozenset(names), 1}), Model(to=[names]), Shown(), Box(object()), Box(send), Box:
        await ctx.call("send", send, value, effect=True)
print(*[effect.key for effect in relevo.simulate([relevo.Task("t", body)]).summary.effects])
"""


def test_keys_are_the_same_under_any_hash_seed():
    first, second = (
        subprocess.check_output([sys.executable, "-c", PROGRAM], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second and len(first.split()) == 6


class Customer:
    def __init__(self, name):
        self._name = name
        self.emails = []

    async def email(self, *args):
        self.emails.append(args)
        await send(self._name)


def closure(name):
    async def email(*args):
        await send(name)

    return email


def default(name):
    async def email(*args, to=name):
        await send(to)

    return email


CALLABLES = {
    "method": lambda name: (Customer(name).email,),
    "closure": lambda name: (closure([name]),),
    "default": lambda name: (default(name),),
    "partial": lambda name: (partial(Customer(name).email, 1),),
    "lambda": lambda name: (anyio.to_thread.run_sync, lambda: sent.append(name)),
    "number in a lambda": lambda name: (
        anyio.to_thread.run_sync,
        {"ann": lambda: sent.insert(0, 1), "bob": lambda: sent.insert(0, 2)}[name],
    ),
    "argument": lambda name: (send, Customer(name)),
}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("second", "warnings"), [("ann", 0), ("bob", 1)])
@pytest.mark.parametrize("make", CALLABLES.values(), ids=CALLABLES)
def test_a_retry_with_another_object_earns_a_warning_unless_it_is_equal(make, second, warnings, restarts):
    async def body(ctx):
        await ctx.call("email", *make("ann" if ctx.attempt == 1 else second), effect=True)
        if ctx.attempt == 1:
            raise relevo.ToolError("timeout", retry_after=0)

    if restarts:
        day(Task("t", body, max_attempts=1))
    run = day(Task("t", body))
    assert (len(sent), run.status, len(run.warnings)) == (1, "complete", warnings)


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_object_that_changes_as_it_is_used_earns_no_warning(is_shared):
    async def body(ctx):
        async def note():
            ctx.confirm("noted")

        customer = shared if is_shared else Customer("ann")
        shared.lookups = ctx.attempt
        await ctx.call("email", customer.email, 1, effect=True)
        await ctx.call("email", customer.email, 2, effect=True)
        await ctx.call("note", note, effect=True)
        await ctx.call("look", anyio.sleep, 1)

    shared = Customer("ann")
    run = relevo.simulate([Task("t", body)], faults=["t:crash@look"])
    assert (len(sent), run.warnings) == (2, [])


def test_an_argument_that_the_effect_alters_is_still_the_same_argument():
    async def charge(client):
        client.charge(5)

    async def body(ctx):
        await ctx.call("charge", charge, client, effect=True)
        await ctx.call("look", anyio.sleep, 1)

    client = MagicMock()
    run = relevo.simulate([Task("t", body)], faults=["t:crash@look"])
    assert (client.charge.call_count, run.warnings) == (1, [])


def test_one_key_on_two_tools_earns_a_warning():
    async def body(ctx):
        await ctx.call(ctx.task, send, effect="order-7")

    [warning] = relevo.simulate([Task("charge", body), Task("ship", body, after=["charge"])]).warnings
    assert len(sent) == 1 and "did not run ship, as charge has used its key 'order-7'" in warning


@pytest.mark.parametrize(("names", "amount", "warnings"), [(["b"], 84, 1), (["b"], 85, 0), (["a", "b"], 84, 0)])
@pytest.mark.parametrize("is_subtask", [False, True])
def test_a_renamed_task_earns_a_warning(names, amount, warnings, is_subtask):
    def go(names, amount, attempts):
        async def lead(ctx):
            await ctx.delegate(tasks)
            raise relevo.ToolError("timeout", retry_after=0)

        tasks = [Task(name, sending(amount)) for name in names]
        return day(Task("lead", lead, max_attempts=attempts)) if is_subtask else day(*tasks)

    go(["a"], 84, 1)
    run = go(names, amount, 2)
    assert (len(sent), len(run.warnings)) == (2, warnings)


def store_of_release_0_1(value):
    """Leaves the records that release 0.1 wrote for one effect, in a task that has an attempt to come."""

    async def body(ctx):
        digest = released_digests([None, [], (value,)]).digests[-1]  # Its sets are in the reverse order.
        await ctx.call("send", send, effect=f"t:send:{digest}")
        raise relevo.ToolError("timeout", retry_after=0)

    day(Task("t", body, max_attempts=1))
    sent.clear()


def test_an_old_key_stands_for_one_call_only():
    stop, start = make_dataclass("Stop", ["x"])(1), make_dataclass("Start", ["x"])(1)
    store_of_release_0_1(stop)
    [warning] = day(Task("t", sending(stop, start))).warnings
    assert sent == [(start,)] and "did not tell apart" in warning


@pytest.mark.parametrize("wrap", [Box, Abridged])
def test_each_order_of_a_small_set_is_tried(wrap):
    store_of_release_0_1(wrap({1, 2, 3}))
    other = wrap({1, 2, 4})
    day(Task("t", sending(other, wrap({1, 2, 3}))))
    assert sent == [(other,)]


def test_a_large_set_is_taken_for_an_unmatched_old_effect():
    store_of_release_0_1(Box(list(reversed(range(20)))))
    other = Box(set(range(30)))
    [warning] = day(Task("t", sending(Box(set(range(20))), other))).warnings
    assert sent == [(other,)] and "any order" in warning


def test_a_task_that_was_renamed_since_release_0_1_earns_a_warning():
    store_of_release_0_1(Box({1, 2, 3}))
    [warning] = day(Task("renamed", sending(Box({1, 2, 3})))).warnings
    assert "no longer in the run" in warning
