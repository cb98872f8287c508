"""The invariants, and a witness of its own, over Python agents that leave everything at its default."""

from collections import Counter

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import relevo
from relevo import Task
from relevo.agents.session import Summarizer
from relevo.schemas.fault import FailureKind

SOURCES = st.sampled_from(["s0", "s1"])
KEYS = st.sampled_from(["k0", "k1", "k2"])
CLAIMS = st.tuples(st.sampled_from(["confirm", "confirm", "suppose", "replace"]), KEYS)
ACTIONS = st.one_of(
    st.tuples(st.sampled_from(["read", "read", "edit", "changed"]), SOURCES),
    CLAIMS,
    CLAIMS,
    st.tuples(st.just("refute"), KEYS),
    st.tuples(st.sampled_from(["wait", "send"]), st.integers(1, 4)),
)
SCRIPTS = st.lists(ACTIONS, max_size=7)
SHAPES = st.sampled_from(["plain", "plain", "subtask", "alternatives"])
SPECS = st.lists(
    st.tuples(SCRIPTS, SCRIPTS, SHAPES, st.sampled_from(["x", "y", None]), st.booleans()), min_size=1, max_size=4
)
FAULTS = st.lists(
    st.builds("*:{}@{}".format, st.sampled_from(FailureKind.__args__), st.integers(1, 4)),
    max_size=1,
)
CHANGES = st.lists(st.tuples(st.integers(0, 12).map(lambda t: t + 0.3), SOURCES), max_size=3)


def agent(script, sent, each_step, subtask=None):
    async def send(*what):
        sent[what] += 1
        await anyio.sleep(1)

    async def body(ctx):
        seen = {}
        for place, (verb, what) in enumerate(script):
            if verb == "read":
                seen[what] = anyio.current_time()
                await ctx.call("read", anyio.sleep, 1, source=what)
            elif verb in ("edit", "send"):
                await ctx.call(verb, send, ctx.task, place, source=what if verb == "edit" else None, effect=True)
            elif verb == "wait":
                await anyio.sleep(what)
            elif verb in ("changed", "refute"):
                seen.pop(what, None)
                getattr(ctx, verb)(what)
            else:
                write = ctx.suppose if verb == "suppose" else ctx.confirm
                write(what, " ".join(f"{source}@{t}" for source, t in seen.items()), replaces=verb == "replace")
            if subtask and place == len(script) // 2:
                await ctx.delegate([subtask])
            each_step(ctx)

    return body


def tasks_of(specs, sent, each_step=lambda ctx: None):
    for n, (script, other, shape, session, waits) in enumerate(specs):
        terms = {"session": session, "after": [f"t{n - 1}"] if n and waits else []}
        second = Task("b", agent(other, sent, each_step))
        if shape == "alternatives":
            yield Task(f"t{n}", alternatives=[Task("a", agent(script, sent, each_step)), second], **terms)
        else:
            yield Task(f"t{n}", agent(script, sent, each_step, second if shape == "subtask" else None), **terms)


@settings(max_examples=200)
@given(SPECS, FAULTS, CHANGES, st.sampled_from(["default", "rewind", "rewind", "always-fresh", "always-resume"]))
def test_nothing_shown_was_read_before_a_change_and_no_effect_runs_twice(specs, faults, changes, policy):
    sent = Counter()
    events = [{"at": t, "change": source} for t, source in changes]
    run = relevo.simulate(list(tasks_of(specs, sent)), faults=faults, events=events, policy=policy)
    allowed = {"no_poisoned_context"} if policy == "always-resume" else set()
    assert [violation for violation in run.violations if violation.invariant not in allowed] == []
    assert run.metrics.correct == (run.status == "complete" and not run.summary.failed_calls)
    assert set(sent.values()) <= {1}
    for claim in run.summary.confirmed + run.summary.hypotheses:
        for source, _, read_at in (word.partition("@") for word in claim.text.split()):
            assert not [t for t, changed in changes if changed == source and float(read_at) < t < run.metrics.seconds]


def gathered_anew(ctx):
    return Summarizer(ctx._state).summarize(ctx._session, [ctx._task])


@settings(max_examples=100)
@given(SPECS, FAULTS, CHANGES)
def test_a_summary_that_builds_on_an_earlier_one_is_as_if_gathered_anew(specs, faults, changes):
    pairs = []
    tasks = list(tasks_of(specs, Counter(), lambda ctx: pairs.append((ctx.summary, gathered_anew(ctx)))))
    relevo.simulate(tasks, faults=faults, events=[{"at": t, "change": source} for t, source in changes])
    assert [built for built, _ in pairs] == [anew for _, anew in pairs]


@pytest.mark.parametrize("session", ["one", None])
def test_a_long_chains_summary_keeps_its_early_decision_and_expected_key(session):
    async def body(ctx):
        pairs.append((ctx.summary, gathered_anew(ctx)))
        (ctx.decide if ctx.task == "1" else ctx.confirm)(f"k{ctx.task}", "Text")

    pairs, expects = [], {2: ["k2"], 99: ["k3"]}
    chain = [
        Task(str(n), body, session=session, after=[str(n - 1)] if n else [], expects=expects.get(n, ()))
        for n in range(100)
    ]
    relevo.simulate(chain, max_rounds=100)
    assert all(built == anew for built, anew in pairs)
    last = pairs[-1][0]
    assert [line.split()[1] for line in last.text.splitlines()[:4]] == ["[k1]", "[k2]", "[k3]", "[k73]"]
    assert len(last.confirmed) == 99
