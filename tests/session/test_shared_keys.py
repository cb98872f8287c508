"""Several tasks or sessions may use one key, each for a claim of its own."""

import anyio
import pytest
from kit import outcome

import relevo
from relevo import Task
from relevo.agents.session import claims

NAMES = ("web", "db", "queue")


def finder(name, expects=("cause",)):
    async def body(ctx):
        if not ctx.knows("cause"):
            await ctx.call("look", anyio.sleep, 1, source=f"log:{name}")
            ctx.confirm("cause", f"{name} is out of memory")

    return Task(name, body, expects=expects)


def lead(expects=("cause",)):
    return Task("lead", lambda ctx: ctx.delegate(finder(name, expects) for name in NAMES))


def found(claims):
    return sorted((claim.task, claim.text) for claim in claims)


ALL = sorted((f"lead/{name}", f"{name} is out of memory") for name in NAMES)


@pytest.mark.parametrize("expects", [["cause"], []])
@pytest.mark.parametrize("faults", [[], ["lead/db:crash"]])
def test_each_siblings_claim_reaches_the_parent_and_the_summary(faults, expects):
    run = relevo.simulate([lead(expects)], faults=faults)
    assert found(run.summary.confirmed) == found(run.rounds[-1].outcomes[0].confirmed) == ALL
    assert run.ok and "Confirmed [cause] db is out of memory (from lead/db)" in run.summary.text


def test_a_subtask_does_not_take_an_earlier_ones_claim_for_what_it_expects():
    async def in_turn(ctx):
        for name in NAMES:
            await ctx.delegate([finder(name)])

    assert found(relevo.simulate([Task("lead", in_turn)]).summary.confirmed) == ALL


def test_the_invariant_sees_one_of_them_go_missing(monkeypatch):
    monkeypatch.setattr(claims, "latest_of_each_task", lambda found: {("", c.key): c for c in found})
    assert [each.invariant for each in relevo.simulate([lead()]).violations] == ["nothing_lost"] * 2


def test_a_claim_that_names_a_shared_key_rests_on_every_claim_under_it():
    async def conclude(ctx):
        await ctx.delegate(map(finder, NAMES))
        ctx.confirm("verdict", because=["cause"])

    for name in NAMES:
        events = [{"after_round": 1, "change": f"log:{name}"}]
        run = relevo.simulate([Task("lead", conclude)], events=events, max_rounds=1)
        assert "verdict" in [item.key for item in run.summary.pending]


@pytest.mark.parametrize("refutes_after_s", [0, 5])
def test_refuting_my_own_claim_leaves_another_tasks_standing(refutes_after_s):
    async def guess(ctx):
        await anyio.sleep(refutes_after_s)
        ctx.suppose("cause", "A typo")
        ctx.refute("cause", "there is no typo")

    run = relevo.simulate([finder("db"), Task("docs", guess, expects=["cause"])])
    assert (run.status, run.ok, run.metrics.correct) == ("complete", True, True)
    assert found(run.summary.confirmed) == [("db", "db is out of memory")]
    assert found(run.summary.discarded) == [("docs", "A typo")]
    assert "the answer of docs only" in run.summary.text


def test_another_tasks_refutation_does_not_answer_what_i_expect():
    async def guess(ctx):
        ctx.suppose("cause", "A typo")
        ctx.refute("cause")

    run = relevo.simulate([Task("docs", guess), Task("db", lambda _: anyio.sleep(1), expects=["cause"])])
    assert outcome(run, "db").pending == ["cause"]


def test_sessions_in_one_store_keep_their_own_claims_under_a_key(tmp_path):
    store = tmp_path / "run.db"
    with relevo.Session("billing", store=store) as billing, relevo.Session("docs", store=store) as docs:
        billing.confirm("cause", "The pool is too small")
        docs.suppose("cause", "A typo")
        docs.refute("cause", "there is no typo")
    with relevo.Session("billing", store=store) as billing, relevo.Session("docs", store=store) as docs:
        assert (billing.retracted("cause"), docs.retracted("cause")) == (None, "discarded")
        assert billing.summary.text == "Confirmed [cause] The pool is too small"
