"""Measures the CPU time that each adapter adds to its framework.

    python scripts/bench/adapters.py [FRAMEWORK ...]

A scripted model uses one tool, again and again, in one conversation. Half the calls are model requests, and half are
tool uses. Neither takes any time, so this is the worst case for an adapter. Each figure is the best of five runs.
"""

import asyncio
import gc
import os
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import relevo

CALLS = (50, 200, 400)
RUNS = 5
PROMPT = "Read every page."


class Pair(NamedTuple):
    """One agent, run by its framework alone and as the body of a task."""

    bare: Callable[[], Awaitable[object]]
    adapted: Callable[[relevo.Context], Awaitable[object]]


async def read(page: int) -> str:
    """Reads a page."""
    return f"Page {page}. " + "Some words. " * 80


def pydantic_ai(turns: int) -> Pair:
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    from relevo.adapters.pydantic_ai import adapt

    async def respond(messages: list[Any], _info: object) -> ModelResponse:
        page = len(messages) // 2
        usage = RequestUsage(input_tokens=page + 1, output_tokens=1)  # Or the fake would count every word each time.
        if page < turns:
            return ModelResponse([ToolCallPart("read", {"page": page})], usage=usage)
        return ModelResponse([TextPart("Done.")], usage=usage)

    agent, limits = Agent(FunctionModel(respond), tools=[read]), UsageLimits(request_limit=None)
    return Pair(lambda: agent.run(PROMPT, usage_limits=limits), adapt(agent, PROMPT, usage_limits=limits))


def openai_agents(turns: int) -> Pair:
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

    from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool
    from relevo.adapters.openai_agents import adapt

    class Scripted(Model):
        stream_response = None

        async def get_response(self, system_instructions: object, input: list[Any], *_: Any, **__: Any) -> Any:
            page = len(input) // 2
            if page < turns:
                arguments = f'{{"page": {page}}}'
                item = ResponseFunctionToolCall(
                    type="function_call", name="read", arguments=arguments, call_id=f"c{page}"
                )
            else:
                text = [{"type": "output_text", "text": "Done.", "annotations": []}]
                item = ResponseOutputMessage(type="message", id="m", role="assistant", status="completed", content=text)
            return ModelResponse([item], Usage(requests=1, input_tokens=page + 1, output_tokens=1), None)

    agent = Agent("reader", model=Scripted(), tools=[function_tool(read)])
    return Pair(lambda: Runner.run(agent, PROMPT, max_turns=None), adapt(agent, PROMPT, max_turns=None))


def langgraph(turns: int) -> Pair:
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    from relevo.adapters.langgraph import RelevoMiddleware, adapt

    class Scripted(BaseChatModel):
        @property
        def _llm_type(self) -> str:
            return "scripted"

        def bind_tools(self, tools: Any, **options: Any) -> Any:
            return self

        def _generate(self, messages: list[Any], *args: Any, **options: Any) -> ChatResult:
            page, reply = len(messages) // 2, AIMessage("Done.")
            if page < turns:
                reply = AIMessage("", tool_calls=[{"name": "read", "args": {"page": page}, "id": f"call-{page}"}])
            return ChatResult(generations=[ChatGeneration(message=reply)])

        async def _agenerate(self, messages: list[Any], *args: Any, **options: Any) -> ChatResult:
            return self._generate(messages)

    bare, watched = create_agent(Scripted(), [read]), create_agent(Scripted(), [read], middleware=[RelevoMiddleware()])
    return Pair(lambda: bare.ainvoke({"messages": [{"role": "user", "content": PROMPT}]}), adapt(watched, PROMPT))


FRAMEWORKS: dict[str, Callable[[int], Pair]] = {
    "pydantic-ai": pydantic_ai,
    "openai-agents": openai_agents,
    "langgraph": langgraph,
}


async def cpu_seconds(work: Awaitable[object]) -> float:
    gc.collect()
    start = time.process_time()
    await work
    return time.process_time() - start


async def run_adapted(pair: Pair, calls: int) -> None:
    run = await relevo.coordinate([relevo.Task("reader", pair.adapted, max_attempts=1)])
    if run.status != "complete" or run.metrics.tool_calls < calls:
        sys.exit(f"the run was {run.status} after {run.metrics.tool_calls} of {calls} calls")


async def measure(name: str, calls: int) -> None:
    bare, adapted = [], []
    for _ in range(RUNS):
        bare.append(await cpu_seconds(FRAMEWORKS[name](calls // 2).bare()))
        adapted.append(await cpu_seconds(run_adapted(FRAMEWORKS[name](calls // 2), calls)))
    print(f"| {name} | {calls} | {min(bare):.3f} s | {min(adapted):.3f} s | {min(adapted) / min(bare):.2f}x |")


def main(names: list[str]) -> None:
    if not set(names) <= FRAMEWORKS.keys():
        sys.exit(f"usage: adapters.py [{' | '.join(FRAMEWORKS)}] ...")
    os.environ.update(LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1", PYDANTIC_AI_NO_BANNER="1")
    print("| Framework | Calls | Alone | Adapted | Ratio |\n|---|---|---|---|---|")
    for name in names or FRAMEWORKS:
        for calls in CALLS:
            asyncio.run(measure(name, calls))


if __name__ == "__main__":
    main(sys.argv[1:])
