"""Flags, what they take with them, and what is done again."""

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import decisions, keys, step, task, traced

import relevo
from relevo import Task


def change(source, after_round=1, **more):
    return {"after_round": after_round, "change": source, **more}


def started(events):
    return [e["task"] for e in events("subagent.start")]


@settings(max_examples=150)
@given(st.data())
def test_retraction_is_the_closure_that_brute_force_finds(data):
    rests_on, flags, summaries = {}, [], []
    sources = ["s0", "s1", "s2"]

    async def body(ctx):
        for source in sources:
            await ctx.call("read", anyio.sleep, 0, source=source)
        for number in range(data.draw(st.integers(1, 25))):
            names = sources + list(rests_on)
            if data.draw(st.integers(0, 4)) == 0:
                flags.append(target := data.draw(st.sampled_from([*names, f"k{number + 1}"])))
                (ctx.changed if target in sources else ctx.refute)(target)
            because = data.draw(st.none() | st.lists(st.sampled_from(names), max_size=3))
            rests_on[f"k{number}"] = set(names) - closure(flags) if because is None else set(because)
            ctx.confirm(f"k{number}", because=because)
        summaries.append(ctx.summary)

    def closure(roots):
        fallen = set(roots)
        while more := {key for key, premises in rests_on.items() if premises & fallen} - fallen:
            fallen |= more
        return fallen

    relevo.simulate([Task("a", body)], max_rounds=1)
    discarded = closure(set(flags) - set(sources))
    assert keys(summaries[0].discarded) == discarded
    assert keys(summaries[0].pending) == closure(flags) - discarded - set(sources)
    assert keys(summaries[0].confirmed) == set(rests_on) - closure(flags)


def test_a_long_chain_falls_without_recursion():
    steps = [step("k0", source="s"), *(step(f"k{n}", needs=[f"k{n - 1}"], takes=0, tokens=0) for n in range(1, 3000))]
    run = relevo.simulate({"tasks": [task("a", *steps)], "events": [{"after_round": 1, "refute": "k0"}]})
    assert (len(run.summary.discarded), run.summary.confirmed, run.ok) == (3000, [], True)


def test_stale_tasks_reopen_in_order_even_through_one_that_is_untouched():
    tasks = [
        task("c", step("z", needs=["x"]), after=["b"]),
        task("b", "y", after=["a"]),
        task("a", step("x", source="s")),
    ]
    run, events = traced({"tasks": tasks, "events": [change("s", 3)]})
    assert (started(events), run.metrics.correct) == (["a", "b", "c", "a", "c"], True)


def test_a_stale_subtask_reopens_with_its_ancestors_and_without_its_siblings():
    lead = task("lead", "own", subtasks=[task("a", step("x", source="s")), task("b", "y")])
    run, events = traced({"tasks": [lead], "events": [change("s")]})
    assert started(events)[3:] == ["lead", "lead/a"]
    assert (run.metrics.tool_calls, run.metrics.correct, run.ok) == (4, True, True)


def test_a_task_reopens_at_most_three_times():
    run = relevo.simulate(
        {"tasks": [task("a", step("x", source="s"))], "events": [change("s", n) for n in range(1, 9)]}
    )
    assert (len(run.rounds), run.status, keys(run.summary.pending)) == (4, "failed", {"x"})


def test_a_task_that_lacked_a_key_goes_again_once_the_key_is_found():
    tasks = [task("a", step("x", source="s"), "y", max_attempts=1), task("b", step("z", needs=["y"]), after=["a"])]
    run = relevo.simulate({"tasks": tasks, "events": [change("s", 4)]}, faults=["a:crash@2"])
    assert (run.status, keys(run.summary.confirmed)) == ("complete", {"x", "y", "z"})


def test_a_key_holds_while_either_task_that_confirmed_it_does():
    tasks = [task("a", step("k", source="one")), task("b", step("k", source="two"))]
    run = relevo.simulate({"tasks": tasks, "events": [change("two")]}, max_rounds=1)
    assert keys(run.summary.confirmed) == {"k"} and "k" not in keys(run.summary.pending)


def test_a_change_during_a_call_makes_its_claim_stale_at_birth():
    run, events = traced({"tasks": [task("a", step("x", source="s", takes=10))], "events": [{"at": 5, "change": "s"}]})
    assert [e["t"] for e in events("claim.retracted")] == [10]
    assert (decisions(run, "a"), run.metrics.correct) == ([("fresh_summary", "file_changed")], True)


def test_the_engine_cannot_see_an_unflagged_change_and_the_world_can():
    tasks = [task("a", step("x", source="s")), task("b", step("y", needs=["x"]), after=["a"], session="a")]
    run = relevo.simulate({"tasks": tasks, "events": [change("s", flagged=False)]})
    assert (decisions(run, "b"), run.metrics.wasted_calls) == ([("resume", "context_valid")], 1)
    assert (run.metrics.correct, run.violations) == (False, [])


def test_a_claim_that_a_task_superseded_does_not_come_back():
    knew = []

    async def body(ctx):
        knew.append(ctx.knows("k"))
        ctx.suppose("k", "a guess", because=[])
        await ctx.call("read", anyio.sleep, 1, source="s")
        ctx.confirm("k", "a fact", because=["s"])

    run = relevo.simulate([Task("a", body)], events=[change("s")])
    assert (knew, [claim.text for claim in run.summary.confirmed], run.summary.hypotheses) == (
        [False] * 2,
        ["a fact"],
        [],
    )


def test_by_default_a_claim_rests_on_findings_handed_over_but_not_on_hypotheses():
    async def first(ctx):
        ctx.confirm("fact", because=[])
        ctx.suppose("guess", because=[])

    async def second(ctx):
        ctx.confirm("next")

    def after_refuting(key):
        tasks = [Task("a", first), Task("b", second, after=["a"])]
        return keys(relevo.simulate(tasks, events=[{"after_round": 2, "refute": key}]).summary.discarded)

    assert (after_refuting("guess"), after_refuting("fact")) == ({"guess"}, {"fact", "next"})


def test_an_agent_stops_knowing_what_it_has_refuted():
    knew = []

    async def body(ctx):
        ctx.suppose("k")
        ctx.refute("k", "no")
        knew.append((ctx.knows("k"), ctx.retracted("k")))

    relevo.simulate([Task("a", body)])
    assert knew == [(False, "discarded")]


@pytest.mark.anyio
@pytest.mark.parametrize("after", ["ttl=900", None])
async def test_a_real_file_that_changes_or_goes_is_read_again_from_a_clean_summary(tmp_path, after):
    file, prompts = tmp_path / "config", []
    file.write_text("ttl=30")

    async def look():
        return file.read_text() if file.exists() else "gone"

    async def read(ctx):
        prompts.append(ctx.summary.model_dump_json())
        ctx.confirm("ttl", await ctx.call("look", look, source=f"file:{file}"))

    async def meddle(ctx):
        file.write_text(after) if after else file.unlink()

    run = await relevo.coordinate([Task("read", read), Task("meddle", meddle, after=["read"])])
    assert [claim.text for claim in run.summary.confirmed] == [after or "gone"]
    assert "check again" in prompts[1] and "ttl=30" not in prompts[1]


@pytest.mark.anyio
async def test_versions_can_come_from_anywhere():
    table = {"db:orders": 1}

    async def read(ctx):
        await ctx.call("query", anyio.sleep, 0, source="db:orders")
        ctx.confirm("rows", str(table["db:orders"]))
        table["db:orders"] = 2

    run = await relevo.coordinate([Task("read", read)], versions=table.get)
    assert (run.summary.confirmed[0].text, run.metrics.correct) == ("2", None)
