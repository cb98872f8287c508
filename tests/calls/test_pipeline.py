"""A call that is begun and ended from callbacks meets the same stages as one that the pipeline runs."""

import anyio
import pytest
from kit import outcome

import relevo
from relevo.agents.calls import PendingCall
from relevo.agents.runtime import begin_call, end_call


def agent(ran, seconds=1):
    async def body(ctx):
        call = PendingCall("charge", args=(84,), effect=True)
        await begin_call(ctx, call)
        if not call.is_answered:
            ran.append(ctx.attempt)
            await anyio.sleep(seconds)
            await end_call(ctx, call, "paid")
        await ctx.call("receipt", anyio.sleep, 1)
        ctx.confirm("charge", call.result)

    return [relevo.Task("t", body, timeout=5)]


@pytest.mark.parametrize(
    ("fault", "attempts_that_ran", "status"),
    [
        ("crash@receipt", [1], "done"),
        ("rate_limit", [2], "done"),
        ("lost_reply", [1], "unknown"),
        ("hang", [], "unknown"),
    ],
)
def test_faults_and_effects_apply(fault, attempts_that_ran, status):
    ran = []
    run = relevo.simulate(agent(ran), faults=[f"t:{fault}"])
    assert (ran, run.summary.effects[0].status, run.violations) == (attempts_that_ran, status, [])
    assert [claim.text for claim in run.summary.confirmed] == (["paid"] if status == "done" else [])


def test_a_call_whose_end_never_comes_ends_with_its_attempt_and_is_blamed():
    run = relevo.simulate(agent([], seconds=60))
    error = outcome(run, "t").error
    assert (error.kind, error.where.tool, error.unknown_effects, run.violations) == (
        "timeout",
        "charge",
        ["charge"],
        [],
    )
