"""A strict mock of three model APIs on loopback, and the providers' real clients pointed at it.

    with MockProvider(use("refund", order="7"), fail(429, retry_after=2), say("Refunded.")) as api:
        agent = Agent(pydantic_model("chat", api.url), tools=[refund])
        ...
    assert not api.rejected
    assert "7" in api.last_request_text()

One server speaks all of `APIS`, streaming or not, so one script serves each of them. It answers each request with the
next reply, and with "Done." when there is none. A request that breaks a provider's rules (see provider_rules.py) gets
a 400, uses up no reply, and is noted in `rejected`.

    say("Hi")                                   text; `say(None)` has no content at all
    use("read", path="a")                       a tool call; `use("read", '{"pa')` sends the arguments as they are
    say("Hi") + use("a") + use("b")             one message with parallel calls
    say("Hi").but(stop="length")                or "filter", "refusal", or the provider's own word
    say("Hi").but(input_tokens=9000)            also output_tokens and cached_tokens
    say("Hi").but(cut="clean")                  a stream ends early; "drop" breaks the connection, "stall" hangs
    say("Hi").but(stream_error=error(529))      a stream ends with an error event
    fail(429, "Slow down", retry_after=2)       an HTTP error; `code=`, `type=` or a whole `body=`; the rest are headers
    stall(), drop()                             no answer until the mock closes; a broken connection
    lambda request: say(request["model"])       a function of the request's body, run in the server's thread

For agents that run side by side, `api.script(..., when="text")` gives replies only to requests that hold that text.
The builders are `anthropic_client`, `openai_client`, `pydantic_model`, `langchain_model` and `openai_agents_model`.
"""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from provider_formats import FORMATS
from provider_rules import RULES, BrokenRule

APIS = ("anthropic", "chat", "responses")
_PATHS = {"/v1/messages": "anthropic", "/v1/chat/completions": "chat", "/v1/responses": "responses"}
_MODELS = {"anthropic": "claude-sonnet-4-6", "chat": "gpt-4o", "responses": "gpt-5.4"}


@dataclass(frozen=True)
class Error:
    """A provider's error. Each API puts it in its own shape, unless it has a `body`."""

    status: int
    message: str
    type: str | None
    code: str | None
    body: object


@dataclass(frozen=True)
class Reply:
    """One answer to a model request."""

    text: str | None = None
    calls: tuple = ()
    """Pairs of a name and arguments. Ids are made when the reply is sent, so one reply can be played twice."""
    stop: str | None = None
    input_tokens: int = 100
    """All of the input, `cached_tokens` included."""
    cached_tokens: int = 0
    output_tokens: int = 10
    cut: str | None = None
    stream_error: Error | None = None
    http_error: Error | None = None
    headers: dict = field(default_factory=dict)

    def but(self, **changes):
        return replace(self, **changes)

    def __add__(self, other):
        return other.but(text=self.text or other.text, calls=self.calls + other.calls)


def say(text="Done."):
    return Reply(text)


def use(tool, raw_arguments=None, /, **arguments):
    return Reply(calls=((tool, arguments if raw_arguments is None else raw_arguments),))


def error(status, message="scripted failure", *, type=None, code=None, body=None):
    return Error(status, message, type, code, body)


def fail(status, message="scripted failure", *, type=None, code=None, body=None, **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return Reply(http_error=Error(status, message, type, code, body), headers=headers)


def stall():
    return Reply(cut="stall")


def drop():
    return Reply(cut="drop")


class MockProvider:
    """The server. Use it in a `with` statement."""

    def __init__(self, *replies):
        self.requests = []
        """The body of every model request, in order, rejected ones included."""
        self.rejected = []
        """The rule that each rejected request broke."""
        self.stalled = threading.Event()
        self.closing = threading.Event()
        self._scripts = {"": deque(replies)}
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *replies, when=""):
        """Queues replies. A request takes from the queue with the longest `when` that it holds, until that is empty."""
        self._scripts.setdefault(when, deque()).extend(replies)

    def last_request_text(self):
        """All that the model was last sent, as one string to search."""
        return json.dumps(self.requests[-1], ensure_ascii=False)

    def reply_to(self, api, request):
        text = json.dumps(request, ensure_ascii=False)
        with self._lock:
            self.requests.append(request)
            try:
                RULES[api](request)
            except BrokenRule as rule:
                self.rejected.append(str(rule))
                return fail(400, str(rule))
            matches = [when for when, queue in self._scripts.items() if queue and when in text]
            if not matches:
                return say()
            reply = self._scripts[max(matches, key=len)].popleft()
        return reply(request) if callable(reply) else reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 256  # The default of 5 loses connections when many tasks start at once.


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Only with chunks can a client tell a broken stream from a finished one.

    def do_POST(self):
        self.close_connection = True
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        api = _PATHS.get(self.path.partition("?")[0])
        with suppress(ConnectionError):  # The client was cancelled, which some tests intend.
            if api is None:
                self.send_error(404)
            else:
                self._answer(FORMATS[api], request, self.server.mock.reply_to(api, request))

    def log_message(self, *_):
        pass

    def _answer(self, wire, request, reply):
        has_content = reply.text or reply.calls
        if reply.http_error:
            self._send(reply.http_error.status, _or_body(wire.error, reply.http_error), reply.headers)
        elif request.get("stream") and (has_content or reply.cut in (None, "clean")):
            self._stream(wire, request, reply)
        elif reply.cut == "stall":
            self._stall()
        elif reply.cut != "drop":
            self._send(200, wire.whole(request, reply), reply.headers)

    def _begin(self, status, headers):
        self.send_response_only(status)
        for name, value in {"connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status, document, headers):
        data = _text(document).encode()
        self._begin(status, {"content-type": "application/json", "content-length": str(len(data)), **headers})
        self.wfile.write(data)

    def _stream(self, wire, request, reply):
        events, ending = wire.stream(request, reply)
        if reply.stream_error:
            events.append(_or_body(wire.error_event, reply.stream_error))
        elif not reply.cut:
            events += ending
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked", **reply.headers})
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            self._chunk(f"{name}data: {_text(event)}\n\n".encode())
        if reply.cut == "stall":
            self._stall()
        elif reply.cut != "drop":
            self._chunk(b"")

    def _chunk(self, data):
        self.wfile.write(f"{len(data):x}\r\n".encode() + data + b"\r\n")

    def _stall(self):
        self.server.mock.stalled.set()
        self.server.mock.closing.wait()


def _or_body(shape, error):
    return shape(error) if error.body is None else error.body


def _text(document):
    return document if isinstance(document, str) else json.dumps(document)


def _options(url, options):
    assert url.startswith("http://127.0.0.1:"), "tests talk only to the mock"
    return {"api_key": "dummy-key", "base_url": url, "max_retries": 0, "timeout": 30, **options}


def anthropic_client(url, *, sync=False, **options):
    import anthropic

    return (anthropic.Anthropic if sync else anthropic.AsyncAnthropic)(**_options(url, options))


def openai_client(url, *, sync=False, **options):
    import openai

    return (openai.OpenAI if sync else openai.AsyncOpenAI)(**_options(f"{url}/v1", options))


def pydantic_model(api, url, *, settings=None, **client_options):
    """The agent decides whether it streams: give its run an `event_stream_handler`."""
    if api == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        provider = AnthropicProvider(anthropic_client=anthropic_client(url, **client_options))
        return AnthropicModel(_MODELS[api], provider=provider, settings={"max_tokens": 4096, **(settings or {})})

    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(openai_client=openai_client(url, **client_options))
    model = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
    return model(_MODELS[api], provider=provider, settings=settings)


def langchain_model(api, url, *, stream=False, **options):
    if stream:
        options |= {"streaming": True, "stream_usage": True}
    if api == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model=_MODELS[api], max_tokens=4096, **_options(url, options))

    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=_MODELS[api], use_responses_api=api == "responses", **_options(f"{url}/v1", options))


def openai_agents_model(api, url, **client_options):
    """For "chat" or "responses". Also turns off the SDK's tracing, which would call OpenAI."""
    import agents

    agents.set_tracing_disabled(True)
    model = {"chat": agents.OpenAIChatCompletionsModel, "responses": agents.OpenAIResponsesModel}[api]
    return model(_MODELS[api], openai_client(url, **client_options))
