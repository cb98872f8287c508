import anyio
from kit import decisions, keys, outcome, step, task, traced

import relevo
from relevo import Task


def scenario(*branches, **more):
    fork = {"id": "try", "session": "base", "after": ["base"], "alternatives": list(branches)}
    return {"tasks": [task("base", step("b", source="s")), fork, task("ship", session="base", after=["try"])], **more}


def believes(events, path):
    return set(events("subagent.start", path)[-1]["believes"])


def test_the_best_complete_branch_joins_and_each_other_leaves_one_line():
    branches = task("low", "l", score=1), task("high", "h", score=2), task("broken", "x", "y", score=9)
    run, events = traced(scenario(*branches), faults=["try/broken:crash@2"])
    assert believes(events, "ship") == keys(run.summary.confirmed) == {"b", "h"}
    assert (keys(run.summary.discarded), run.summary.pending, run.ok) == ({"try/low", "try/broken"}, [], True)
    assert keys(outcome(run, "try/broken").confirmed) == {"x"}


def test_a_tie_goes_to_the_first_declared():
    assert keys(relevo.simulate(scenario(task("a", step("x", takes=9)), task("b", "y"))).summary.discarded) == {"try/b"}


def test_a_branch_that_hangs_does_not_cost_the_one_that_finished():
    run = relevo.simulate(scenario(task("a", "x"), task("b", "y")), faults=["try/a:hang"])
    assert (outcome(run, "try").status, keys(run.summary.confirmed)) == ("complete", {"b", "y"})


def test_branches_fork_from_a_fresh_session_when_the_old_one_is_poisoned():
    run, events = traced(scenario(task("a"), task("b"), events=[{"after_round": 1, "refute": "b"}]))
    assert decisions(run, "try") == [("fresh_summary", "hypothesis_refuted", "alternatives")]
    assert (believes(events, "try/a"), run.ok) == (set(), True)


def test_with_no_complete_branch_each_is_decided_for_on_its_own():
    run = relevo.simulate(scenario(task("a", "x", "y"), task("b", "z")), faults=["try/a:crash@2", "try/b:overflow"])
    assert (decisions(run, "try/a")[0][0], decisions(run, "try/b")[0][0]) == ("resume", "fresh_summary")
    assert (run.status, run.metrics.repeated_calls, run.ok) == ("complete", 0, True)


def test_a_change_reopens_the_winner_and_never_a_loser():
    branches = task("a", step("x", source="f")), task("b", step("y", source="f"))
    run, events = traced(scenario(*branches, events=[{"after_round": 3, "change": "f"}]))
    assert [e["task"] for e in events("subagent.start") if e["attempt"] == 2] == ["try", "try/a"]
    assert (run.metrics.correct, run.ok) == (True, True)


def test_always_resume_runs_the_alternatives_in_turn_in_the_one_session():
    run, events = traced(scenario(task("a", "x"), task("b", "y")), policy="always-resume")
    assert (believes(events, "try/b"), believes(events, "ship")) == ({"b", "x"}, {"b", "x", "y"})
    assert run.metrics.seconds == 3


def test_a_losing_branchs_effects_stay_in_the_summary():
    run = relevo.simulate(scenario(task("a"), task("b", {"tool": "email", "effect": True})))
    assert [(effect.task, effect.tool) for effect in run.summary.effects] == [("try/b", "email")]


def test_a_branch_that_refutes_its_own_idea_does_not_touch_its_siblings():
    async def doubter(ctx):
        ctx.suppose("idea")
        ctx.refute("idea", "not here")

    async def believer(ctx):
        await anyio.sleep(1)
        assert not ctx.summary.discarded
        ctx.confirm("idea")
        ctx.score(1)

    run = relevo.simulate([Task("try", alternatives=[Task("a", doubter), Task("b", believer)])])
    assert (keys(run.summary.confirmed), keys(run.summary.discarded), run.ok) == ({"idea"}, {"try/a"}, True)


def test_a_shared_premise_that_a_branch_refutes_falls_for_all():
    async def base(ctx):
        ctx.suppose("premise")

    async def idle(ctx):
        ctx.score(1)

    async def doubter(ctx):
        ctx.refute("premise", "measured")

    fork = Task("try", alternatives=[Task("a", idle), Task("b", doubter)], after=["base"])
    assert "premise" in keys(relevo.simulate([Task("base", base), fork]).summary.discarded)


def test_a_branch_cannot_alter_the_history_of_another():
    async def base(ctx):
        ctx.remember({"read by": []})

    async def branch(ctx):
        ctx.history[0]["read by"].append(ctx.task)
        seen.append(ctx.history[0]["read by"])

    seen = []
    fork = Task("try", alternatives=[Task("a", branch), Task("b", branch)], after=["base"], session="base")
    relevo.simulate([Task("base", base), fork])
    assert seen == [["try/a"], ["try/b"]]


def test_a_branch_does_not_fork_from_a_context_that_was_flagged_after_the_decision():
    editor = task("editor", {"tool": "edit", "source": "s", "effect": True})
    nested = {"id": "nested", "alternatives": [task("x"), task("y")]}
    run = relevo.simulate(scenario(editor, nested), faults=["try/editor:crash"])
    assert decisions(run, "try/nested/x") == [("fresh_summary", "file_changed")]
    assert run.violations == []


def test_a_branch_whose_every_claim_was_refuted_does_not_win_on_its_score():
    branches = task("a", "x", score=9), task("b", step("y", takes=5), score=1)
    run = relevo.simulate(scenario(*branches, events=[{"at": 3, "refute": "x"}]))
    assert keys(run.summary.confirmed) == {"b", "y"}
    assert "as all of its claims were discarded" in run.summary.text


def test_a_branch_that_has_what_the_task_expects_beats_a_higher_score():
    async def boaster(ctx):
        ctx.score(9)

    async def worker(ctx):
        ctx.confirm("fix")

    run = relevo.simulate([Task("try", alternatives=[Task("a", boaster), Task("b", worker)], expects=["fix"])])
    assert (run.status, keys(run.summary.discarded)) == ("complete", {"try/a"})
