"""A call that may or may not repeat an effect stops its task, and ordinary work goes on."""

import json
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import anyio
import pytest

import relevo
from relevo import Task, ToolError, tool

pytestmark = pytest.mark.usefixtures("cli")

done = []


@pytest.fixture(autouse=True)
def _nothing_done_yet():
    done.clear()


async def act(what, note=""):
    done.append(what)
    return f"{what} done"


def day(*tasks):
    return anyio.run(partial(relevo.coordinate, tasks, store="run.db"))


def once(body):
    return day(Task("t", body, max_attempts=1))


def why_it_stopped(run):
    error = run.rounds[-1].outcomes[-1].error
    assert run.status != "complete" and error.unknown_effects and not error.retryable
    return error.message


def fail_first(ctx):
    if ctx.attempt == 1:
        raise ToolError("timeout", retry_after=0)


def settle(cli, *answer):
    [effect] = json.loads(cli("session", "list", "--store", "run.db", "--json").stdout)["unsettled"]
    assert cli("session", "resolve", effect["key"], *answer, "--store", "run.db").exit_code == 0


class Customer:
    def __init__(self, name):
        self.name = name

    @tool(effect=True)
    async def charge(self, amount):
        done.append(self.name)


async def two_customers(ctx):
    for name in ("ann", "bob"):
        await Customer(name).charge(5)


async def on_off_on(ctx):
    for state in ("on", "off", "on"):
        await ctx.call("switch", act, state, effect=True)


async def two_switches(ctx):
    for state in ("on", "off", "on"):
        await ctx.call(state, act, state, effect=True)


async def one_key_on_two_tools(ctx):
    for name in ("charge", "ship"):
        await ctx.call(name, act, name, effect="order-7")


async def one_key_for_two_sums(ctx):
    for amount in (5, 10):
        await ctx.call("charge", act, amount, effect="order-7")


LOOK_ALIKE = {
    two_customers: ["ann", "bob"],
    on_off_on: ["on", "off", "on"],
    two_switches: ["on", "off", "on"],
    one_key_on_two_tools: ["charge", "ship"],
    one_key_for_two_sums: [5, 10],
}


@pytest.mark.parametrize("answer", ["--happened", "--not-happened"])
@pytest.mark.parametrize(("body", "work"), LOOK_ALIKE.items())
def test_a_call_that_looks_like_one_that_has_run_waits_for_a_person(cli, body, work, answer):
    message = why_it_stopped(once(body))
    assert done == work[:-1] and "its own key" in message and "relevo session resolve" in message
    settle(cli, answer)
    assert once(body).status == "complete"
    assert done == (work if answer == "--not-happened" else work[:-1])


def test_a_call_that_looks_like_one_in_a_skipped_step_is_not_taken_for_it():
    async def body(ctx):
        for step, state in enumerate(("on", "off", "on")):
            if not ctx.knows(step):
                await ctx.call("look", anyio.sleep, 0)
                await ctx.call("switch", act, state, effect=True)
                ctx.confirm(step)

    assert "skipped" in why_it_stopped(relevo.simulate([Task("t", body)], faults=["t:crash@5"]))


@pytest.mark.parametrize("fault", ["t:crash@receipt", "t:lost_reply@charge"])
def test_a_reworded_retry_does_not_run(fault):
    async def body(ctx):
        for _ in range(2):
            with suppress(TimeoutError):
                await ctx.call("charge", act, 5, uuid.uuid4().hex, effect=True)
                break
        await ctx.call("receipt", anyio.sleep, 0)

    why_it_stopped(relevo.simulate([Task("t", body)], faults=[fault]))
    assert done == [5]


def test_a_reworded_call_that_is_settled_as_done_gets_the_first_result(cli):
    async def body(ctx):
        result = await ctx.call("charge", act, 5, "please" if ctx.attempt == 1 else "kindly", effect=True)
        fail_first(ctx)
        return result

    assert 'effect="charge:{order}"' in why_it_stopped(day(Task("t", body)))
    settle(cli, "--happened")
    assert (day(Task("t", body)).rounds[-1].outcomes[0].answer, done) == ("5 done", [5])


def charging(name="charge", effect=True, amount=5, claims=False):
    async def body(ctx):
        await ctx.call(name, act, amount, effect=effect)
        if claims:
            ctx.confirm("paid")
        fail_first(ctx)

    return body


@pytest.mark.parametrize("claims", [False, True])
@pytest.mark.parametrize(
    ("task", "change"),
    [("t", {"name": "charge_card"}), ("pay", {}), ("pay", {"name": "charge_card"}), ("t", {"effect": "charge:7"})],
)
def test_a_rename_or_a_new_key_does_not_run_an_effect_again(task, change, claims):
    once(charging(claims=claims))
    why_it_stopped(day(Task(task, charging(claims=claims, **change))))
    assert done == [5]


def test_a_renamed_subtask_does_not_run_its_effect_again():
    def lead(name):
        async def body(ctx):
            await ctx.delegate([Task(name, charging())])

        return body

    once(lead("a"))
    why_it_stopped(day(Task("t", lead("b"))))
    assert done == [5]


@pytest.mark.parametrize(("ids", "amount"), [(["t", "u"], 5), (["u"], 6)])
def test_a_new_task_is_no_rename_if_the_old_one_is_passed_or_its_call_differs(ids, amount):
    day(Task("t", charging()))
    run = day(*(Task(id, charging(amount=amount)) for id in ids))
    assert (run.status, done) == ("complete", [5, amount])


@pytest.mark.parametrize("keeps_track_by", ["claims", "history"])
def test_a_later_process_skips_what_it_knows_and_goes_on(keeps_track_by):
    async def body(ctx):
        for place, name in enumerate(("ann", "bob")):
            if ctx.knows(name) or name in ctx.history:
                continue
            if place:
                fail_first(ctx)
            await ctx.call("mail", act, name, effect=True)
            ctx.confirm(name) if keeps_track_by == "claims" else ctx.remember(name)

    once(body)
    assert (day(Task("t", body)).status, done) == ("complete", ["ann", "bob"])


def test_the_next_tool_may_have_the_arguments_of_a_skipped_one():
    async def body(ctx):
        if not ctx.knows("paid"):
            await ctx.call("charge", act, 7, effect=True)
            ctx.confirm("paid")
        fail_first(ctx)
        await ctx.call("ship", act, 7, effect=True)

    once(body)
    assert (day(Task("t", body)).status, done) == ("complete", [7, 7])


@pytest.mark.parametrize(("states", "status"), [(["on", "on"], "complete"), (["on", "off", "on"], "failed")])
def test_a_model_may_repeat_its_call_unless_the_tool_has_done_something_else_since(states, status):
    @tool(name="model")
    async def model(state):
        return {"tool_calls": [{"name": "switch", "state": state}]}

    async def body(ctx):
        for state in states:
            await model(state)
            assert await ctx.call("switch", act, state, effect=True) == f"{state} done"

    assert (once(body).status, done) == (status, states[:-1])


def test_an_agents_own_retry_goes_on_under_a_key_however_it_words_the_call():
    async def body(ctx):
        for note in ("please", "kindly"):
            await ctx.call("charge", act, 5, note, effect="order-7")
            with suppress(RuntimeError):
                await ctx.call("receipt", anyio.sleep, 0)

    assert (relevo.simulate([Task("t", body)], faults=["t:crash@receipt"]).status, done) == ("complete", [5])


def test_one_key_with_other_arguments_in_another_task_is_reported():
    tasks = [Task(name, lambda ctx: ctx.call("mail", act, ctx.task, effect="welcome")) for name in "ab"]
    [warning] = relevo.simulate(tasks).warnings
    assert done == ["a"] and "b did not run mail, as a has used its key 'welcome'" in warning


@dataclass
class InjectedDose:
    units: int


def test_an_argument_counts_whatever_its_type_is_called():
    @tool(effect=True)
    async def give(dose: InjectedDose):
        done.append(dose.units)

    async def body(ctx):
        await give(InjectedDose(1))
        await give(InjectedDose(2))

    assert (once(body).status, done) == ("complete", [1, 2])


def test_an_argument_that_a_framework_injects_does_not_count():
    marker = pytest.importorskip("langchain_core.tools").InjectedToolCallId

    @tool(effect=True)
    async def pay(amount, call_id: Annotated[str, marker], ctx):
        done.append(amount)

    async def body(ctx):
        await pay(5, uuid.uuid4().hex, ctx)
        fail_first(ctx)

    assert (day(Task("t", body)).status, done) == ("complete", [5])


def test_a_result_that_the_store_could_not_keep_is_asked_of_a_person(cli):
    async def connect():
        done.append("connected")
        return {"socket": object()}

    async def body(ctx):
        result = await ctx.call("connect", connect, effect=True)
        fail_first(ctx)
        return result["socket"]

    once(body)
    assert "could not keep its result" in why_it_stopped(day(Task("t", body)))
    settle(cli, "--happened", "--result", '{"socket": "s1"}')
    assert (day(Task("t", body)).rounds[-1].outcomes[0].answer, done) == ("s1", ["connected"])


def test_a_history_that_the_store_could_not_keep_is_not_resumed():
    async def body(ctx):
        done.append((ctx.action, ctx.history))
        ctx.remember(object())
        fail_first(ctx)

    once(body)
    assert day(Task("t", body)).rounds[-1].decisions[0].reasons[0].code == "history_lost"
    assert done == [(None, []), ("fresh_summary", [])]


@pytest.mark.parametrize(("memory", "stops"), [("What is the weather?", True), ("first done", False)])
def test_only_a_history_that_tells_of_an_effect_shows_that_the_agent_knows_of_it(memory, stops):
    async def body(ctx):
        await tool(act, effect=True)("first" if ctx.attempt == 1 else "second")
        ctx.remember(memory)
        fail_first(ctx)

    day(Task("t", body))
    assert done == (["first"] if stops else ["first", "second"])


def test_a_subtask_that_a_retry_gives_a_new_id_does_not_repeat_its_effect():
    async def lead(ctx):
        await ctx.delegate([Task(f"mail-{ctx.attempt}", lambda _: tool(act, effect=True)("mail"))])
        fail_first(ctx)

    assert (day(Task("t", lead)).status, done) == ("partial", ["mail"])


def test_a_retry_that_skips_a_known_subtask_goes_on_to_the_same_effect_in_the_next():
    async def step(ctx):
        await tool(act, effect=True)("commit")
        ctx.confirm(ctx.task[-1])

    async def lead(ctx):
        for name in "ab":
            if not ctx.knows(name):
                await ctx.delegate([Task(name, step)])
                fail_first(ctx)

    assert (day(Task("t", lead)).status, done) == ("complete", ["commit", "commit"])


def test_a_key_that_is_too_short_stops_a_retry_as_it_stops_the_first_attempt():
    async def body(ctx):
        for to in ("buyer", "seller"):
            if not ctx.knows(to):
                await tool(act, effect="notify")(to)
                ctx.confirm(to)
                fail_first(ctx)

    assert "with other arguments" in why_it_stopped(day(Task("t", body)))


def test_one_key_on_two_objects_stops():
    @dataclass
    class Customer:
        name: str

        @tool(effect="charge:{month}")
        async def charge(self, month):
            done.append(self.name)

    async def body(ctx):
        for name in ("ann", "ann", "bob"):
            await Customer(name).charge("may")

    assert "with other arguments" in why_it_stopped(once(body))
    assert done == ["ann"]
