from types import SimpleNamespace

import pytest
from adapters.frameworks import Model, confirm, ping, use
from kit import keys, outcome

import relevo
from relevo import Task

agents = pytest.importorskip("langchain.agents")
middleware = pytest.importorskip("langchain.agents.middleware")
errors = pytest.importorskip("langchain_core.exceptions")


class StatusError(Exception):
    """Shaped as the errors of the providers' own SDKs are."""

    def __init__(self, status, message="", **headers):
        super().__init__(message)
        self.response = SimpleNamespace(status_code=status, headers={"retry-after": headers.get("retry_after")})


@pytest.mark.parametrize(
    ("error", "kind", "retry_after"),
    [
        (StatusError(429, retry_after="90"), "rate_limit", 90),
        (StatusError(429, retry_after="Thu, 01 Jan 2015 05:00:00 GMT"), "rate_limit", 0),
        (StatusError(401), "denied", None),
        (StatusError(400, "prompt is too long"), "overflow", None),
        (StatusError(500), "crash", None),
        (errors.ModelRateLimitError("slow down"), "rate_limit", None),
        (errors.ModelPermissionDeniedError("no"), "denied", None),
        (errors.ContextOverflowError("too long"), "overflow", None),
        (errors.ModelTimeoutError("no answer"), "timeout", None),
        (errors.OutputParserException("not JSON"), "malformed", None),
    ],
)
def test_a_providers_error_has_its_kind_and_blames_the_request(langgraph, check_error, error, kind, retry_after):
    check_error(langgraph, error, kind, retry_after)


def test_the_recursion_limit_leaves_the_findings_and_the_next_attempt_goes_on(langgraph):
    run = langgraph.run([Task("t", langgraph.agent(*map(confirm, "abc"), config={"recursion_limit": 5}))])
    assert (outcome(run, "t").error.kind, keys(outcome(run, "t").confirmed)) == ("incomplete", {"a", "b"})
    assert (run.status, keys(run.summary.confirmed)) == ("complete", set("abc"))


def test_middleware_that_retries_the_model_sees_the_providers_own_error(langgraph):
    retry = middleware.ModelRetryMiddleware(retry_on=(StatusError,), jitter=False, on_failure="error")
    options = {"middleware": [retry, langgraph.adapter.RelevoMiddleware()]}
    run = langgraph.run([Task("t", langgraph.agent(StatusError(429), agent=options), max_attempts=1)])
    assert (run.status, run.metrics.tool_calls) == ("complete", 2)


@pytest.mark.parametrize("order", [1, -1])
def test_middleware_that_retries_tools_cannot_repeat_an_effect_in_either_order(langgraph, order):
    charges = []

    async def charge():
        charges.append(1)
        raise ConnectionError("the reply was lost")

    options = {"middleware": [middleware.ToolRetryMiddleware(), langgraph.adapter.RelevoMiddleware()][::order]}
    run = langgraph.run([Task("t", langgraph.agent(use("charge"), tools=[charge], effects=["charge"], agent=options))])
    assert (charges, [effect.status for effect in run.summary.effects]) == ([1], ["unknown"])


def test_a_checkpointer_does_not_bring_back_what_a_fresh_summary_dropped(langgraph):
    from langgraph.checkpoint.memory import InMemorySaver

    terms = {"agent": {"checkpointer": InMemorySaver()}, "config": {"configurable": {"thread_id": "mine"}}}
    agent = langgraph.agent(use("ping"), [], confirm("a"), tools=[ping], **terms)
    assert langgraph.run([Task("t", agent, expects=["a"])], policy="always-fresh").status == "complete"
    assert "tool_call_id" in agent.model.requests[1] and "tool_call_id" not in agent.model.requests[2]


def test_a_subtask_does_not_inherit_its_coordinators_checkpoints(langgraph):
    from langgraph.checkpoint.memory import InMemorySaver

    child = langgraph.agent(use("ping"), [], confirm("a"), tools=[ping])

    async def fan_out(ctx):
        return await ctx.delegate([Task("child", child, expects=["a"])])

    options = {"checkpointer": InMemorySaver()}
    lead = langgraph.agent(use("fan_out"), [], use("fan_out"), context_tools=[fan_out], agent=options)
    assert langgraph.run([Task("lead", lead)], policy="always-fresh").status == "complete"
    assert "tool_call_id" not in child.model.requests[2] and "fan_out" not in child.model.requests[0]


def test_waiting_for_a_person_is_not_success(langgraph):
    from langgraph.checkpoint.memory import InMemorySaver

    both = [middleware.HumanInTheLoopMiddleware({"ping": True}), langgraph.adapter.RelevoMiddleware()]
    agent = langgraph.agent(use("ping"), tools=[ping], agent={"middleware": both, "checkpointer": InMemorySaver()})
    assert outcome(langgraph.run([Task("t", agent)]), "t").error.kind == "denied"


def test_an_agent_inside_a_larger_graph_is_watched(langgraph):
    from langgraph.graph import MessagesState, StateGraph

    inner = agents.create_agent(
        langgraph.fake(Model([confirm("a")])), middleware=[langgraph.adapter.RelevoMiddleware()]
    )
    graph = StateGraph(MessagesState).add_node("inner", inner).set_entry_point("inner").compile()
    assert keys(langgraph.run([Task("t", langgraph.adapter.adapt(graph, "Work."))]).summary.confirmed) == {"a"}


def test_a_graph_that_is_not_compiled_is_refused(langgraph):
    from langgraph.graph import MessagesState, StateGraph

    with pytest.raises(relevo.InputError, match=r"found a StateGraph.*compile"):
        langgraph.adapter.adapt(StateGraph(MessagesState), "Work.")


def test_outside_a_task_the_agent_works_as_before(langgraph):
    def add(a: int):
        """Adds one."""
        return a + 1

    model = langgraph.fake(Model([use("add", a=41)]))
    agent = agents.create_agent(model, [add], middleware=[langgraph.adapter.RelevoMiddleware()])
    assert agent.invoke({"messages": ["Work."]})["messages"][-2].content == "42"
