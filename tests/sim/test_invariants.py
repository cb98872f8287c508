"""Each invariant catches a coordinator that is broken on purpose, and none fires on the real one."""

import asyncio

import anyio
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import keys, outcomes, task

import relevo
from relevo import Task
from relevo.agents.calls import AttemptScope
from relevo.agents.runtime import coordinator
from relevo.agents.runtime.attempt import Attempt
from relevo.agents.session import outcomes as outcomes_module
from relevo.agents.state import TaskState, effects
from relevo.schemas.fault import FailureKind


def broken(run):
    return {violation.invariant for violation in run.violations}


def test_never_silent_catches_a_supervisor_that_drops_a_failure(monkeypatch):
    finish = Attempt._finish
    monkeypatch.setattr(Attempt, "_finish", lambda attempt, raised: raised or finish(attempt, raised))
    assert "never_silent" in broken(relevo.simulate("tool-timeout"))


def test_never_silent_catches_a_supervisor_that_calls_any_return_complete(monkeypatch):
    monkeypatch.setattr(outcomes_module, "_pending", lambda *_: [])
    assert broken(relevo.simulate({"tasks": [task("a", "x")]}, faults=["a:silent"])) == {"never_silent"}


def test_nothing_lost_catches_a_parent_that_forgets_its_children(monkeypatch):
    monkeypatch.setattr(TaskState, "subtree", lambda task, **_: [task])
    details = [v.detail for v in relevo.simulate("middle-timeout").violations if v.invariant == "nothing_lost"]
    assert "the outcome of lead lacks errors, which lead/web had recorded" in details


def test_no_orphans_catches_a_supervisor_that_leaves_calls_running(monkeypatch):
    async def body(ctx):
        await asyncio.gather(ctx.call("slow", anyio.sleep, 5), ctx.call("broken", anyio.sleep, 1))

    monkeypatch.setattr(AttemptScope, "_cancel_children", lambda _: anyio.sleep(0))
    run = relevo.simulate([Task("a", body)], faults=["a:crash@broken"])
    assert [v.detail for v in run.violations] == ["slow was still running after attempt 1 of a had ended"]


def test_no_orphans_catches_an_agent_that_leaks_a_task():
    leaked = []

    async def body(ctx):
        leaked.append(asyncio.create_task(anyio.sleep_forever()))

    assert broken(relevo.simulate([Task("a", body)])) == {"no_orphans"}


def test_no_poisoned_context_catches_a_ledger_that_retracts_nothing(monkeypatch):
    monkeypatch.setattr("relevo.agents.state.ledger.Ledger._retract", lambda *_, **__: None)
    assert broken(relevo.simulate("lost-morning")) == {"no_poisoned_context", "nothing_stale"}


def test_no_poisoned_context_catches_a_summary_that_keeps_the_poison(monkeypatch):
    monkeypatch.setattr("relevo.agents.session.Lifecycle.valid_claims", lambda _, session: session.entries[:])
    assert broken(relevo.simulate("lost-morning")) == {"no_poisoned_context"}


def test_forks_isolated_catches_a_coordinator_that_merges_every_branch(monkeypatch):
    def hand_up(lifecycle, parent, children):
        claims = [claim for child in children for claim in lifecycle.state.tasks.valid_claims(child)]
        lifecycle.add_to_context(lifecycle.state.sessions.by_record[parent.session], claims)

    monkeypatch.setattr(coordinator, "hand_up", hand_up)
    assert broken(relevo.simulate("two-approaches")) == {"forks_isolated"}


def test_effects_once_catches_a_coordinator_that_takes_a_timeout_for_a_no(monkeypatch):
    monkeypatch.setattr(effects, "NEVER_RAN", ("timeout",))
    assert broken(relevo.simulate("lost-charge")) == {"effects_once"}


def test_terminates_catches_a_supervisor_that_sets_no_deadline(monkeypatch):
    async def shielded(attempt, work=Attempt._work):
        with anyio.CancelScope(shield=True):
            await work(attempt)

    monkeypatch.setattr(Attempt, "_work", shielded)
    assert broken(relevo.simulate("tool-timeout")) == {"terminates"}


SOURCES = ["s0", "s1", "s2"]
KEYS = [f"k{n}" for n in range(10)]


@st.composite
def task_lists(draw, paths, prefix="", visible=(), are_branches=False):
    tasks, handed_on = [], {}
    for number in range(draw(st.integers(1 + are_branches, 3))):
        name, script = f"t{number}", {"timeout": draw(st.sampled_from([3, 8, 600])), "score": draw(st.integers(0, 2))}
        paths.append(prefix + name)
        if handed_on and not are_branches:
            script["after"] = draw(st.lists(st.sampled_from(list(handed_on)), unique=True))
            script["session"] = draw(st.sampled_from([name, *handed_on]))
        known = [key for other in script.get("after", []) for key in handed_on[other]]
        shape = draw(
            st.sampled_from(["steps", "steps", "subtasks", "alternatives"][: 4 if prefix.count("/") < 2 else 1])
        )
        for _ in range(0 if shape == "alternatives" else draw(st.integers(0, 4))):
            step = {"tool": "t", "takes": draw(st.integers(0, 3)), "effect": draw(st.integers(0, 5)) == 0}
            step["needs"] = draw(st.lists(st.sampled_from([*visible, *known]), max_size=2)) if visible or known else []
            step["source"] = draw(st.sampled_from([None, *SOURCES]))
            known.append(draw(st.sampled_from(KEYS)))
            step[draw(st.sampled_from(["confirms", "supposes", "decides"]))] = known[-1]
            script.setdefault("steps", []).append(step)
        if shape != "steps":
            script[shape] = draw(task_lists(paths, f"{prefix}{name}/", [*visible, *known], shape == "alternatives"))
        handed_on[name] = known
        tasks.append({"id": name, **script})
    return tasks


@st.composite
def scenarios(draw):
    paths = []
    tasks = draw(task_lists(paths))
    fault = st.builds(
        "{}:{}@{},times={}".format,
        st.sampled_from([*paths, "*"]),
        st.sampled_from(FailureKind.__args__),
        st.integers(1, 3),
        st.sampled_from([1, 2, "always"]),
    )
    when = st.fixed_dictionaries({"after_round": st.integers(1, 4)}) | st.fixed_dictionaries({"at": st.integers(0, 12)})
    whats = [("change", SOURCES), ("refute", KEYS), ("revert", KEYS), ("pause", ["1h", "9d"])]
    what = st.one_of(st.fixed_dictionaries({name: st.sampled_from(values)}) for name, values in whats)
    events = st.lists(st.builds(dict.__or__, when, what), max_size=4)
    return {"tasks": tasks, "faults": draw(st.lists(fault, max_size=4)), "events": draw(events)}


@settings(max_examples=200)
@given(scenarios(), st.integers(0, 99), st.sampled_from(["default", "always-fresh", "rewind", "cost-aware"]))
def test_the_invariants_hold_whatever_happens(scenario, seed, policy):
    run = relevo.simulate(scenario, seed=seed, policy=policy, shuffle=True)
    assert (run.violations, run.stopped) == ([], None)
    assert run.metrics.correct == (run.status == "complete")
    summary = run.summary
    listed = [(item.task, item.key) for item in (*summary.confirmed, *summary.hypotheses, *summary.discarded)]
    assert len(set(listed)) == len(listed) and keys(summary.pending).isdisjoint(keys(summary.confirmed))
    assert not any(
        found.error and found.error.kind == "crash" and "broke" not in found.error.message for found in outcomes(run)
    )


@settings(max_examples=60)
@given(scenarios(), st.sampled_from(["always-resume", "age-only"]))
def test_a_careless_policy_breaks_nothing_but_its_own_context(scenario, policy):
    assert broken(relevo.simulate(scenario, policy=policy)) <= {"no_poisoned_context"}
