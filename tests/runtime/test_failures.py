"""What reaches the coordinator when a subagent fails."""

import asyncio
import sys
import time

import anyio
import pytest
from kit import decisions, keys, outcome, outcomes, step, task, traced

import relevo
from relevo import Task

TWO = {"tasks": [task("a", "x", "y", "z"), task("b", step("w", takes=30))]}


async def nap(ctx):
    await ctx.call("nap", anyio.sleep, 0.02)
    ctx.confirm("rested")


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        *[(fault, "timeout") for fault in ("hang", "timeout", "lost_reply", "slow@3,delay=1h")],
        *[(fault, fault) for fault in ("crash", "rate_limit", "malformed", "overflow")],
        ("cancel", "cancelled"),
        ("silent", "incomplete"),
    ],
)
def test_a_fault_keeps_what_was_confirmed_and_only_the_rest_is_retried(fault, kind):
    run = relevo.simulate(TWO, faults=[f"a:{fault}" if "@" in fault else f"a:{fault}@3"])
    first = outcome(run, "a")
    assert (first.status, keys(first.confirmed), first.pending, first.error.kind) == (
        "partial",
        {"x", "y"},
        ["z"],
        kind,
    )
    assert (first.error.where.tool, first.error.where.call) == ((None, None) if fault == "silent" else ("get_z", 3))
    assert (run.status, run.metrics.tool_calls, run.ok) == ("complete", 5, True)


def test_retries_back_off_and_end_at_the_allowance():
    run, events = traced({"tasks": [task("a", "x", max_attempts=4)]}, faults=["a:crash,times=always"])
    assert [e["t"] for e in events("subagent.start")] == [0, 0.5, 1.5, 3.5]
    assert (run.status, keys(run.summary.pending), run.summary.last_error.kind) == ("failed", {"x"}, "crash")


def test_a_denial_is_not_retried():
    run = relevo.simulate(TWO, faults=["a:denied@2"])
    assert (len(run.rounds), run.status, keys(run.summary.pending)) == (1, "partial", {"y", "z"})


def test_an_overflow_gets_a_fresh_summary():
    assert decisions(relevo.simulate(TWO, faults=["a:overflow"]), "a") == [("fresh_summary", "too_large")]


def test_reaching_max_rounds_stops_the_run():
    run = relevo.simulate(TWO, faults=["a:crash"], max_rounds=1)
    assert (run.stopped, run.status) == ("max_rounds", "partial")
    assert relevo.simulate(TWO, max_rounds=1).stopped is None


def test_an_empty_result_is_complete():
    assert relevo.simulate({"tasks": [{"id": "a"}]}).status == "complete"


def test_a_step_without_a_claim_is_not_skipped_in_silence():
    tasks = [task("a", "x"), task("b", {"tool": "use", "needs": ["x"]}, after=["a"])]
    assert outcome(relevo.simulate({"tasks": tasks}, faults=["a:denied"]), "b").error.kind == "incomplete"


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("error", "kind", "said"),
    [
        (SystemExit(3), "crash", "SystemExit: 3"),
        (GeneratorExit(), "crash", "GeneratorExit"),
        (Unprintable(), "crash", "Unprintable"),
        (ValueError("half \ud800"), "crash", r"half \ud800"),
        (ExceptionGroup("g", [ExceptionGroup("h", [KeyError("k")]), OSError("o")]), "crash", "also OSError: o"),
        (asyncio.CancelledError(), "cancelled", "nobody asked"),
        (relevo.ToolError("rate_limit", "slow down", retry_after="1ms"), "rate_limit", "slow down"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_whatever_an_agent_raises_is_its_outcome_and_its_sibling_carries_on(error, kind, said):
    async def body(ctx):
        ctx.confirm("early")
        raise error

    run = await relevo.coordinate([Task("bad", body, max_attempts=1), Task("good", nap)])
    bad = outcome(run, "bad")
    assert (bad.error.kind, keys(bad.confirmed), outcome(run, "good").status) == (kind, {"early"}, "complete")
    assert said in bad.error.message
    assert relevo.Run.model_validate_json(run.model_dump_json()) == run


@pytest.mark.anyio
async def test_an_exit_in_a_tool_of_an_inner_task_does_not_end_the_process():
    async def leave():
        sys.exit(1)

    async def body(ctx):
        async with anyio.create_task_group() as group:
            group.start_soon(ctx.call, "leave", leave)

    error = outcome(await relevo.coordinate([Task("a", body, max_attempts=1)]), "a").error
    assert (error.kind, error.where.tool) == ("crash", "leave")


@pytest.mark.anyio
async def test_a_parents_deadline_keeps_its_childrens_findings_and_blames_the_oldest_call():
    def stuck(name, delay):
        async def body(ctx):
            ctx.confirm(name)
            for _ in range(delay):
                await anyio.lowlevel.checkpoint()
            await ctx.call(f"wait_{name}", anyio.sleep_forever)

        return Task(name, body)

    async def lead(ctx):
        await ctx.delegate([stuck("late", 5), stuck("early", 0)])

    found = outcome(await relevo.coordinate([Task("lead", lead, timeout=0.3, max_attempts=1)]), "lead")
    assert (keys(found.confirmed), found.error.kind, found.error.where.tool) == (
        {"late", "early"},
        "timeout",
        "wait_early",
    )
    assert [child.error.kind for child in found.children] == ["timeout", "timeout"]


def test_a_call_that_its_own_deadline_ended_is_not_blamed_for_the_parents():
    children = [task("a", "x", timeout=5), task("b", step("y", takes=10), "z")]
    run = relevo.simulate({"tasks": [task("lead", subtasks=children, timeout=20)]}, faults=["*/a:hang", "*/b:hang@2"])
    assert outcome(run, "lead").error.where.tool == "get_z"


def test_the_call_that_raised_is_blamed_and_not_the_one_it_cancelled():
    async def body(ctx):
        async with anyio.create_task_group() as group:
            group.start_soon(ctx.call, "slow", anyio.sleep, 9)
            group.start_soon(ctx.call, "broken", anyio.sleep, 1)

    assert outcome(relevo.simulate([Task("a", body)], faults=["a:crash@broken"]), "a").error.where.tool == "broken"


def test_an_error_that_a_framework_wraps_keeps_its_kind():
    async def body(ctx):
        try:
            await ctx.call("api", anyio.sleep, 1)
        except relevo.ToolError as error:
            raise RuntimeError("tool failed") from error

    error = outcome(relevo.simulate([Task("a", body)], faults=["a:rate_limit,retry_after=7"]), "a").error
    assert (error.kind, error.retry_after, error.where.tool) == ("rate_limit", 7, "api")


def test_a_call_can_have_its_own_time_limit():
    async def body(ctx):
        await ctx.call("slow", anyio.sleep, 60, timeout="5s")

    run = relevo.simulate([Task("a", body, max_attempts=1)])
    assert (outcome(run, "a").error.message.split(" (")[0], run.metrics.seconds) == (
        "TimeoutError: slow took over 5s",
        5,
    )


@pytest.mark.parametrize(("expects", "status"), [([], "partial"), (["rested"], "complete")])
def test_an_unfinished_child_fails_its_parent_unless_that_has_all_it_expects(expects, status):
    async def lead(ctx):
        await ctx.delegate([Task("good", nap), Task("bad", nap)])

    assert relevo.simulate([Task("lead", lead, expects=expects)], faults=["lead/bad:denied"]).status == status


def test_a_retry_of_a_parent_runs_only_the_children_that_could_do_better():
    scenario = {"tasks": [task("lead", subtasks=[task("done", "x"), task("barred", "y"), task("unlucky", "z")])]}
    run, events = traced(scenario, faults=["*/barred:denied", "*/unlucky:crash"])
    assert [e["task"] for e in events("subagent.start") if e["attempt"] == 2] == ["lead", "lead/unlucky"]
    assert (keys(run.summary.confirmed), keys(run.summary.pending), len(run.rounds)) == ({"x", "z"}, {"y"}, 2)


def test_runaway_delegation_ends_in_an_outcome():
    async def again(ctx):
        await ctx.delegate([Task("again", again)])

    assert "50 deep" in outcome(relevo.simulate([Task("a", again, max_attempts=1)]), "a").error.message


@pytest.mark.anyio
async def test_cancelling_the_coordinator_propagates_after_outcomes_are_recorded(tmp_path):
    async def wait(ctx):
        ctx.confirm("seen")
        scope.cancel()
        await ctx.call("wait", anyio.sleep_forever)

    async def lead(ctx):
        await ctx.delegate([Task("child", wait)])

    with anyio.CancelScope() as scope:
        await relevo.coordinate([Task("lead", lead)], trace=tmp_path / "t.jsonl")
    assert scope.cancelled_caught
    assert (tmp_path / "t.jsonl").read_text().count('"status": "partial"') == 2


@pytest.mark.parametrize("clock", ["virtual", "asyncio", "trio"])
def test_ctrl_c_propagates_after_outcomes_are_recorded(clock, tmp_path):
    async def press(ctx):
        await anyio.sleep(0.01)
        raise KeyboardInterrupt

    async def wait(ctx):
        await anyio.sleep_forever()

    tasks, trace = [Task("a", wait), Task("b", press)], tmp_path / "t.jsonl"
    with pytest.raises(KeyboardInterrupt):
        if clock == "virtual":
            relevo.simulate(tasks, trace=trace)
        else:
            anyio.run(lambda: relevo.coordinate(tasks, trace=trace), backend=clock)
    assert trace.read_text().count("subagent.outcome") == 2


@pytest.mark.parametrize(
    ("misuse", "said"),
    [
        (lambda ctx: ctx.call("read", print), "anyio.to_thread.run_sync"),
        (lambda ctx: ctx.confirm("k", because=["nope"]), "unknown source or key 'nope'"),
        (lambda ctx: ctx.spend(-1), "whole number"),
        (lambda ctx: ctx.score(float("nan")), "finite"),
        (lambda ctx: ctx.delegate([Task("x", nap), Task("x", nap)]), "duplicate task id"),
    ],
)
def test_a_misuse_of_the_context_says_how_to_fix_it(misuse, said):
    assert said in outcomes(relevo.simulate([Task("a", misuse)]))[0].error.message


async def poll_for_ever(ctx):
    async def at_once():
        return "pending"

    while await ctx.call("poll", at_once) == "pending":
        pass


@pytest.mark.anyio
async def test_a_deadline_ends_a_loop_over_a_tool_that_never_waits():
    run = await relevo.coordinate([Task("a", poll_for_ever, timeout=0.01, max_attempts=1)])
    assert outcome(run, "a").error.kind == "timeout"


def test_a_simulation_reports_a_loop_over_a_tool_that_never_waits(monkeypatch):
    monkeypatch.setattr("relevo.sim.clock.loop.MAX_CALLBACKS_AT_ONCE", 1000)
    assert [v.invariant for v in relevo.simulate([Task("a", poll_for_ever)]).violations] == ["terminates"]


def test_a_parent_that_fails_on_its_own_still_waits_out_its_childs_rate_limit():
    lead = {"id": "lead", "timeout": 5, "subtasks": [task("api", "x"), task("slow", "y")]}
    _, events = traced({"tasks": [lead]}, faults=["lead/api:rate_limit,retry_after=90s", "lead/slow:hang"])
    assert [e["t"] for e in events("tool.call", "lead/api")] == [0, 90]


def test_of_several_rate_limits_at_once_the_longest_is_waited_out():
    async def body(ctx):
        raise ExceptionGroup("both", [relevo.ToolError("rate_limit", retry_after=wait) for wait in (1, 60)])

    assert outcome(relevo.simulate([Task("a", body)]), "a").error.retry_after == 60


@pytest.mark.parametrize(("makes_up_for_it", "status"), [(False, "partial"), (True, "complete")])
def test_a_retry_cannot_finish_by_passing_over_a_child_that_fell_short(makes_up_for_it, status):
    async def child(ctx):
        ctx.confirm("half")
        raise ValueError

    async def parent(ctx):
        if not ctx.knows("half"):
            await ctx.delegate([Task("child", child, expects=["half", "rest"])])
        elif makes_up_for_it:
            ctx.confirm("rest")

    assert relevo.simulate([Task("parent", parent)]).status == status


def test_a_subtask_runs_again_when_more_is_expected_of_it():
    async def child(ctx):
        ctx.confirm(ctx.expects[0])

    async def parent(ctx):
        for question in ("first", "second"):
            await ctx.delegate([Task("child", child, expects=[question])])

    run = relevo.simulate([Task("parent", parent)])
    assert (keys(run.summary.confirmed), len(run.rounds), run.ok) == ({"first", "second"}, 1, True)


def test_a_second_delegation_to_a_failed_subtask_says_why_it_did_not_run():
    async def lead(ctx):
        for _ in range(2):
            await ctx.delegate([Task("child", nap)])

    [warning] = relevo.simulate([Task("lead", lead)], faults=["lead/child:crash"]).warnings
    assert "one attempt for each of its parent's" in warning


@pytest.mark.anyio
@pytest.mark.parametrize("limits", [(0.05, None), (60, 0.05)], ids=["task", "call"])
@pytest.mark.parametrize("effect", [False, True])
async def test_a_blocking_tool_that_returns_after_its_deadline_has_timed_out(limits, effect):
    async def body(ctx):
        await ctx.call("slow", anyio.to_thread.run_sync, time.sleep, 0.5, timeout=limits[1], effect=effect)

    run = await relevo.coordinate([Task("a", body, timeout=limits[0], max_attempts=1)])
    error = outcome(run, "a").error
    assert (error.kind, error.where.tool, error.unknown_effects) == ("timeout", "slow", [])
