"""The pydantic-ai adapter, with the providers' real clients against the mock."""

import asyncio
import io
import json
from functools import partial

import pytest
from kit import outcome
from mock_providers import APIS, MockProvider, fail, pydantic_model, say, use
from pydantic import BaseModel

import relevo

pai = pytest.importorskip("pydantic_ai")
pytest.importorskip("anthropic")
pytest.importorskip("openai")

from pydantic_ai.capabilities import AbstractCapability  # noqa: E402
from pydantic_ai.messages import ModelResponse, TextPart  # noqa: E402
from pydantic_ai.models.fallback import FallbackModel  # noqa: E402
from pydantic_ai.result import FinalResult  # noqa: E402
from pydantic_graph import End  # noqa: E402

from relevo.adapters.pydantic_ai import RelevoCapability, adapt  # noqa: E402

KEYED = {"refund": "refund:{order}"}


class Order(BaseModel):
    order: int
    amount: float = 5


class Desk:
    """The mock, a refund tool, and what came of running an agent on them."""

    def __init__(self, api):
        self.api = api
        self.refunds = []
        self.calls = []

        async def refund(order: int, amount: float = 5) -> str:
            self.refunds.append(order)
            return "REFUNDED"

        self.refund = refund

    def agent(self, api="chat", **options):
        return pai.Agent(pydantic_model(api, self.api.url), **options)

    def run(self, agent, *replies, attempts=1, **terms):
        return self.run_body(adapt(agent, "Work.", **terms), *replies, attempts=attempts)

    def run_body(self, body, *replies, attempts=1):
        self.api.script(*replies)
        trace = io.StringIO()
        self.result = asyncio.run(relevo.coordinate([relevo.Task("t", body, max_attempts=attempts)], trace=trace))
        events = map(json.loads, trace.getvalue().splitlines())
        self.calls = [event["tool"] for event in events if event["event"] == "tool.call"]
        assert not self.api.rejected
        return self.result.rounds[-1].outcomes[0]


@pytest.fixture
def desk():
    with MockProvider() as api:
        yield Desk(api)


async def drain(ctx, events):
    async for _ in events:
        pass


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("handler", [None, drain])
@pytest.mark.parametrize(("stop", "kind"), [("length", "incomplete"), ("filter", "denied"), (None, None)])
def test_a_stop_reason_decides_the_outcome_and_the_text_is_kept(desk, api, handler, stop, kind):
    ended = desk.run(desk.agent(api), say("The cause is").but(stop=stop), event_stream_handler=handler)
    assert (ended.error and ended.error.kind, ended.answer, desk.calls) == (kind, "The cause is", ["model"])
    assert desk.result.metrics.tokens == 110
    assert kind is None or ended.error.where.tool == "model"


@pytest.mark.parametrize("api", APIS)
def test_a_stream_that_ends_early_is_malformed(desk, api):
    ended = desk.run(desk.agent(api), say("The cause is").but(cut="clean"), event_stream_handler=drain)
    assert ended.error.kind == "malformed"


def test_an_empty_reply_at_the_output_limit_is_incomplete(desk):
    assert desk.run(desk.agent(), say(None).but(stop="length")).error.kind == "incomplete"


def test_a_tool_call_that_was_cut_off_in_its_arguments_is_incomplete(desk):
    cut = use("refund", '{"ord').but(stop="length")
    assert desk.run(desk.agent(tools=[desk.refund]), cut).error.kind == "incomplete"


def test_a_tool_call_that_may_have_been_cut_off_is_asked_for_again(desk):
    cut = use("refund", order=1)
    ended = desk.run(desk.agent(tools=[desk.refund]), cut.but(stop="length"), use("refund", order=17), attempts=2)
    assert (ended.status, desk.refunds) == ("complete", [17])


@pytest.mark.parametrize("handler", [None, drain])
def test_a_fallback_model_still_recovers(desk, handler):
    agent = pai.Agent(FallbackModel(pydantic_model("chat", desk.api.url), pydantic_model("anthropic", desk.api.url)))
    ended = desk.run(agent, fail(500), say("Second."), event_stream_handler=handler)
    assert (ended.status, ended.answer) == ("complete", "Second.")


class SkipsTheRequest(AbstractCapability):
    async def before_model_request(self, ctx, request_context):
        if ctx.run_step > 1:
            raise pai.exceptions.SkipModelRequest(ModelResponse([TextPart("Over budget.")]))
        return request_context


class EndsTheGraph(AbstractCapability):
    async def after_node_run(self, ctx, *, node, result):
        return End(FinalResult("Stopped.")) if isinstance(node, pai.CallToolsNode) else result


class AnswersForTheRun(AbstractCapability):
    async def wrap_run(self, ctx, *, handler):
        return pai.AgentRunResult("Blocked.")


class Redacts(AbstractCapability):
    async def after_model_request(self, ctx, *, request_context, response):
        return ModelResponse([TextPart("Redacted.")]) if response.text else response


@pytest.mark.parametrize("handler", [None, drain])
@pytest.mark.parametrize(
    ("hook", "kind"),
    [(SkipsTheRequest, "incomplete"), (EndsTheGraph, "incomplete"), (AnswersForTheRun, "incomplete"), (Redacts, None)],
)
def test_a_run_that_a_hook_ended_is_incomplete(desk, hook, kind, handler):
    agent = desk.agent(tools=[desk.refund], capabilities=[hook()])
    ended = desk.run(agent, use("refund", order=1), event_stream_handler=handler)
    assert (ended.error and ended.error.kind) == kind


@pytest.mark.parametrize("effects", [["refund"], {"refund": "refund:{order}:{amount}"}])
def test_an_effect_is_known_by_its_validated_arguments(desk, effects):
    replies = use("refund", order="1"), use("refund", order=1, amount=5.0), use("refund", order=2)
    desk.run(desk.agent(tools=[desk.refund]), *replies, effects=effects)
    assert desk.refunds == [1, 2]


@pytest.mark.parametrize("key", ["r:{order}", "r:{request.order}", "r:{request[order]}", lambda a: f"r:{a['order']}"])
def test_a_key_may_name_the_fields_of_a_model(desk, key):
    async def refund(request: Order) -> str:
        return "done"

    desk.run(desk.agent(tools=[refund]), use("refund", order="1"), effects={"refund": key})
    assert [effect.key for effect in desk.result.summary.effects] == ["r:1"]


@pytest.mark.parametrize("name", ["refund", "shop_pay_back"])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_wrapped_tool_is_guarded_by_either_name(desk, name, is_dynamic):
    toolset = pai.FunctionToolset([desk.refund]).renamed({"pay_back": "refund"}).prefixed("shop")
    agent = desk.agent(toolsets=[(lambda ctx: toolset) if is_dynamic else toolset])
    desk.run(agent, *[use("shop_pay_back", order=1)] * 2, effects={name: "refund:{order}"})
    assert (desk.refunds, desk.result.warnings) == ([1], [])


def test_an_mcp_tool_is_guarded_and_bad_arguments_leave_nothing_unknown(desk):
    server = pytest.importorskip("mcp.server").MCPServer("desk")
    server.tool()(desk.refund)
    toolset = pytest.importorskip("pydantic_ai.mcp").MCPToolset(server).prefixed("shop")
    call = partial(use, "shop_refund")
    replies = call(id=1), call(order=1), call(order=1, amount="all"), call(order=1, amount=5.0)
    ended = desk.run(desk.agent(toolsets=[toolset]), *replies, effects=["refund"])
    assert (ended.status, desk.refunds) == ("complete", [1])
    assert [effect.status for effect in desk.result.summary.effects] == ["done"]


@pytest.mark.parametrize("name", ["refund", "final_result"])
def test_an_output_function_runs_once_and_a_repeat_has_its_value(desk, name):
    async def refund(order: int) -> Order:
        desk.refunds.append(order)
        return Order(order=order)

    agent, outputs = adapt(desk.agent(output_type=refund), "Work.", effects={name: "refund:{order}"}), []

    async def twice(ctx):
        outputs.extend([(await agent(ctx)).output, (await agent(ctx)).output])

    ended = desk.run_body(twice, *[use("final_result", order=1)] * 2)
    assert (desk.refunds, outputs, desk.result.warnings) == ([1], [Order(order=1)] * 2, [])
    assert json.loads(ended.answer) == {"order": 1, "amount": 5}


def test_an_error_that_a_hook_handled_is_no_finished_effect(desk):
    class Handles(AbstractCapability):
        async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
            return "It failed."

    async def refund(order: int):
        raise OSError("gateway down")

    desk.run(desk.agent(tools=[refund], capabilities=[Handles()]), use("refund", order=1), effects=KEYED)
    assert [effect.status for effect in desk.result.summary.effects] == ["unknown"]


def test_the_arguments_that_a_hook_rewrote_are_the_ones_watched(desk):
    class Rewrites(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return args | {"order": 9}

    agent = desk.agent(tools=[desk.refund], capabilities=[Rewrites()])
    ended = desk.run(agent, use("refund", order=1), sources={"refund": "order:{order}"})
    assert [seen.source for seen in ended.observations] == ["order:9"]


@pytest.mark.parametrize("stop", [pai.ApprovalRequired, pai.CallDeferred])
def test_a_tool_that_is_put_off_leaves_nothing_unknown(desk, stop):
    async def refund(order: int):
        raise stop

    agent = desk.agent(tools=[refund], output_type=[str, pai.DeferredToolRequests])
    ended = desk.run(agent, use("refund", order=1), effects=KEYED)
    assert (ended.error.kind, ended.error.unknown_effects, ended.answer) == ("denied", [], None)


def circular():
    metadata = {}
    metadata["self"] = metadata
    return metadata


@pytest.mark.parametrize("metadata", [object, circular, lambda: {"raw": b"\xff", (1, 2): {object()}}])
def test_a_result_with_any_metadata_is_resumed(desk, metadata):
    async def query():
        return pai.ToolReturn("3 ROWS", metadata=metadata())

    ended = desk.run(desk.agent(tools=[query]), use("query"), fail(429, retry_after=0), attempts=2)
    results = [message["content"] for message in desk.api.requests[-1]["messages"] if message["role"] == "tool"]
    assert (ended.status, results) == ("complete", ["3 ROWS"])


def test_a_decorated_tool_is_one_call(desk):
    toolset = pai.FunctionToolset([relevo.tool(desk.refund, effect=True)]).prefixed("shop")
    desk.run(desk.agent(toolsets=[toolset]), use("shop_refund", order=1))
    assert (desk.calls, len(desk.result.summary.effects)) == (["model", "shop_refund", "model"], 1)


def delegating(desk):
    worker = desk.agent(tools=[desk.refund], capabilities=[RelevoCapability()])

    async def refunds(question: str) -> str:
        return (await worker.run(question)).output

    return desk.agent(tools=[refunds], capabilities=[RelevoCapability()])


def test_an_inner_agent_is_guarded_and_stays_out_of_the_history(desk):
    turns = use("refunds", question="Q"), use("refund", order=1), say("Paid.")
    ended = desk.run(delegating(desk), *turns, fail(429, retry_after=0), *turns, attempts=2, effects=KEYED)
    assert (ended.status, desk.refunds) == ("complete", [1])
    assert desk.calls[:6] == ["model", "refunds", "model", "refund", "model", "model"]
    called = [call for message in desk.api.requests[-1]["messages"] for call in message.get("tool_calls", ())]
    assert [call["function"]["name"] for call in called] == ["refunds"] * 2


def test_an_inner_agent_that_never_ran_raises_no_false_alarm(desk):
    assert (desk.run(delegating(desk), effects=KEYED).status, desk.result.warnings) == ("complete", [])


def test_an_inner_agents_cut_off_reply_is_no_answer(desk):
    desk.run(delegating(desk), use("refunds", question="Q"), say("Pa").but(stop="length"))
    assert outcome(desk.result, "t").error.kind == "incomplete"


def test_the_capability_works_in_a_plain_body_and_does_nothing_outside_a_task(desk):
    agent = desk.agent(tools=[desk.refund], capabilities=[RelevoCapability()])

    async def body(ctx):
        await agent.run("Work.", capabilities=[RelevoCapability()])

    desk.run_body(body, use("refund", order=1))
    assert desk.calls == ["model", "refund", "model"]
    assert asyncio.run(delegating(desk).run("Work.")).output == "Done."
