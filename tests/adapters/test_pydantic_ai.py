import pytest
from adapters.frameworks import confirm, ping, use
from kit import keys, outcome

from relevo import Task

pai = pytest.importorskip("pydantic_ai")
errors = pai.exceptions


@pytest.mark.parametrize(
    ("error", "kind", "retry_after"),
    [
        (errors.ModelHTTPError(429, "m", headers={"retry-after": "90"}), "rate_limit", 90),
        (errors.ModelHTTPError(401, "m"), "denied", None),
        (errors.ModelHTTPError(403, "m"), "denied", None),
        (errors.ModelHTTPError(500, "m"), "crash", None),
        (errors.ModelHTTPError(400, "m", {"code": "context_length_exceeded"}), "overflow", None),
        (errors.ModelHTTPError(400, "m", "unknown parameter"), "crash", None),
        (errors.ModelRateLimitError("m", "slow down", retry_after=7), "rate_limit", 7),
        (errors.ModelQuotaExceededError("m", "no credit"), "denied", None),
        (errors.ModelContextWindowExceededError("m", "too long"), "overflow", None),
        (errors.ModelTimeoutError("m", "no answer"), "timeout", None),
        (errors.UnexpectedModelBehavior("not JSON"), "malformed", None),
    ],
)
def test_a_providers_error_has_its_kind_and_blames_the_request(pydantic_ai, check_error, error, kind, retry_after):
    check_error(pydantic_ai, error, kind, retry_after)


def test_the_request_limit_leaves_the_findings_and_the_next_attempt_goes_on(pydantic_ai):
    agent = pydantic_ai.agent(*map(confirm, "abc"), usage_limits=pai.UsageLimits(request_limit=2))
    run = pydantic_ai.run([Task("t", agent)])
    assert (outcome(run, "t").error.kind, keys(outcome(run, "t").confirmed)) == ("incomplete", {"a", "b"})
    assert (run.status, keys(run.summary.confirmed)) == ("complete", set("abc"))


def test_output_that_never_fits_its_type_is_malformed(pydantic_ai):
    run = pydantic_ai.run([Task("t", pydantic_ai.agent(output_type=int), max_attempts=1)])
    assert outcome(run, "t").error.kind == "malformed"


def test_the_body_returns_the_frameworks_result_and_passes_its_options(pydantic_ai):
    async def whose(ctx: pai.RunContext[str]):
        return ctx.deps

    agent, results = pydantic_ai.agent(use("whose"), tools=[whose], deps="OURS"), []

    async def body(ctx):
        results.append(await agent(ctx))

    pydantic_ai.run([Task("t", body)])
    assert results[0].output == "Done." and "OURS" in agent.model.requests[-1]


def test_model_retry_still_reaches_the_model_but_cannot_repeat_an_effect(pydantic_ai):
    charges = []

    async def charge():
        charges.append(1)
        raise pai.ModelRetry("TRY AGAIN")

    agent = pydantic_ai.agent(use("charge"), use("charge"), tools=[charge], effects=["charge"])
    run = pydantic_ai.run([Task("t", agent)])
    assert "TRY AGAIN" in agent.model.requests[1]
    assert (charges, outcome(run, "t").error.unknown_effects) == ([1], ["charge"])


def test_a_capability_that_retries_tools_cannot_repeat_an_effect(pydantic_ai):
    class Twice(pai.capabilities.AbstractCapability):
        async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
            await handler(args)
            return await handler(args)

    charges = []

    async def charge():
        charges.append(1)

    agent = pydantic_ai.agent(use("charge"), tools=[charge], effects=["charge"], agent={"capabilities": [Twice()]})
    assert (pydantic_ai.run([Task("t", agent)]).status, charges) == ("complete", [1])


def test_waiting_for_approval_is_not_success_and_leaves_no_effect_in_doubt(pydantic_ai):
    async def charge():
        raise pai.ApprovalRequired

    output = [str, pai.DeferredToolRequests]
    agent = pydantic_ai.agent(use("charge"), tools=[charge], effects=["charge"], output_type=output)
    error = outcome(pydantic_ai.run([Task("t", agent)]), "t").error
    assert (error.kind, error.unknown_effects) == ("denied", [])


def test_a_history_that_the_agent_has_trimmed_is_resumed_as_trimmed(pydantic_ai):
    def forget(messages):
        return [messages[0], *messages[3:]] if len(messages) == 5 and "PONG" in repr(messages) else messages

    trimming = [pai.capabilities.ProcessHistory(forget)]
    agent = pydantic_ai.agent(use("ping"), confirm("a"), [], confirm("b"), tools=[ping], capabilities=trimming)
    pydantic_ai.run([Task("t", agent, expects=["b"])])
    assert "PONG" not in agent.model.requests[3] and "Recorded a" in agent.model.requests[3]
