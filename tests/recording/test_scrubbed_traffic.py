import json

import pytest

from relevo.agents.recording import scrub_request
from relevo.agents.recording.lines import LINES, HttpLine
from relevo.agents.recording.scrubbing import ExchangeScrubber, scrub_response
from relevo.agents.wire import Chunk, Exchange, Request, Response, reply_of
from relevo.schemas.secrets import placeholders

KEY = "sk-proj-0123456789abcdefghij"
CHAT = Request("POST", "http://127.0.0.1/v1/chat/completions", body=b'{"messages": []}')


def in_chunks(text, size, content_type="text/event-stream"):
    data = text.encode()
    chunks = tuple(Chunk(0.5, data[at : at + size]) for at in range(0, len(data), size))
    return Response(200, {"content-type": content_type}, chunks)


def events(text):
    deltas = ({"choices": [{"index": 0, "delta": {"content": text[at : at + 3]}}]} for at in range(0, len(text), 3))
    return "".join(f"data: {json.dumps(delta, ensure_ascii=False)}\n\n" for delta in deltas) + "data: [DONE]\n\n"


@pytest.mark.parametrize("size", [1, 50, 10_000])
def test_a_key_that_a_stream_spells_out_is_found(size):
    response = in_chunks(events(f"Voilà: {KEY}, keep it."), size)
    scrubbed = scrub_response(response)
    assert reply_of(CHAT, scrubbed).text == "Voilà: REDACTED, keep it."
    assert len(scrubbed.chunks) == len(response.chunks) and scrubbed.body.endswith(b"data: [DONE]\n\n")
    assert scrub_response(in_chunks(f"a\nkey {KEY}\nb", size, "text/plain")).body == b"a\nkey REDACTED\nb"


def test_a_response_with_no_secret_is_stored_exactly():
    exchange = Exchange(CHAT, started=1, ended=2, response=in_chunks(events("Voilà, 潮汐.\u2028"), 7))
    line = HttpLine.of(ExchangeScrubber().scrub(exchange)).encode()
    assert LINES.validate_python(json.loads(line)).exchange().response == exchange.response


@pytest.mark.parametrize("real", ["no-known-shape-12345678", "sk-known-shape-0123456789"])
def test_a_replayed_request_scrubs_to_the_recorded_one(monkeypatch, real):
    def scrubbed(key):
        monkeypatch.setenv("SHOP_TOKEN", key)
        body = json.dumps(
            {"note": f"use {key} or api_key={key} or Bearer {key} \ud83d", "password": "hunter2"}
        ).encode()
        return scrub_request(
            Request("POST", f"http://shop/{key}?q=1", {"x-api-key": key, "idempotency-key": "7"}, body)
        )

    recorded = scrubbed(real)
    assert recorded == scrubbed(placeholders()["SHOP_TOKEN"])
    assert (
        "shape" not in repr(recorded) and "hunter2" not in repr(recorded) and recorded.headers["idempotency-key"] == "7"
    )


def test_a_credential_is_known_when_it_comes_again_under_no_name():
    scrubber, token, key = ExchangeScrubber(), "t0ken4Th3Sess1on99", "wr1tten1nTheC0de77"
    login = Request("POST", "http://shop/login", {"x-api-key": key})
    answer = in_chunks(json.dumps({"access_token": token, "note": f"hello {key}"}), 9, "application/json")
    first = scrubber.scrub(Exchange(login, response=answer))
    second = scrubber.scrub(Exchange(Request("GET", f"http://shop/{token}/orders")))
    assert json.loads(first.response.body) == {"access_token": "REDACTED", "note": "hello REDACTED"}
    assert second.request.url == "http://shop/REDACTED/orders"
