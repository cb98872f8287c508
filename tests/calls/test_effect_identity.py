"""Which calls are the same effect, by their arguments and what else they run with."""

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


def test_an_argument_may_hold_itself_and_a_mapping_may_come_back_as_a_dict():
    circle = []
    circle.append(circle)

    async def body(ctx):
        await sending(circle, defaultdict(int, a=1, b=2) if ctx.attempt == 1 else {"b": 2, "a": 1})(ctx)
        if ctx.attempt == 1:
            raise relevo.ToolError("timeout")

    run = relevo.simulate([Task("t", body)])
    assert (len(sent), run.status) == (2, "complete")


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
@pytest.mark.parametrize(("second", "status"), [("ann", "complete"), ("bob", "failed")])
@pytest.mark.parametrize("make", CALLABLES.values(), ids=CALLABLES)
def test_a_retry_with_another_object_stops_unless_it_is_equal(make, second, status, restarts):
    async def body(ctx):
        await ctx.call("email", *make("ann" if ctx.attempt == 1 else second), effect=True)
        if ctx.attempt == 1:
            raise relevo.ToolError("timeout", retry_after=0)

    if restarts:
        day(Task("t", body, max_attempts=1))
    run = day(Task("t", body))
    assert (len(sent), run.status) == (1, status)


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_object_that_changes_as_it_is_used_is_still_the_same(is_shared):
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
    assert (len(sent), run.status) == (2, "complete")


def test_an_argument_that_the_effect_alters_is_still_the_same_argument():
    async def charge(client):
        client.charge(5)

    async def body(ctx):
        await ctx.call("charge", charge, client, effect=True)
        await ctx.call("look", anyio.sleep, 1)

    client = MagicMock()
    run = relevo.simulate([Task("t", body)], faults=["t:crash@look"])
    assert (client.charge.call_count, run.status) == (1, "complete")
