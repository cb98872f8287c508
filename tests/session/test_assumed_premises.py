"""A model's claim that names no premises may not rest on the finding that is refuted."""

from relevo import Task, simulate
from relevo.agents.runtime import claim_for_model

REFUTE = [{"after_round": 1, "refute": "first"}]


async def model(ctx):
    claims = {"first": None, "unnamed": None, "on-unnamed": ["unnamed"], "on-both": ["unnamed", "first"]}
    for key, because in claims.items():
        if not ctx.knows(key) and ctx.retracted(key) != "discarded" and (key != "on-both" or ctx.attempt == 1):
            claim_for_model(ctx, "finding", key, f"attempt {ctx.attempt}", because)


def test_it_is_checked_again_with_what_rests_on_it():
    run = simulate([Task("t", model)], events=REFUTE)
    assert {claim.key: claim.text for claim in run.summary.confirmed} == dict.fromkeys(
        ["unnamed", "on-unnamed"], "attempt 2"
    )
    assert {item.key for item in run.summary.discarded} == {"first", "on-both"}
    assert run.ok and run.metrics.correct


def test_until_then_it_is_pending():
    summary = simulate([Task("t", model)], events=REFUTE, max_rounds=1).summary
    assert ([item.key for item in summary.pending], summary.confirmed) == (["unnamed", "on-unnamed"], [])


def test_it_can_be_refuted_itself_afterwards():
    run = simulate([Task("t", model)], events=[*REFUTE, {"after_round": 1, "refute": "unnamed"}])
    assert {item.key for item in run.summary.discarded} == {"first", "unnamed", "on-unnamed", "on-both"}
