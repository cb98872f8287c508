"""A hand-written loop over a provider's client. Marking the request and the tools is all that Relevo needs.

With no client of your own, this runs on a stand-in. For a real model, pass `anthropic.AsyncAnthropic().messages.create`
to `make_tasks`, and give the tasks to `relevo.coordinate`.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import relevo


@relevo.tool(source="order:{order}")
async def look_up(order: str) -> str:
    return f"Order {order} is a week late."


@relevo.tool(effect="refund:{order}")
async def refund(order: str) -> str:
    print(f"  (refunding order {order})")
    return "Refunded."


TOOLS = {tool.__name__: tool for tool in (look_up, refund)}
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}


def make_tasks(create: Callable[..., Any]) -> list[relevo.Task]:
    ask = relevo.tool(create, name="model")
    tools = [{"name": name, "input_schema": SCHEMA} for name in TOOLS]

    async def support(ctx: relevo.Context) -> str:
        messages: list[Any] = [{"role": "user", "content": f"Refund order 7 if it is late.\n{ctx.summary.text}"}]
        while True:
            reply = await ask(model="claude-sonnet-4-6", max_tokens=1000, tools=tools, messages=messages)
            if reply.stop_reason == "end_turn":
                return str(reply.content[-1].text)
            if reply.stop_reason != "tool_use":
                raise relevo.ToolError("malformed", f"the model stopped with {reply.stop_reason}")
            results = [
                {"type": "tool_result", "tool_use_id": use.id, "content": await TOOLS[use.name](**use.input)}
                for use in reply.content
                if use.type == "tool_use"
            ]
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]

    return [relevo.Task("support", support, timeout=60)]


async def stand_in(messages: list[Any], **_: Any) -> SimpleNamespace:
    """Looks the order up, refunds it, and says so."""
    for turn, name in enumerate(TOOLS):
        if turn == len(messages) // 2:
            use = SimpleNamespace(type="tool_use", id=f"use_{turn}", name=name, input={"order": "7"})
            return SimpleNamespace(stop_reason="tool_use", content=[use])
    return SimpleNamespace(
        stop_reason="end_turn", content=[SimpleNamespace(text="Order 7 was late, so I refunded it.")]
    )


if __name__ == "__main__":
    print("The last model request fails, and the loop starts over:")
    run = relevo.simulate(make_tasks(stand_in), faults=["support:rate_limit@5"])
    for each in run.rounds:
        outcome = each.outcomes[0]
        print(f"Attempt {outcome.attempt}, {outcome.status}: saw {[seen.result for seen in outcome.observations]}")
    print("Answer:", outcome.answer)
