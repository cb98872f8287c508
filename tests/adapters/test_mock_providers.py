"""The mock of the model APIs satisfies the real clients, and is as strict as it says."""

import asyncio

import pytest
from mock_providers import APIS, MockProvider, langchain_model, pydantic_model, say, use


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_pydantic_ai_runs_parallel_calls(api, stream):
    pydantic_ai = pytest.importorskip("pydantic_ai")

    def double(number: int) -> int:
        return number * 2

    async def drain(_, events):
        async for _ in events:
            pass

    with MockProvider(say("Wait.") + use("double", number=2) + use("double", number=4444), say("Both.")) as mock:
        agent = pydantic_ai.Agent(pydantic_model(api, mock.url), tools=[double])
        result = asyncio.run(agent.run("Go.", event_stream_handler=drain if stream else None))
    assert (result.output, result.usage.input_tokens, mock.rejected) == ("Both.", 200, [])
    assert "8888" in mock.last_request_text()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_call_must_be_answered_once_and_in_place(api, stream):
    pytest.importorskip("langchain")
    with MockProvider(use("read", path="a")) as mock:
        tool = {"name": "read", "description": "Reads.", "parameters": {"type": "object", "properties": {}}}
        model = langchain_model(api, mock.url, stream=stream).bind_tools([tool])
        asked = model.invoke("Go.")
        [call] = asked.tool_calls
        answer = {"role": "tool", "tool_call_id": call["id"], "content": "text"}
        assert (call["args"], asked.usage_metadata["total_tokens"]) == ({"path": "a"}, 110)
        assert model.invoke(["Go.", asked, answer]).text == "Done."
        for rest in (["Next."], [answer, answer], ["Next.", answer]):
            with pytest.raises(Exception, match="400"):
                model.invoke(["Go.", asked, *rest])
    assert len(mock.rejected) == 3
