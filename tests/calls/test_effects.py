from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import anyio
import pytest
from kit import outcome, step, task

import relevo
from relevo import Task


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    async def send(*args, **keywords):
        await anyio.sleep(1)
        sent.append(args)
        return len(sent)

    return send


@pytest.mark.parametrize(
    ("fault", "times", "unknown"),
    [
        ("lost_reply", 1, ["send"]),
        ("hang", 0, ["send"]),
        ("crash", 0, ["send"]),
        ("rate_limit", 1, []),
        ("denied", 0, []),
    ],
)
def test_an_effect_is_retried_only_when_it_is_known_not_to_have_happened(send, sent, fault, times, unknown):
    async def body(ctx):
        await ctx.call("send", send, effect=True)

    run = relevo.simulate([Task("a", body)], faults=[f"a:{fault}"])
    assert (len(sent), outcome(run, "a").error.unknown_effects, run.ok) == (times, unknown, True)


def test_an_agents_own_retry_cannot_repeat_an_unknown_effect(send, sent):
    async def body(ctx):
        try:
            await ctx.call("send", send, effect=True)
        except TimeoutError:
            await ctx.call("send", send, effect=True)

    run = relevo.simulate([Task("a", body)], faults=["a:lost_reply"])
    assert (len(sent), len(run.rounds), run.summary.effects[0].status) == (1, 1, "unknown")


def test_tasks_that_share_a_key_share_one_effect_even_at_the_same_time(send, sent):
    async def body(ctx):
        ctx.confirm(ctx.task, await ctx.call("send", send, ctx.task, effect="welcome"))

    run = relevo.simulate([Task("a", body), Task("b", body)])
    assert (sent, [claim.text for claim in run.summary.confirmed]) == ([("a",)], ["1", "1"])


@dataclass
class Order:
    number: int


class Address:
    def __init__(self, name):
        self.name = name


@pytest.mark.parametrize("make", [str, Order, Address, lambda n: {"to": {n, "all"}}, lambda n: bytes([255, n])])
def test_an_effect_is_known_by_the_value_of_its_arguments(send, sent, make):
    async def body(ctx):
        for number in (1, 2):
            await ctx.call("send", send, make(number), effect=True)
            await ctx.call("post", partial(send, to=make(number)), effect=True)
        await ctx.call("look", anyio.sleep, 1)

    assert relevo.simulate([Task("a", body)], faults=["a:crash@look"]).status == "complete"
    assert len(sent) == 4


def test_a_blocking_effect_is_known_by_what_its_partial_binds(sent):
    async def body(ctx):
        for to in "ab":
            await ctx.call("send", anyio.to_thread.run_sync, partial(sent.append, to), effect=True)
        await ctx.call("look", anyio.sleep, 1)

    assert relevo.simulate([Task("a", body)], faults=["a:crash@look"]).status == "complete"
    assert sent == ["a", "b"]


def test_an_effect_is_known_by_its_source_and_by_the_path_that_it_is_a_method_of(send, sent, tmp_path):
    async def body(ctx):
        for name in "ab":
            await ctx.call("edit", send, source=name, effect=True)
            await ctx.call("touch", anyio.Path(tmp_path / name).touch, effect=True)

    assert relevo.simulate([Task("a", body)]).warnings == []
    assert (len(sent), len(list(tmp_path.iterdir()))) == (2, 2)


def test_a_method_that_alters_its_own_object_is_still_the_same_effect():
    @dataclass
    class Till:
        charges: int = 0

        def charge(self):
            self.charges += 1

    async def body(ctx):
        await ctx.call("charge", anyio.to_thread.run_sync, till.charge, effect=True)
        await ctx.call("look", anyio.sleep, 1)

    till = Till()
    run = relevo.simulate([Task("a", body)], faults=["a:crash@look"])
    assert (till.charges, run.warnings) == (1, [])


def test_a_repeat_gets_the_result_as_it_first_was(sent):
    async def make():
        return {"ids": [1, 2]}

    async def body(ctx):
        sent.append((await ctx.call("make", make, effect=True))["ids"].pop())
        await ctx.call("look", anyio.sleep, 1)

    relevo.simulate([Task("a", body)], faults=["a:crash@look,times=2"])
    assert sent == [2, 2, 2]


def test_an_effect_on_a_retracted_premise_does_not_run(send, sent):
    async def body(ctx):
        ctx.decide("plan")
        ctx.revert("plan")
        await ctx.call("send", send, effect=True, because=["plan"])

    run = relevo.simulate([Task("a", body)])
    assert (sent, run.summary.effects, run.ok) == ([], [], True)
    assert "plan was reverted" in outcome(run, "a").error.message


def test_an_effect_on_a_stale_premise_runs_once_that_is_checked_again(send, sent):
    async def body(ctx):
        ctx.confirm("total", str(await ctx.call("read", anyio.sleep, 0, source="db:cart")))
        await anyio.sleep(10)
        await ctx.call("send", send, ctx.attempt, effect=True, because=["total"])

    run = relevo.simulate([Task("a", body)], events=[{"at": 5, "change": "db:cart"}])
    assert (sent, run.status) == ([(2,)], "complete")


@pytest.mark.parametrize("where", ["task", "subtask", "losing branch"])
def test_a_task_is_not_complete_while_an_effect_is_unknown(send, cli, where):
    async def swallow(ctx):
        with suppress(TimeoutError):
            await ctx.call("send", send, effect=True)

    async def lead(ctx):
        ctx.confirm("done")
        await ctx.delegate([Task("pay", swallow)])

    tasks = {
        "task": [Task("pay", swallow)],
        "subtask": [Task("lead", lead, expects=["done"])],
        "losing branch": [Task("lead", alternatives=[Task("pay", swallow), Task("wait", lambda _: anyio.sleep(1))])],
    }[where]
    run = relevo.simulate(tasks, faults=["*pay:lost_reply"], store="run.db")
    assert run.status != "complete" and run.rounds[0].outcomes[0].error.unknown_effects == ["send"]
    cli("session", "resolve", "send", "--happened", "--store", "run.db")
    assert relevo.simulate(tasks, store="run.db").status == "complete"


def test_an_effect_whose_premise_went_stale_ends_its_task():
    steps = step("total", source="cart"), step("paid", effect=True, needs=["total"])
    run = relevo.simulate({"tasks": [task("a", *steps)], "events": [{"after_round": 1, "change": "cart"}]})
    error = outcome(run, "a", 2).error
    assert (error.kind, error.retryable, error.where.tool, len(run.rounds)) == ("stale_effect", False, "get_paid", 2)


def test_an_edit_makes_other_tasks_claims_stale_but_not_its_own():
    editor = task("editor", step("mine", source="f"), step("edited", source="f", effect=True, needs=["mine", "theirs"]))
    run = relevo.simulate({"tasks": [task("reader", step("theirs", source="f")), {**editor, "after": ["reader"]}]})
    assert [[found.task for found in each.outcomes] for each in run.rounds] == [["reader"], ["editor"], ["reader"]]
    assert (run.metrics.correct, run.metrics.wasted_calls, run.ok) == (True, 0, True)


@pytest.mark.anyio
async def test_reading_a_real_file_and_then_editing_it_is_ordinary_work(tmp_path):
    file = anyio.Path(tmp_path / "a.txt")
    await file.write_text("old")

    async def body(ctx):
        ctx.confirm("read", await ctx.call("read", file.read_text, source=f"file:{file}"))
        await ctx.call("write", file.write_text, "new", source=f"file:{file}", effect=True)
        ctx.confirm("checked", await ctx.call("read", file.read_text, source=f"file:{file}"))

    run = await relevo.coordinate([Task("a", body)])
    assert (len(run.rounds), len(run.summary.confirmed)) == (1, 2)
