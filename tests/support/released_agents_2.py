"""The agents that wrote the files in tests/store/released/format-2, under commit a746f9a. Never make those again.

`closed.db` and `recording.jsonl` are one run of `tasks(1)`. `killed.db`, with its redo log, is another, whose
process died inside `wire_money`; after that, `relevo session flag --refuted guess` left a request in it.
"""

import os
from dataclasses import dataclass
from datetime import date

import anyio

import relevo

OPTIONS = {"goal": "Close order 7", "constraints": ["Never refund twice"], "versions": {"doc:terms": "v1"}.get}
ran = []
"""The effects whose code really ran."""


@dataclass
class Parcel:
    number: int
    due: date


class Customer:
    def __init__(self, name):
        self.name = name

    @relevo.tool(effect=True)
    async def charge(self, amount):
        ran.append("charge")
        return f"charged {self.name} {amount}"


@relevo.tool(effect=True)
async def ship(order, express=False):
    ran.append("ship")
    return Parcel(order, date(2030, 1, 2))


@relevo.tool(effect="ticket:{order}")
async def open_ticket(order, note):
    ran.append("open_ticket")
    return {"id": (order, b"\xff")}


@relevo.tool(effect=True)
async def wire_money(amount):
    ran.append("wire_money")
    if os.environ.get("DIE_IN_WIRE_MONEY"):
        os.kill(os.getpid(), 9)
    raise ConnectionError("the bank hung up")


@relevo.tool(source="doc:{name}")
async def read(name, column_headers=(), password=""):
    return "Refunds take 30 days; password=hunter2"


@relevo.tool(name="model")
async def ask(prompt):
    return "Thirty days"


async def desk(ctx):
    name = "bob"

    async def greet():
        ran.append("greet")
        return f"greeted {name}"

    results = [
        await ship(7),
        await Customer("ann").charge(5),
        await ctx.call("greet", greet, effect=True),
        await open_ticket(7, "late"),
    ]
    ctx.remember({"role": "user", "content": f"attempt {ctx.attempt}"})
    if ctx.attempt == 1:
        raise relevo.ToolError("timeout", retry_after=0)
    ctx.confirm("results", repr(results))
    ctx.confirm("history", ctx.history[0]["content"])


async def study(ctx):
    terms = await read("terms", ["days"], "hunter2")
    ctx.confirm("days", await ask(f"Sum up:\n{terms}"))
    ctx.suppose("guess", "The courier is slow")
    ctx.suppose("wrong", "The address is wrong")
    ctx.refute("wrong", "it was checked")
    return "Refunds take 30 days"


async def pay(ctx):
    await anyio.sleep(0.2)  # The other tasks end first.
    ctx.confirm("paid", await wire_money(9))


def tasks(max_attempts):
    return [
        relevo.Task("desk", desk, max_attempts=max_attempts),
        relevo.Task("lead", lambda ctx: ctx.delegate([relevo.Task("study", study, expects=["days"])])),
        relevo.Task("pay", pay, max_attempts=max_attempts),
    ]
