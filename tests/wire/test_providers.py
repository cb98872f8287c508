"""Reading the providers' formats, and faults as the providers' own clients see them."""

import json

import anthropic
import httpx
import httpx2
import openai
import pytest
from google import genai
from mock_providers import APIS, MockProvider, anthropic_client, openai_client, say, use
from wire_kit import watching

from relevo.agents.wire import (
    WIRE_FAULTS,
    Chunk,
    Reply,
    Request,
    Response,
    ToolCall,
    Usage,
    conversation_of,
    history_error,
    is_service,
    refusal_of,
    reply_of,
    shortened,
    strike,
)

TEXT = "The tide turns at noon."
NOWHERE = "http://127.0.0.1:1"
ASK = [{"role": "user", "content": "When?"}]
each_api = pytest.mark.parametrize("api", [*APIS, "gemini"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def ask(api, stream, url=NOWHERE, messages=ASK, timeout=30):
    """The text and the stop reason, as the provider's client gives them."""
    if api == "anthropic":
        client = anthropic_client(url, sync=True, timeout=timeout).messages
        options = {"model": "m", "max_tokens": 9, "system": "Be brief.", "messages": messages}
        if stream:
            with client.stream(**options) as events:
                reply = events.get_final_message()
        else:
            reply = client.create(**options)
        return "".join(getattr(block, "text", "") for block in reply.content), reply.stop_reason
    if api == "gemini":
        with genai.Client(api_key="dummy", http_options={"base_url": url, "timeout": int(timeout * 1000)}) as client:
            options = {"model": "m", "contents": "When?", "config": {"system_instruction": "Be brief."}}
            models = client.models
            parts = list(models.generate_content_stream(**options)) if stream else [models.generate_content(**options)]
        return "".join(part.text or "" for part in parts), parts[-1].candidates[0].finish_reason
    client = openai_client(url, sync=True, timeout=timeout)
    if api == "chat":
        options = {"model": "m", "messages": [{"role": "system", "content": "Be brief."}, *messages]}
        if not stream:
            choice = client.chat.completions.create(**options).choices[0]
            return choice.message.content, choice.finish_reason
        events = client.chat.completions.create(**options, stream=True, stream_options={"include_usage": True})
        choices = [choice for event in events for choice in event.choices]
        return "".join(choice.delta.content or "" for choice in choices), choices[-1].finish_reason
    options = {"model": "m", "instructions": "Be brief.", "input": messages}
    if not stream:
        reply = client.responses.create(**options)
        return reply.output_text, reply.status
    with client.responses.stream(**options) as stream:
        events = list(stream)
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    return text, events[-1].response.status if hasattr(events[-1], "response") else None


def gemini_response(reply, stream):
    texts = [reply.text[:5], reply.text[5:]] if stream else [reply.text]
    parts = [{"text": "Hmm.", "thought": True}, *({"text": text} for text in texts)]
    parts += [{"functionCall": {"name": name, "args": arguments}} for name, arguments in reply.calls]
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 7, "thoughtsTokenCount": 3}

    def document(parts, **more):
        candidate = {"content": {"role": "model", "parts": parts}, **more}
        return json.dumps({"candidates": [candidate], "usageMetadata": usage})

    stop = {None: "STOP", "length": "MAX_TOKENS"}.get(reply.stop, reply.stop)
    if not stream:
        return Response(
            200, {"content-type": "application/json"}, (Chunk(0, document(parts, finishReason=stop).encode()),)
        )
    events = [*(document([part]) for part in parts[:-1]), document(parts[-1:], finishReason=stop)]
    chunks = tuple(Chunk(0, f"data: {event}\r\n\r\n".encode()) for event in events)
    return Response(200, {"content-type": "text/event-stream"}, chunks)


def recorded(api, stream, reply=None):
    reply = (reply or say(TEXT)).but(cached_tokens=40)
    answers = [gemini_response(reply, stream)] if api == "gemini" else []
    with MockProvider(reply) as mock, watching(*answers, offline=True) as exchanges:
        ask(api, stream, mock.url)
    return exchanges[0].request, exchanges[0].response


def played(api, stream, response, **options):
    with watching(response, offline=True):
        return ask(api, stream, **options)


@each_api
@streamed_or_not
def test_a_request_and_its_reply_read_alike_for_every_provider(api, stream):
    request, response = recorded(api, stream, say(TEXT) + use("tides", port="Brest"))
    conversation, reply = conversation_of(request), reply_of(request, response)
    assert (conversation.model, conversation.system) == ("m", "Be brief.")
    assert [(turn.role, turn.text) for turn in conversation.turns] == [("user", "When?")]
    assert (reply.text, reply.finished, reply.usage) == (TEXT, True, Usage(100, 10, 40))
    assert [(call.name, json.loads(call.arguments)) for call in reply.calls] == [("tides", {"port": "Brest"})]
    assert is_service(request) and response.ending == "clean"


@each_api
@pytest.mark.parametrize("stop", ["length", "a_new_reason"])
def test_only_a_known_stop_reason_is_finished(api, stop):
    request, response = recorded(api, False, say(TEXT).but(stop="filter" if api == "responses" else stop))
    assert not reply_of(request, response).finished


@each_api
def test_an_error_is_the_clients_own(api):
    request, response = recorded(api, False)
    sdk = anthropic if api == "anthropic" else openai
    classes = {
        "rate_limit": (sdk.RateLimitError, "429"),
        "crash": (sdk.InternalServerError, "500"),
        "denied": (sdk.PermissionDeniedError, "403"),
        "overflow": (sdk.BadRequestError, "too long|context (length|window)|exceeds the maximum"),
        "hang": (sdk.APITimeoutError, "timed out"),
        "lost_reply": (sdk.APIConnectionError, "Connection error|disconnected"),
    }
    for kind, (expected, words) in classes.items():
        if api == "gemini":
            expected = (genai.errors.APIError, httpx.TransportError, httpx2.TransportError)
        with pytest.raises(expected, match=words):
            played(api, False, strike(kind, request, response), timeout=0.06)


@each_api
@streamed_or_not
def test_half_a_reply_comes_with_the_limit_as_its_reason_or_with_the_usual_one(api, stream):
    request, response = recorded(api, stream)
    _, usual = played(api, stream, response)
    limit = {"anthropic": "max_tokens", "chat": "length", "responses": "incomplete", "gemini": "MAX_TOKENS"}[api]
    assert played(api, stream, strike("truncated", request, response)) == ("The tide tur", limit)
    assert played(api, stream, shortened(request, response)) == ("The tide tur", usual)
    assert reply_of(request, response).text == TEXT


@each_api
def test_a_truncated_reply_has_used_all_the_tokens_that_its_request_allowed(api):
    request, response = recorded(api, False)
    limit = {"max_output_tokens" if api == "responses" else "max_tokens": 700}
    limit = {"generationConfig": {"maxOutputTokens": 700}} if api == "gemini" else limit
    request = Request("POST", request.url, body=json.dumps(request.json | limit).encode())
    for half in (strike("truncated", request, response), shortened(request, response)):
        assert reply_of(request, half).usage.output == 700


@each_api
def test_a_stream_is_cut_or_broken_half_way(api):
    request, response = recorded(api, True)
    assert played(api, True, strike("cut_stream", request, response)) == ("The tide tur", None)
    broken = strike("broken_stream", request, response)
    with pytest.raises(Exception, match=r"incomplete chunked read|Connection error"):
        played(api, True, broken)
    reply = reply_of(request, broken)
    assert (reply.text, reply.stop_reason, reply.finished) == ("The tide tur", None, False)


@each_api
@streamed_or_not
def test_a_reply_with_tool_calls_is_cut_inside_the_last(api, stream):
    request, response = recorded(api, stream, say(TEXT) + use("a", n=1) + use("purge", bucket="logs", prefix="old/"))
    cut = strike("truncated", request, response)
    assert played(api, stream, cut)[0] == TEXT
    reply = reply_of(request, cut)
    assert not reply.finished and reply.calls[0] == reply_of(request, response).calls[0]
    assert "old/" not in str(reply.calls)


def test_a_tools_url_gets_plain_faults():
    request, response = Request("POST", NOWHERE + "/messages", body=b'{"text": "hi"}'), Response(200, wait=1)
    struck = {kind: strike(kind, request, response) for kind in WIRE_FAULTS}
    assert [each.status for each in struck.values() if each] == [429, 500, 403, 413, None, 200, None]
    assert struck["slow"].wait == 61 and struck["rate_limit"].headers["retry-after"] == "2"
    assert conversation_of(request) is None and not is_service(request)
    events = Response(200, {"content-type": "text/event-stream"}, (Chunk(0, b"data: 1\n\ndata: 2\n\n"),))
    assert strike("broken_stream", request, events).body == b"data: 1\n\n"


CALL_AND_RESULT = {
    "anthropic": (
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "f", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "noon"}]},
    ),
    "chat": (
        {
            "role": "assistant",
            "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "noon"},
    ),
    "responses": (
        {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "noon"},
    ),
}


@pytest.mark.parametrize("api", APIS)
def test_a_history_is_refused_just_when_the_strict_mock_refuses_it(api):
    call, result = CALL_AND_RESULT[api]
    histories = [[*ASK, call, result], [*ASK, call, *ASK], [*ASK, call], [*ASK, result]]
    with MockProvider() as mock, watching(offline=True) as exchanges:
        ask(api, False, mock.url, histories[0])
        for messages in histories[1:]:
            with pytest.raises(Exception, match="400"):
                ask(api, False, mock.url, messages)
    valid, *invalid = (exchange.request for exchange in exchanges)
    assert refusal_of(valid) is None
    _, said, answered = conversation_of(valid).turns
    assert (said.calls, answered.answers, answered.text) == ((ToolCall("c1", "f", "{}"),), "c1", "noon")
    for request in invalid:
        with pytest.raises((anthropic.BadRequestError, openai.BadRequestError), match="tool"):
            played(api, False, refusal_of(request))


def post(url, **body):
    return Request("POST", url, body=json.dumps(body).encode())


def test_gemini_wants_a_result_for_each_call():
    calls = {"role": "model", "parts": [{"functionCall": {"name": "f"}}] * 2}

    def error(results):
        answers = {"role": "user", "parts": [{"function_response": {"name": "f", "response": {}}}] * results}
        return history_error(post(NOWHERE + "/v1/models/m:generateContent", contents=[calls, answers]))

    assert error(1) and not error(2) and error(3)


def test_a_stored_reply_must_have_its_calls_answered():
    previous = Reply("resp_1", "", (ToolCall("c1", "f", "{}"),), "completed", True, Usage())
    url = "https://x.openai.azure.com/openai/responses?api-version=1"
    answered = post(url, model="m", previous_response_id="resp_1", input=[CALL_AND_RESULT["responses"][1]])
    assert conversation_of(answered).previous == "resp_1" and not history_error(answered, previous)
    assert "c1" in history_error(post(url, model="m", previous_response_id="resp_1", input="Go on"), previous)


def test_a_body_of_another_shape_is_not_read():
    request = post(NOWHERE + "/chat/completions", messages=[1])
    assert conversation_of(request) is history_error(request) is None
    assert reply_of(request, Response(200, chunks=(Chunk(0, b"<html>"),))) is None


def test_telemetry_and_providers_are_services_and_a_shop_is_not():
    assert is_service(post("https://api.smith.langchain.com/runs/batch"))
    assert is_service(post(NOWHERE + "/v1/traces/ingest"))
    assert is_service(post(NOWHERE + "/v1/embeddings", model="m"))
    assert not is_service(post("https://shop.example/orders/7/completions"))
    assert not is_service(post("https://api.openai.com.shop.example/orders"))
