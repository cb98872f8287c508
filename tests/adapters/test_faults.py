"""What a fault does to an adapted agent, and which faults are refused."""

import pytest
from adapters.frameworks import use
from kit import outcome

from relevo import Task

RAISED = {"timeout": "timeout", "crash": "crash", "cancel": "cancelled", "silent": "incomplete"}
RAISED |= {kind: kind for kind in ("rate_limit", "denied", "malformed", "overflow")}


def struck(framework, fault, timeout=30, **terms):
    """The run, the agent's model, and how often its tool ran."""
    ran = []

    async def pay():
        ran.append("pay")
        return "REAL"

    agent = framework.agent(use("pay"), tools=[pay], **terms)
    run = framework.run([Task("t", agent, max_attempts=1, timeout=timeout, expects=["a"])], faults=[f"t:{fault}"])
    return run, agent.model, len(ran)


@pytest.mark.parametrize("effects", [[], ["pay"]])
@pytest.mark.parametrize(("value", "shown"), [('{"rows": ["FAKE"]}', "FAKE"), ('"FAKE"', "FAKE"), ("null", "")])
def test_the_value_reaches_the_model_as_the_tools_result(in_process, effects, value, shown):
    run, model, ran = struck(in_process, f"returns@pay,value={value}", effects=effects)
    assert (ran, outcome(run, "t").answer) == (0, "Done.")
    assert shown in model.requests[1]
    assert "done before" not in model.requests[1]


def test_returns_is_refused_on_a_model_request(in_process):
    run, model, _ = struck(in_process, 'returns@model,value="Hello"')
    error = outcome(run, "t").error
    assert (error.kind, model.requests) == ("denied", [])
    assert "cannot inject the fault t:returns@model" in error.message


@pytest.mark.parametrize("at", ["pay", "model"])
@pytest.mark.parametrize("kind", RAISED)
def test_a_fault_that_raises_stops_claude_code_before_its_tool(claude, kind, at):
    run, _, ran = struck(claude, f"{kind}@{at}")
    assert (outcome(run, "t").error.kind, ran, run.warnings) == (RAISED[kind], 0, [])


@pytest.mark.parametrize(
    ("fault", "timeout", "kind", "runs"),
    [("lost_reply@pay", 30, "timeout", 1), ("slow@pay,delay=0.1", 30, "incomplete", 1), ("hang@pay", 5, "timeout", 0)],
)
def test_claude_codes_tools_can_be_delayed_or_lose_their_reply(claude, fault, timeout, kind, runs):
    run, _, ran = struck(claude, fault, timeout)
    assert (outcome(run, "t").error.kind, ran) == (kind, runs)


@pytest.mark.parametrize(
    "fault", ["returns@pay,value=1", "returns@model,value=1", "hang@model", "slow@model", "lost_reply@model"]
)
def test_a_fault_that_claude_code_cannot_take_is_refused(claude, fault):
    run, _, ran = struck(claude, fault, effects=["pay"])
    error = outcome(run, "t").error
    assert (error.kind, error.unknown_effects, ran) == ("denied", [], 0)
    assert f"cannot inject the fault t:{fault}" in error.message
