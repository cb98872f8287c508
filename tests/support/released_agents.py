"""The agents that wrote the stores beside this file, under release 0.1. Those stores are never to be made again.

Each task finished its effects, and then failed for want of attempts. `ran` lists the tools whose code really ran.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from pydantic import BaseModel

import relevo

ran = []


@dataclass
class Order:
    id: int
    items: list[str]


@dataclass
class Mail:
    to: set[str]


class Refund(BaseModel):
    order: int
    amount: float


class Customer:
    def __init__(self, name):
        self.name = name

    async def email(self, subject):
        return await act("email", subject)


async def act(name, *arguments, **options):
    ran.append(name)
    return f"{name} done"


def plain(max_attempts):
    async def body(ctx):
        results = [
            await ctx.call("ship", act, "ship", Order(7, ["tea"]), effect=True),
            await ctx.call("refund", act, "refund", Refund(order=7, amount=5), effect=True),
            await ctx.call("email", Customer("ann").email, "Sorry", effect=True),
            await ctx.call("notify", act, "notify", Customer("bob").email, Customer("cy"), effect=True),
            await ctx.call("mail", act, "mail", Mail({"ann", "bob", "cy", "di"}), effect=True),
            await ctx.call("tag", partial(act, "tag", labels={"b", "a"}), {"n": (1, 2.5, None)}, effect=True),
            await ctx.call("write", act, "write", PurePosixPath("a.txt"), b"\xff", source="doc:a", effect=True),
        ]
        if ctx.attempt == 1:
            raise relevo.ToolError("timeout", retry_after=0)
        ctx.confirm("results", ", ".join(results))

    return [relevo.Task("desk", body, max_attempts=max_attempts)]


async def refund(order: int, amount: float, reason: str = "late") -> str:
    """Refunds an order."""
    return await act("refund")


def _reply(seen, requests):
    """The model asks for the refund, is cut off, asks for it again, and ends. None stands for the end."""
    requests.append(seen)
    if "refund done" not in seen or ("Done, do not repeat" in seen and "done before" not in seen):
        return {"order": "7", "amount": 5}
    if "done before" not in seen:
        raise relevo.ToolError("timeout", retry_after=0)
    return None


def with_pydantic_ai(max_attempts, requests):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from relevo.adapters.pydantic_ai import adapt

    async def respond(messages, info):
        arguments = _reply(repr(messages), requests)
        return ModelResponse([ToolCallPart("refund", arguments) if arguments else TextPart("Refunded.")])

    body = adapt(Agent(FunctionModel(respond), tools=[refund]), "Refund order 7.", effects=["refund"])
    return [relevo.Task("desk", body, max_attempts=max_attempts)]


def with_langgraph(max_attempts, requests):
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    from relevo.adapters.langgraph import RelevoMiddleware, adapt

    class Scripted(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *args, **options):
            arguments = _reply(repr(messages), requests)
            calls = [{"name": "refund", "args": arguments, "id": f"call{len(messages)}"}] if arguments else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Refunded.", tool_calls=calls))])

    agent = create_agent(Scripted(), [refund], middleware=[RelevoMiddleware()])
    body = adapt(agent, "Refund order 7.", effects=["refund"])
    return [relevo.Task("desk", body, max_attempts=max_attempts)]
