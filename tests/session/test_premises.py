"""What a claim rests on by default, what an edit spares, and what a refuted key can become."""

import anyio
import pytest
from kit import keys, outcomes, step, task

import relevo
from relevo import Task
from relevo.agents.session import Lifecycle
from relevo.agents.session.premises import StaleEvidence

CHANGE = [{"at": 5, "change": "f"}]


def read(ctx, source="f", seconds=1):
    return ctx.call("read", anyio.sleep, seconds, source=source)


def edit(ctx, source="f"):
    return ctx.call("edit", anyio.sleep, 1, source=source, effect=True)


def first_round(tasks, rounds=1, **options):
    run = relevo.simulate(tasks, max_rounds=rounds, **options)
    assert run.violations == []
    return run


async def slow_reader(ctx):
    if not ctx.knows("k"):
        await read(ctx)
        await anyio.sleep(10)
        ctx.confirm("k", f"attempt {ctx.attempt}")


def test_a_change_between_the_read_and_the_claim_has_the_source_read_again():
    run = relevo.simulate([Task("t", slow_reader)], events=CHANGE)
    assert (run.summary.text, run.metrics.correct) == ("Confirmed [k] attempt 2", True)


@pytest.mark.parametrize(
    "mutation", [(StaleEvidence, "unnoticed", lambda *_: []), (Lifecycle, "evidence", lambda *_: [])]
)
def test_the_judges_catch_a_ledger_that_forgets_the_read(monkeypatch, mutation):
    monkeypatch.setattr(*mutation)
    run = relevo.simulate([Task("t", slow_reader)], events=CHANGE)
    assert ([v.invariant for v in run.violations], run.metrics.correct) == (["nothing_stale"], False)
    assert "nothing_stale" in [found.invariant for found in relevo.explore([Task("t", slow_reader)], runs=60).failures]


async def flag_it(ctx):
    ctx.changed("f")


@pytest.mark.parametrize(
    ("then", "stands"), [(read, True), (flag_it, True), (edit, False), (lambda ctx: read(ctx, "g"), False)]
)
def test_only_reading_the_source_again_or_flagging_it_clears_a_stale_read(then, stands):
    async def body(ctx):
        await read(ctx)
        await anyio.sleep(10)
        await then(ctx)
        ctx.confirm("k")

    assert bool(first_round([Task("t", body)], events=CHANGE).summary.confirmed) == stands


@pytest.mark.parametrize("because", [None, ["f"]])
def test_a_fork_rests_on_what_its_parent_read_and_not_on_a_later_read_by_another(because):
    async def branch(ctx):
        await anyio.sleep(10)
        ctx.confirm("k", because=because)

    async def other(ctx):
        await anyio.sleep(6)
        await read(ctx)

    alternatives = [Task("a", branch), Task("b", branch)]
    tasks = [Task("base", read), Task("try", alternatives=alternatives, session="base", after=["base"])]
    run = first_round([*tasks, Task("other", other, after=["base"])], 2, events=CHANGE)
    assert run.summary.confirmed == []


def test_a_finding_that_was_handed_over_and_has_gone_stale_counts_too():
    async def second(ctx):
        await anyio.sleep(10)
        ctx.confirm("derived", ctx.get("k").text)

    tasks = [Task("a", slow_reader), Task("b", second, after=["a"])]
    run = relevo.simulate(tasks, events=[{"at": 15, "change": "f"}])
    assert [claim.text for claim in run.summary.confirmed] == ["attempt 2", "attempt 2"]


def test_a_read_that_is_under_way_counts():
    async def body(ctx):
        async with anyio.create_task_group() as group:
            group.start_soon(read, ctx)
            await anyio.sleep(0.5)
            ctx.confirm("k")

    assert keys(first_round([Task("t", body)], events=[{"after_round": 1, "change": "f"}]).summary.pending) == {"k"}


DIAGNOSE = task("diagnose", step("cause", source="f"), step("other", source="g"))
FIX = task("fix", step("fixed", source="f", effect=True, needs=["cause"]), session="diagnose", after=["diagnose"])


@pytest.mark.parametrize("policy", ["default", "always-fresh"])
def test_an_edit_spares_its_whole_session_and_marks_what_came_before(policy):
    branches = [task("a", step("x", needs=["cause"])), task("b", "y")]
    tasks = [DIAGNOSE, FIX, task("next", session="diagnose", after=["fix"], alternatives=branches)]
    run = relevo.simulate({"tasks": [*tasks, task("bystander", step("theirs", source="f"))]}, policy=policy)
    again = [outcome.task for outcome in outcomes(run) if outcome.attempt > 1]
    assert (again, run.ok, run.metrics.correct, run.metrics.wasted_calls) == (["bystander"], True, True, 0)
    assert run.summary.before_edit == {"cause": "f", "x": "f"}
    assert "Confirmed [cause] Fact cause (from before the edit of f)\n" in run.summary.text


def test_a_later_change_still_reaches_what_an_edit_spared():
    run = first_round({"tasks": [DIAGNOSE, FIX]}, 2, events=[{"after_round": 2, "change": "f"}])
    assert keys(run.summary.pending) == {"cause", "fixed"}


def answers(*script):
    async def body(ctx):
        for word in script:
            if word == "no":
                ctx.refute("cause", "wrong")
            else:
                ctx.confirm("cause", word.rstrip("!"), replaces=word.endswith("!"))

    run = relevo.simulate([Task("t", body, expects=["cause"])])
    assert run.ok and run.status == "complete"
    return [c.text for c in run.summary.confirmed], [d.text for d in run.summary.discarded], len(run.warnings)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("auth no pool", ([], ["auth"], 1)),
        ("auth no auth", ([], ["auth"], 0)),
        ("auth no pool!", (["pool"], ["auth"], 0)),
        ("auth no pool! size", (["size"], ["auth"], 0)),
        ("auth no pool! auth", (["pool"], ["auth"], 1)),
        ("auth no pool! no", ([], ["auth", "pool"], 0)),
        ("auth no pool! no dns!", (["dns"], ["auth", "pool"], 0)),
        ("auth!", (["auth"], [], 0)),
    ],
)
def test_a_refuted_key_keeps_its_refuted_text_and_takes_a_new_answer_only_when_told(script, expected):
    assert answers(*script.split()) == expected


def test_a_new_answer_that_goes_stale_is_checked_again():
    async def body(ctx):
        if ctx.attempt == 1:
            ctx.suppose("cause", "auth")
            ctx.refute("cause")
        await read(ctx)
        ctx.confirm("cause", f"pool {ctx.attempt}", replaces=True)

    run = relevo.simulate([Task("t", body, expects=["cause"])], events=[{"after_round": 1, "change": "f"}])
    assert ([claim.text for claim in run.summary.confirmed], run.ok, run.metrics.correct) == (["pool 2"], True, True)


def test_a_session_warns_and_a_forks_refutation_quotes_its_own_claim():
    session = relevo.Session("s")
    fork = session.fork("dns")
    fork.suppose("cause", "DNS")
    fork.refute("cause")
    session.confirm("cause", "disk")
    assert [item.text for item in fork.summary.discarded] == ["DNS"]
    with pytest.warns(UserWarning, match="replaces=True"):
        fork.confirm("cause", "pool")


@pytest.mark.parametrize("after", ["diagnose", "fix"])
def test_what_another_session_draws_from_a_claim_from_before_an_edit_is_marked_too(after):
    report = task("report", step("told", needs=["cause"], takes=0), after=[after])
    assert relevo.simulate({"tasks": [DIAGNOSE, FIX, report]}).summary.before_edit == {"cause": "f", "told": "f"}
