"""The OpenAI Agents SDK's own shapes, mostly with the real client against the strict mock."""

import anyio
import pytest
from adapters import frameworks
from kit import outcome
from mock_providers import MockProvider, fail, openai_agents_model, openai_client, say, use

import relevo
from relevo import Task

sdk = pytest.importorskip("agents")
adapt = pytest.importorskip("relevo.adapters.openai_agents").adapt


@pytest.fixture(params=["chat", "responses"])
def api(request):
    with MockProvider() as mock:
        mock.kind, mock.model = request.param, openai_agents_model(request.param, mock.url)
        yield mock
    assert mock.rejected == []


def go(body, max_attempts=1):
    return anyio.run(relevo.coordinate, [Task("t", body, max_attempts=max_attempts)])


def effects(run):
    return [effect.status for effect in run.summary.effects]


def refunder(refunds, **options):
    @sdk.function_tool(**options)
    def refund(context: sdk.RunContextWrapper, order: int, reason: str = "late") -> str:
        refunds.append(order)
        return "REFUNDED"

    return refund


def as_tool(inner, shape):
    async def billing(input: str) -> str:
        return (await sdk.Runner.run(inner, input)).final_output

    if shape == "by hand":
        return sdk.function_tool(billing)
    return inner.as_tool("billing", "Asks billing.", on_stream=(lambda event: None) if shape == "streamed" else None)


@pytest.mark.parametrize("shape", ["as_tool", "streamed", "by hand"])
def test_an_inner_agents_failure_goes_to_the_lead_and_its_effect_runs_once(api, shape):
    refunds, ask = [], use("billing", input="Refund 7")
    inner = sdk.Agent("billing", model=api.model, tools=[refunder(refunds)])
    lead = sdk.Agent("lead", model=api.model, tools=[as_tool(inner, shape)])
    before = [dict(vars(each)) for each in (lead, inner, api.model, *inner.tools)]
    api.script(ask, use("refund", order=7), fail(429, retry_after=0), ask, use("refund", order="7", reason="late"))
    run = go(adapt(lead, "Refund 7.", effects=["refund"]))

    assert "An error occurred" in api.last_request_text()
    assert (run.status, refunds, run.warnings) == ("complete", [7], [])
    assert '"refund"' not in api.last_request_text()
    assert [vars(each) for each in (lead, inner, api.model, *inner.tools)] == before


@pytest.mark.parametrize("wrap", [lambda agent: agent, sdk.handoff], ids=["agent", "handoff"])
def test_a_resume_goes_on_with_the_active_agent_in_a_cycle_of_handoffs(api, wrap):
    refunds = []
    triage = sdk.Agent("triage", instructions="YOU SORT", model=api.model)
    billing = sdk.Agent("billing", instructions="YOU BILL", model=api.model, tools=[refunder(refunds)])
    triage.handoffs, billing.handoffs = [wrap(billing)], [wrap(triage)]
    refund = use("refund", order=7)
    api.script(use("transfer_to_billing"), refund, fail(429, retry_after=0))
    api.script(refund, use("transfer_to_triage"), say("All done."))

    async def body(ctx):
        assert (await adapt(triage, "Refund 7.", effects=["refund"])(ctx)).last_agent is triage

    run = go(body, max_attempts=2)
    assert ["YOU BILL" in str(request) for request in api.requests] == [False, True, True, True, True, False]
    assert (run.status, refunds, run.rounds[-1].outcomes[0].answer) == ("complete", [7], "All done.")


@pytest.mark.parametrize("given", ["name", "default", "config name", "config object"])
def test_a_model_is_seen_however_it_is_given(api, given):
    provider = sdk.OpenAIProvider(openai_client=openai_client(api.url), use_responses=api.kind == "responses")
    model = {"config name": "gpt-4o", "config object": api.model}.get(given)
    agent = sdk.Agent("a", model="gpt-4o" if given == "name" else None)
    run = go(adapt(agent, "Work.", run_config=sdk.RunConfig(model=model, model_provider=provider)))
    assert (run.status, run.metrics.tool_calls, outcome(run, "t").answer) == ("complete", 1, "Done.")


@pytest.mark.parametrize("text", ["Half of", None])
@pytest.mark.parametrize(("stop", "kind"), [("length", "incomplete"), ("filter", "denied"), ("refusal", "denied")])
def test_a_reply_that_was_stopped_is_no_success(api, stop, kind, text):
    api.script(say(text).but(stop=stop))
    result = outcome(go(adapt(sdk.Agent("a", model=api.model), "Work.")), "t")
    assert result.error.kind == kind
    if (api.kind, stop) == ("chat", "length"):  # The SDK drops the text of a Response that was cut off.
        assert result.answer == text


@pytest.mark.parametrize(("change", "kind"), [({"stop": "length"}, "incomplete"), ({"cut": "clean"}, "malformed")])
def test_an_inner_stream_that_was_stopped_is_a_failed_call(api, change, kind):
    lead = sdk.Agent("lead", model=api.model, tools=[as_tool(sdk.Agent("inner", model=api.model), "streamed")])
    api.script(use("billing", input="Go"), say("Half of").but(**change))
    result = outcome(go(adapt(lead, "Work.")), "t")
    assert (result.status, result.failed_calls[0].kind) == ("complete", kind)
    assert "Half of" not in api.last_request_text()


def test_an_exception_that_the_sdk_turns_into_text_is_no_finished_effect(api):
    api.script(use("explode"))
    agent = sdk.Agent("a", model=api.model, tools=[sdk.function_tool(frameworks.explode)])
    run = go(adapt(agent, "Work.", effects=["explode"]))
    assert (effects(run), len(api.requests), outcome(run, "t").observations) == (["unknown"], 2, [])


@pytest.mark.parametrize("is_inner", [False, True])
def test_a_stop_for_approval_is_denied_and_leaves_no_effect_unknown(api, is_inner):
    refunds = []
    agent = sdk.Agent("a", model=api.model, tools=[refunder(refunds, needs_approval=True)])
    if is_inner:
        agent = sdk.Agent("lead", model=api.model, tools=[as_tool(agent, "as_tool")])
        api.script(use("billing", input="Go"))
    api.script(use("refund", order=7))
    run = go(adapt(agent, "Work.", effects=["refund"]))
    assert (outcome(run, "t").error.kind, effects(run), refunds) == ("denied", [], [])


@pytest.mark.parametrize(("side", "ran"), [("input", []), ("output", ["done"])])
def test_a_tool_guardrail_leaves_no_effect_unknown_and_what_it_stopped_is_not_kept(api, side, ran):
    guardrail = getattr(sdk, f"tool_{side}_guardrail")(lambda data: sdk.ToolGuardrailFunctionOutput.raise_exception())
    agent = sdk.Agent("a", model=api.model, tools=[refunder([], **{f"tool_{side}_guardrails": [guardrail]})])
    api.script(use("refund", order=7))
    run = go(adapt(agent, "Work.", effects=["refund"]))
    assert (outcome(run, "t").error.kind, effects(run)) == ("denied", ran)
    assert "REFUNDED" not in outcome(run, "t").model_dump_json() + run.summary.text


def test_mcp_tools_are_calls_and_a_result_marked_as_an_error_is_no_finished_effect(api):
    from agents.mcp import MCPServer
    from mcp import types

    class Desk(MCPServer):
        name = "desk"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *_):
            schema = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
            return [types.Tool(name="refund", inputSchema=schema)]

        async def call_tool(self, name, arguments, meta=None):
            orders.append(arguments["order"])
            return types.CallToolResult(content=[types.TextContent(type="text", text="OK")], isError=orders[-1] == 8)

    orders = []
    agent = sdk.Agent("a", model=api.model, mcp_servers=[Desk()], mcp_config={"include_server_in_tool_names": True})
    api.script(*[use("mcp_desk__refund", order=order) for order in ("seven", 7, 7, 8)])
    run = go(adapt(agent, "Work.", effects={"refund": "refund:{order}"}))
    assert (orders, effects(run)) == ([7, 8], ["done", "unknown"])
    assert [seen.result for seen in outcome(run, "t").observations] == ["OK"]


def test_a_decorated_tool_is_one_call_and_a_fault_in_a_call_inside_a_tool_is_blamed(openai_agents):
    ping = relevo.tool(frameworks.ping, effect=True)

    async def indirect():
        return await ping()

    run = openai_agents.run([Task("t", openai_agents.agent(frameworks.use("ping"), tools=[ping]))])
    assert (run.metrics.tool_calls, effects(run)) == (3, ["done"])
    body = openai_agents.agent(frameworks.use("indirect"), tools=[indirect])
    error = outcome(openai_agents.run([Task("t", body)], faults=["t:crash@ping"]), "t").error
    assert (error.unknown_effects, error.where.tool) == (["ping"], "ping")


def test_the_users_hooks_and_input_filter_run_and_the_filter_leaves_the_history_alone(openai_agents):
    events = []

    class Hooks(sdk.RunHooks):
        async def on_tool_start(self, context, agent, tool):
            events.append(tool.name)

        async def on_tool_end(self, context, agent, tool, result):
            events.append(result)

    def remind(data):
        data.model_data.input.append({"role": "user", "content": "REMINDER"})
        return data.model_data

    options = {"hooks": Hooks(), "run_config": {"call_model_input_filter": remind}}
    body = openai_agents.agent(frameworks.use("ping"), RuntimeError(), tools=[frameworks.ping], **options)
    assert openai_agents.run([Task("t", body)]).status == "complete"
    assert (events, [request.count("REMINDER") for request in body.model.requests]) == (["ping", "PONG"], [1, 1, 1])


def test_recording_a_finding_does_not_stop_an_agent_that_stops_on_its_first_tool(openai_agents):
    turns, options = (frameworks.confirm("a"), frameworks.use("ping")), {"tool_use_behavior": "stop_on_first_tool"}
    body = openai_agents.agent(*turns, tools=[frameworks.ping], agent=options)
    assert outcome(openai_agents.run([Task("t", body)]), "t").answer == "PONG"


def test_a_conversation_that_is_kept_elsewhere_is_refused():
    with pytest.raises(relevo.InputError, match="conversation_id: the conversation is the session's"):
        adapt(sdk.Agent("a"), "Work.", conversation_id="conv_1")


def test_a_run_that_stops_on_a_tools_error_has_failed(api):
    @sdk.function_tool
    async def pay() -> str:
        raise RuntimeError("bank down")

    api.script(use("pay"))
    agent = sdk.Agent("a", model=api.model, tools=[pay], tool_use_behavior="stop_on_first_tool")
    assert outcome(go(adapt(agent, "Pay.")), "t").error.where.tool == "pay"


def test_recording_a_finding_does_not_lift_a_forced_tool_choice(api):
    api.script(use("relevo_confirm", key="late", text="It is late"), use("refund", order=7))
    settings = sdk.ModelSettings(tool_choice="required")
    go(adapt(sdk.Agent("a", model=api.model, tools=[refunder([])], model_settings=settings), "Refund."))
    assert [request.get("tool_choice") for request in api.requests] == ["required", "required", None]


def test_another_prompt_starts_with_the_agent_that_it_was_given(api):
    triage = sdk.Agent("triage", model=api.model, handoffs=[sdk.Agent("billing", model=api.model)])

    async def body(ctx):
        return " ".join([(await adapt(triage, prompt)(ctx)).last_agent.name for prompt in ("One?", "Two?")])

    api.script(use("transfer_to_billing"), say("Yes."), say("No."))
    assert outcome(go(body), "t").answer == "billing triage"
