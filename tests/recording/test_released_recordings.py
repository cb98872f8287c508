"""Recordings of format 1 still replay. Commit a746f9a wrote those in released/, from `tasks` below."""

from pathlib import Path

import pytest
from kit import outcomes
from mock_providers import openai_client
from recording.test_replayed_frameworks import langgraph, openai_agents, pydantic_ai

import relevo


def loop(api, url, tools, effects):
    ask = relevo.tool(openai_client(url).chat.completions.create, name="model")
    marked = {tool.__name__: relevo.tool(tool, effect=tool.__name__ in effects) for tool in tools}

    async def body(ctx):
        messages = [{"role": "user", "content": f"Help.\n{ctx.summary.text}"}]
        while (reply := (await ask(model="m", messages=messages)).choices[0].message).tool_calls:
            [call] = reply.tool_calls
            result = await marked[call.function.name](order=7)
            messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": result}]
        return reply.content

    return body


async def look_up(order: int) -> str:
    """Looks."""
    return "paid"


async def refund(order: int) -> str:
    """Refunds."""
    return "refunded"


def tasks(make, url):
    return [relevo.Task("t", make("chat", url, [look_up, refund], effects=["refund"]))]


@pytest.mark.parametrize("make", [loop, pydantic_ai, langgraph, openai_agents])
def test_a_released_recording_replays_under_faults(make):
    pytest.importorskip("openai")
    path = Path(__file__).with_name("released") / f"{make.__name__}.jsonl"
    for faults in ([], ["t:rate_limit@refund"], ["t:crash@5"]):
        run = relevo.simulate(tasks(make, "http://127.0.0.1:1"), recording=path, faults=faults)
        assert (faults, run.warnings, outcomes(run)[-1].answer) == (faults, [], "All done.")
        assert [effect.status for effect in run.summary.effects] == ["done"] and run.metrics.tokens >= 330
