"""A fork from the last valid point."""

import json
from pathlib import Path

import anyio
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import decisions, step, task

import relevo
from relevo import Decision, Reason, Session, Task
from relevo.cli import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study(*changes, **fix):
    reads = [step(name, source=name, tokens=tokens) for name, tokens in {"a": 9000, "b": 500, "c": 70}.items()]
    return {
        "model": {"reread": 1},
        "tasks": [
            task("study", *reads),
            task("fix", step("done", needs=["a"]), session="study", after=["study"]) | fix,
        ],
        "events": [{"after_round": number, "change": source} for number, source in enumerate(changes, 1)],
    }


def signals_of(scenario, **options):
    seen = []

    def policy(signals):
        seen.append(signals)
        return relevo.decide(signals, policy="rewind")

    assert relevo.simulate(scenario, policy=policy, **options).ok
    return seen


def test_a_policy_is_told_what_each_way_would_keep():
    first = signals_of(study("b"))[0]
    assert (first.rewind_tokens, first.rewind_read_tokens, first.read_tokens, first.reads) == (9000, 9000, 9070, 2)


def test_a_rewound_session_can_go_further_back():
    assert [each.rewind_tokens for each in signals_of(study("c", "b")) if each.flags] == [9500, 9000]


def test_the_kept_tokens_are_read_from_the_cache_and_the_summary_is_paid_for():
    scenario = study("c") | {"tasks": study()["tasks"][:1]}
    before = 9570 * 1.25 + (9000 + 9500) * 0.1
    after = 9500 * 0.1 + 600 * 1.25 + 10100 * 0.1 + 70 * 1.25
    assert relevo.simulate(scenario, policy="rewind").metrics.cost == pytest.approx(before + after)


def test_branches_fork_from_the_rewound_session():
    scenario = study("c", steps=[], alternatives=[task("x", "done"), task("y", "done")])
    scenario["tasks"][0]["steps"][2].pop("confirms")
    run = relevo.simulate(scenario, policy="rewind")
    assert decisions(run, "fix") == [("fork", "file_changed", "alternatives", "rewound")] and run.ok


def test_a_rewind_that_is_not_possible_is_a_fresh_summary():
    run = relevo.simulate(study("a"), policy=lambda _: Decision(action="fork", reasons=[Reason(code="rewound")]))
    assert [decisions(run, name)[0] for name in ("study", "fix")] == [("fresh_summary", "no_valid_point"), ("fork",)]
    assert run.ok


@pytest.mark.parametrize("limit", [{"policy.max_age": 0, "model.pause": 5}, {"policy.max_context_tokens": 9000}])
def test_the_other_rules_still_hold(limit):
    assert decisions(relevo.simulate(study("c"), policy="rewind", settings=limit), "study")[0][0] == "fresh_summary"


def test_the_invariants_catch_a_cut_that_comes_too_late(monkeypatch):
    monkeypatch.setattr("relevo.agents.state.sessions.last_valid_point", lambda log, _: len(log) - 1)
    assert {each.invariant for each in relevo.simulate(study("c"), policy="rewind").violations} == {
        "no_poisoned_context"
    }


def test_the_story_and_the_report_show_it():
    Path("s.json").write_text(json.dumps(study("c")))
    told = CliRunner().invoke(main, ["run", "s.json", "--force", "study@2=rewind"]).stdout
    assert "study rewinds" in told
    CliRunner().invoke(main, ["run", "s.json", "--report", "r.html"])
    assert Path("r.html").read_text().count('href="#i-rewind"') == 1  # One of the choices.


def test_explore_finds_nothing_against_it():
    assert relevo.explore(study(), policy="rewind", runs=100).ok


ACTIONS = st.lists(st.tuples(st.sampled_from(["read", "read", "edit", "suppose"]), st.sampled_from("abc")), max_size=7)


@settings(max_examples=200)
@given(ACTIONS, st.sampled_from(["change", "refute"]), st.sampled_from("abc"))
def test_the_history_is_a_prefix_with_nothing_that_is_untrue(actions, event, target):
    async def first(ctx):
        for place, (verb, name) in enumerate(actions if ctx.attempt == 1 else ()):
            if verb != "suppose":
                await ctx.call(verb, anyio.sleep, 1, source=name, effect=verb == "edit" and str(place))
            ctx.remember((verb, name))
            if verb == "suppose":
                ctx.suppose(name, because=[])

    async def second(ctx):
        histories.append(ctx.history)

    histories = []
    tasks = [Task("first", first), Task("second", second, session="first", after=["first"])]
    assert relevo.simulate(tasks, events=[{"after_round": 1, event: target}], policy="rewind").ok
    kept = histories[0]
    dropped = actions[len(kept) :]
    untrue = [("suppose", target)] if event == "refute" else [("read", target), ("edit", target)]
    assert kept == actions[: len(kept)] and not set(kept) & set(untrue)
    assert not [name for verb, name in kept if verb != "suppose" and ("edit", name) in dropped]
    if dropped and not any(verb == "edit" for verb, _ in actions):
        assert dropped[0] in untrue or ("suppose" in [verb for verb, _ in dropped[:2]])


def test_what_was_seen_after_the_point_is_in_the_summary():
    @relevo.tool(source="{name}")
    async def read(name):
        return name.upper() * 3

    async def body(ctx):
        if ctx.attempt == 1:
            for name in "abc":
                await read(name)
            ctx.changed("b")
            raise relevo.ToolError("crash", "it broke")
        return ctx.summary.text

    answer = relevo.simulate([Task("t", body)], policy="rewind").rounds[-1].outcomes[0].answer
    assert [text in answer for text in ("AAA", "BBB", "CCC")] == [False, False, True]


def asking(name):
    return {"role": "assistant", "content": [{"type": "tool_use", "id": name, "name": "read", "input": {}}]}


LOOPS = {
    "observes first": lambda name: ["observe", name],
    "remembers first": lambda name: [name, "observe"],
    "answers": lambda name: ["observe", {"role": "assistant", "content": name}],
    "uses tools": lambda name: [asking(name), "observe", {"role": "user", "content": name}],
}


@pytest.mark.parametrize("turn", LOOPS.values(), ids=LOOPS)
@pytest.mark.parametrize("go_on", [Session.rewind, lambda session: session.fork("again")])
def test_a_stored_session_is_cut_between_turns(turn, go_on):
    with Session("s", store="s.db") as session:
        for name in "abc":
            Path(name).write_text(name)
            for item in turn(name):
                session.observe(f"file:{name}") if item == "observe" else session.remember(item)
            session.confirm(name, because=[f"file:{name}"])
    Path("b").write_text("changed")
    with Session("s", store="s.db") as session:
        assert session.decision(policy="rewind").move == "rewind"
        name = go_on(session).name
    with Session(name, store="s.db") as session:
        assert session.history == [item for item in turn("a") if item != "observe"]
        assert ([session.knows(key) for key in "abc"], session.decision().action) == ([True, False, True], "resume")
        Path("a").write_text("changed")
        assert session.decision(policy="rewind").action == "fresh_summary"


def test_a_message_that_made_two_claims_goes_with_either():
    session = Session("s")
    session.observe("doc", version=1)
    session.remember("The pool has 5, and I blame DNS")
    session.confirm("pool")
    session.suppose("dns")
    session.refute("dns")
    rewound = session.rewind()
    assert (rewound.history, rewound.knows("pool")) == ([], True)


def test_a_step_may_be_called_model():
    scenario = study("c")
    scenario["tasks"][0]["steps"].insert(0, {"tool": "model", "tokens": 1})
    assert signals_of(scenario)[0].rewind_tokens == 9501


def test_what_is_remembered_during_a_call_goes_with_the_claim_that_follows():
    histories = []

    async def first(ctx):
        await ctx.call("read", anyio.sleep, 1, source="a")
        ctx.remember("a is fine")
        async with anyio.create_task_group() as group:
            group.start_soon(ctx.call, "search", anyio.sleep, 2)
            await anyio.sleep(1)
            ctx.remember("I blame DNS")
        ctx.suppose("dns")

    async def second(ctx):
        histories.append(ctx.history)

    tasks = [Task("first", first), Task("second", second, session="first", after=["first"])]
    relevo.simulate(tasks, events=[{"after_round": 1, "refute": "dns"}], policy="rewind")
    assert histories == [["a is fine"]]
