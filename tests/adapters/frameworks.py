"""One script, played by a plain Python agent and by each framework's agent on a fake model.

A script is a list of turns: a tool use, a list of them made side by side, or an exception for the model to raise. The
model plays each turn once, across attempts, and then says that it is done.
"""

import asyncio
import inspect
import json
from collections import deque
from functools import partial
from typing import NamedTuple

import anyio
import mock_claude
import pytest

import relevo


class Use(NamedTuple):
    tool: str
    arguments: dict


def use(tool, /, **arguments):
    return Use(tool, arguments)


def confirm(key, **more):
    return use("relevo_confirm", key=key, text=f"Fact {key}", **more)


class Model:
    def __init__(self, turns):
        self.turns = deque(turns)
        self.requests = []
        """All that it was sent in each request, as text."""

    def answer(self, request):
        self.requests.append(request)
        turn = self.turns.popleft() if self.turns else []
        if isinstance(turn, BaseException):
            raise turn
        return [turn] if isinstance(turn, Use) else turn


class Framework:
    has_virtual_clock = True

    def agent(self, *turns, tools=(), **terms):
        """A task's body, with its fake model as `model`."""
        model = Model(turns)
        body = self.build(model, list(tools), terms)
        body.model = model
        return body

    def run(self, tasks, **options):
        """On the virtual clock if it can be, and with no invariant broken."""
        if not self.has_virtual_clock:
            return anyio.run(partial(relevo.coordinate, tasks, **options))
        run = relevo.simulate(tasks, **options)
        assert run.violations == []
        return run


class Plain(Framework):
    """Written against `Context` alone, and sharing no code with the adapters."""

    def build(self, model, tools, terms):
        by_name = {tool.__name__: tool for tool in tools}
        own = {tool.__name__: tool for tool in terms.get("context_tools", ())}

        async def act(ctx, tool, arguments):
            if tool in own:
                return await own[tool](ctx, **arguments)
            if tool == "relevo_score":
                return ctx.score(arguments["score"])
            if tool.startswith("relevo_"):
                return getattr(ctx, tool.removeprefix("relevo_"))(**arguments)
            source = terms.get("sources", {}).get(tool, "").format(**arguments) or None
            effect = tool in terms.get("effects", ())
            return await ctx.call(tool, partial(by_name[tool], **arguments), source=source, effect=effect)

        async def ask(history):
            return model.answer(json.dumps(history))

        async def body(ctx):
            ctx.remember(f"Work.\n{ctx.summary.text}")
            while uses := await ctx.call("model", ask, ctx.history):
                for tool, arguments in uses:
                    ctx.remember([tool, arguments, str(await act(ctx, tool, arguments))])

        return body


class PydanticAI(Framework):
    def __init__(self):
        self.adapter = pytest.importorskip("relevo.adapters.pydantic_ai")

    def fake(self, model):
        from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        async def respond(messages, info):
            parts = [part for message in messages for part in message.parts]
            asked = sorted(part.tool_call_id for part in parts if part.part_kind == "tool-call")
            assert asked == sorted(part.tool_call_id for part in parts if part.part_kind == "tool-return")
            uses = model.answer(ModelMessagesTypeAdapter.dump_json(messages).decode())
            return ModelResponse([ToolCallPart(*each) for each in uses] or [TextPart("Done.")])

        return FunctionModel(respond)

    def build(self, model, tools, terms):
        from pydantic_ai import Agent

        return self.adapter.adapt(Agent(self.fake(model), tools=tools, **terms.pop("agent", {})), "Work.", **terms)


class LangGraph(Framework):
    def __init__(self):
        self.adapter = pytest.importorskip("relevo.adapters.langgraph")

    def fake(self, model):
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult

        class Fake(BaseChatModel):
            _llm_type = property(lambda self: "fake")

            def bind_tools(self, tools, **options):
                return self

            async def _agenerate(self, messages, *args, **options):
                return self._generate(messages)

            def _generate(self, messages, *args, **options):
                asked = [call["id"] for message in messages for call in getattr(message, "tool_calls", ())]
                assert asked == [message.tool_call_id for message in messages if message.type == "tool"]
                request = json.dumps([message.model_dump() for message in messages])
                calls = [
                    {"name": tool, "args": arguments, "id": f"call-{len(asked) + place}"}
                    for place, (tool, arguments) in enumerate(model.answer(request))
                ]
                size = 100 * len(messages)
                usage = {"input_tokens": size, "output_tokens": 10, "total_tokens": size + 10}
                reply = AIMessage("" if calls else "Done.", tool_calls=calls, usage_metadata=usage)
                return ChatResult(generations=[ChatGeneration(message=reply)])

        return Fake()

    def build(self, model, tools, terms):
        from langchain.agents import create_agent
        from langchain_core.tools import tool

        options = {"middleware": [self.adapter.RelevoMiddleware()], **terms.pop("agent", {})}
        tools = [tool(function, description=function.__name__) for function in tools]
        return self.adapter.adapt(create_agent(self.fake(model), tools, **options), "Work.", **terms)


class OpenAIAgents(Framework):
    def __init__(self):
        self.adapter = pytest.importorskip("relevo.adapters.openai_agents")

    def fake(self, model):
        from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

        import agents

        class Fake(agents.Model):
            stream_response = None

            async def get_response(self, system_instructions, input, *args, **options):
                asked = sorted(item["call_id"] for item in input if item.get("type") == "function_call")
                assert asked == sorted(item["call_id"] for item in input if item.get("type") == "function_call_output")
                calls = [
                    ResponseFunctionToolCall(
                        type="function_call", name=tool, arguments=json.dumps(arguments), call_id=f"call-{number}"
                    )
                    for number, (tool, arguments) in enumerate(model.answer(json.dumps(input)), len(asked))
                ]
                text = {"type": "output_text", "text": "Done.", "annotations": []}
                done = ResponseOutputMessage(
                    type="message", id=f"msg-{len(input)}", role="assistant", status="completed", content=[text]
                )
                usage = agents.Usage(requests=1, input_tokens=100 * len(input), output_tokens=10)
                return agents.ModelResponse(calls or [done], usage, None)

        return Fake()

    def build(self, model, tools, terms):
        from agents import Agent, function_tool

        tools = [function_tool(tool) for tool in tools]
        agent = Agent(model=self.fake(model), tools=tools, **{"name": "worker", **terms.pop("agent", {})})
        return self.adapter.adapt(agent, "Work.", **terms)


class Claude(Framework):
    """The CLI that the SDK bundles, against a mock on loopback. The last prompt says which agent is asking."""

    has_virtual_clock = False

    def __init__(self, api, folder):
        self.adapter = pytest.importorskip("relevo.adapters.claude")
        self.api = api
        self.folder = folder
        self._models = []

    def build(self, model, tools, terms):
        import claude_agent_sdk as sdk

        self._models.append(model)
        self.api.script(*[self._reply] * 50)
        own = {tool.__name__ for tool in terms.get("context_tools", ())}
        model.full_names = {tool.__name__: f"mcp__desk__{tool.__name__}" for tool in tools}
        model.full_names |= {name: f"mcp__relevo__{name}" for name in own}
        options = {
            "cwd": self.folder,
            "cli_path": mock_claude.bundled_cli(),
            "tools": [],
            "setting_sources": [],
            "system_prompt": "You investigate.",
            "mcp_servers": {"desk": sdk.create_sdk_mcp_server("desk", tools=[_mcp_tool(sdk, tool) for tool in tools])},
            "allowed_tools": ["mcp__desk"],
        }
        options = sdk.ClaudeAgentOptions(**options | terms.pop("agent", {}))
        return self.adapter.adapt(options, f"Work as number <{len(self._models) - 1}>.", **terms)

    def _reply(self, body):
        request = json.dumps(body["messages"], ensure_ascii=False)
        prompts = json.dumps([message for message in body["messages"] if message["role"] == "user"])
        model = self._models[int(prompts.rpartition("Work as number <")[2].partition(">")[0])]
        turn = model.answer(request)
        if isinstance(turn, mock_claude.Reply):
            return turn
        names = [f"mcp__relevo__{n}" if n.startswith("relevo_") else model.full_names.get(n, n) for n, _ in turn]
        replies = [mock_claude.use(name, **each.arguments) for name, each in zip(names, turn, strict=True)]
        return sum(replies, mock_claude.Reply()) if replies else mock_claude.say("Done.")


def _mcp_tool(sdk, function):
    async def run(arguments):
        return {"content": [{"type": "text", "text": str(await function(**arguments))}]}

    schema = {name: parameter.annotation for name, parameter in inspect.signature(function).parameters.items()}
    return sdk.SdkMcpTool(function.__name__, function.__name__, schema, run)


async def hang():
    await asyncio.Event().wait()


async def explode():
    """Fails."""
    raise RuntimeError("the disk is on fire")


async def ping():
    return "PONG"


def expiring(body, when):
    """`body`, with a deadline that passes as soon as `when()` holds, so that no test depends on the machine's speed."""

    async def expire(ctx):
        while not when():
            await anyio.sleep(0.05)
        ctx._attempt.scope.cancel_scope.deadline = anyio.current_time()

    async def run(ctx):
        async with anyio.create_task_group() as group:
            group.start_soon(expire, ctx)
            await body(ctx)
            group.cancel_scope.cancel()

    return run
