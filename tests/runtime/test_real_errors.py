"""What the errors of real clients and frameworks become, through plain `ctx.call`."""

import asyncio
import email.utils
import importlib
import time
import urllib.request

import anyio
import pytest
from kit import outcomes
from mock_providers import (
    APIS,
    MockProvider,
    anthropic_client,
    drop,
    error,
    fail,
    langchain_model,
    openai_agents_model,
    openai_client,
    pydantic_model,
    say,
    stall,
    use,
)

import relevo
from relevo.agents.errors import classify, kind_of_status

pytest.importorskip("langchain_openai")
agents = pytest.importorskip("agents")
pydantic_ai = pytest.importorskip("pydantic_ai")

MESSAGES = [{"role": "user", "content": "Go."}]
REQUEST = {"model": "m", "messages": MESSAGES}
PATH = "/v1/chat/completions"


async def drain(events):
    async for _ in events:
        pass


async def ask(client, url, stream=False, timeout=30):
    """One model request. `client` is a package's name, and for a framework also an API's."""
    package, _, api = client.partition(":")
    match package:
        case "httpx" | "httpx2":
            async with importlib.import_module(package).AsyncClient(timeout=timeout) as http:
                (await http.post(url + PATH, json=REQUEST)).raise_for_status()
        case "requests":
            post = importlib.import_module("requests").post
            (await asyncio.to_thread(post, url + PATH, json=REQUEST, timeout=timeout)).raise_for_status()
        case "urllib":
            data = b'{"model": "m", "messages": [{"role": "user", "content": "Go."}]}'
            await asyncio.to_thread(urllib.request.urlopen, url + PATH, data, timeout)
        case "aiohttp":
            aiohttp = pytest.importorskip("aiohttp")
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout), raise_for_status=True) as http:
                await http.post(url + PATH, json=REQUEST)
        case "anthropic":
            async with anthropic_client(url, timeout=timeout) as sdk:
                reply = await sdk.messages.create(**REQUEST, max_tokens=9, stream=stream)
                if stream:
                    await drain(reply)
        case "openai":
            async with openai_client(url, timeout=timeout) as sdk:
                reply = await sdk.chat.completions.create(**REQUEST, stream=stream)
                if stream:
                    await drain(reply)
        case "pydantic":
            handler = (lambda _, events: drain(events)) if stream else None
            await pydantic_ai.Agent(pydantic_model(api, url, timeout=timeout)).run("Go.", event_stream_handler=handler)
        case "langchain":
            await langchain_model(api, url, stream=stream, timeout=timeout).ainvoke("Go.")
        case "agents":
            agent = agents.Agent("a", model=openai_agents_model(api, url, timeout=timeout))
            if stream:
                await drain(agents.Runner.run_streamed(agent, "Go.").stream_events())
            else:
                await agents.Runner.run(agent, "Go.")


FRAMEWORKS = [f"{name}:{api}" for name in ("pydantic", "langchain") for api in APIS]
SDKS = ["anthropic", "openai", *FRAMEWORKS, "agents:chat", "agents:responses"]
WITH_BODIES = ["httpx", "httpx2", "requests", *SDKS]
CLIENTS = ["urllib", "aiohttp", *WITH_BODIES]


def error_of(function, tool="model"):
    """The error of a first attempt that makes one call. The task stays retryable unless the error forbids it."""

    async def body(ctx):
        await ctx.call("model", anyio.sleep, 0)  # No retry could cure an overflow of the very first request.
        await ctx.call(tool, function)

    run = asyncio.run(relevo.coordinate([relevo.Task("t", body, max_attempts=1)]))
    return outcomes(run)[0].error


def failure(client, reply, tool="model", **options):
    pytest.importorskip({"pydantic": "pydantic_ai"}.get(client.split(":")[0], client.split(":")[0]))

    async def request():
        await ask(client, api.url, **options)

    with MockProvider(reply) as api:
        found = error_of(request, tool)
    assert not api.rejected
    return found.kind, found.retry_after, found.retryable


@pytest.mark.parametrize("client", CLIENTS)
def test_every_client_gives_the_same_diagnosis(client):
    assert failure(client, fail(429, retry_after=30)) == ("rate_limit", 30, True)
    assert failure(client, fail(500, retry_after=9)) == ("crash", 9, True)
    assert failure(client, fail(401)) == ("denied", None, False)
    assert failure(client, fail(404)) == ("crash", None, False)
    assert failure(client, drop()) == ("crash", None, True)
    assert failure(client, stall(), timeout=0.05) == ("timeout", None, True)


@pytest.mark.parametrize("client", WITH_BODIES)
def test_the_body_says_more_than_the_status(client):
    assert failure(client, fail(400, "prompt is too long: 9 tokens > 8 maximum")) == ("overflow", None, True)
    assert failure(client, fail(400, "Your credit balance is too low")) == ("denied", None, False)
    assert failure(client, fail(429, type="insufficient_quota", code="insufficient_quota")) == ("denied", None, False)
    assert failure(client, fail(400, type="content_filter", code="content_filter")) == ("denied", None, False)


@pytest.mark.parametrize("client", SDKS)
def test_an_error_in_mid_stream(client):
    def kind_and_retryable(cause):
        return failure(client, say("The").but(stream_error=cause), stream=True)[::2]

    assert kind_and_retryable(error(429)) == ("rate_limit", True)
    assert kind_and_retryable(error(500)) == ("crash", True)
    assert kind_and_retryable(error(400, "Your input exceeds the context window of this model")) == ("overflow", True)
    assert kind_and_retryable(error(400, "Unknown parameter")) == ("crash", False)


@pytest.mark.parametrize("client", ["pydantic:responses", "langchain:responses", "agents:responses"])
def test_an_error_event_that_the_openai_client_passes_on(client):
    event = {"type": "error", "code": "rate_limit_exceeded", "message": "Please try again in 1.5s.", "param": None}
    reply = say("The").but(stream_error=error(429, body=event | {"sequence_number": 9}))
    assert failure(client, reply, stream=True) == ("rate_limit", 1.5, True)


def test_only_a_model_request_is_hopeless():
    assert failure("httpx", fail(404), tool="fetch") == ("crash", None, True)
    assert failure("httpx", fail(409)) == ("crash", None, True)


NOON = "Wed, 21 Oct 2015 12:00:00 GMT"
GEMINI_LIMIT = {
    "code": 429,
    "message": "You exceeded your current quota, please check your plan and billing details.",
    "status": "RESOURCE_EXHAUSTED",
    "details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34.5s"}],
}


@pytest.mark.parametrize(
    ("how", "wait"),
    [
        ({"retry_after": "0.25"}, 0.25),
        ({"retry_after": "0"}, 0),
        ({"retry_after": "8", "retry_after_ms": "7500"}, 7.5),
        ({"retry_after": "8", "retry_after_ms": "soon"}, 8),
        ({"retry_after": "Wed, 21 Oct 2015 12:02:00 GMT", "date": NOON}, 120),
        ({"retry_after": "Wednesday, 21-Oct-15 12:02:00 GMT", "date": NOON}, 120),
        ({"retry_after": "Wed Oct 21 12:02:00 2015", "date": NOON}, 120),
        ({"retry_after": NOON}, 0),
        ({"body": {"error": GEMINI_LIMIT}}, 34.5),
        ({"message": "Rate limit reached. Please try again in 1m2.5s. Visit /account/billing"}, 62.5),
        *[({"retry_after": absurd}, None) for absurd in ("-1", "nan", "inf", "1e400", "1800000000", "9" * 5000, "")],
        ({"retry_after": "Wed, 21 Oct 99999999999999999999 12:00:00 GMT"}, None),
    ],
    ids=lambda value: str(value)[:50],
)
def test_forms_of_retry_after(how, wait):
    assert failure("httpx", fail(429, **how)) == ("rate_limit", wait, True)


def test_a_date_counts_from_now_if_the_server_gives_no_time():
    date = email.utils.formatdate(time.time() + 86400, usegmt=True)
    assert failure("openai", fail(503, retry_after=date))[1] == pytest.approx(86400, rel=0.1)


@pytest.mark.parametrize(
    "message",
    [
        "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000",
        "This model's maximum context length is 8192 tokens. However, your messages resulted in 8545 tokens.",
        "context_length_exceeded",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "the request exceeds the available context size, try increasing it",
        "Input is too long for requested model.",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
        "Please reduce the length of the messages or completion.",
        "The number of tokens to keep from the initial prompt is greater than the context length",
        "prompt token count of 130000 exceeds the limit of 128000",
        "invalid params, context window exceeds limit",
    ],
)
def test_words_for_a_full_context(message):
    assert [kind_of_status(status, message) for status in (400, 500, 429)] == ["overflow", "overflow", "rate_limit"]


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens: 99999 > 64000, which is the maximum allowed number of output tokens",
        "Unknown parameter: context_length",
        "context deadline exceeded",
        "Too many tokens, please wait before trying again.",
    ],
)
def test_other_words_about_tokens(message):
    assert kind_of_status(400, message) is None


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (fail(429, retry_after=60), fail(429, retry_after=5), ("rate_limit", 5, True)),
        (fail(401), fail(429, retry_after=5), ("rate_limit", 5, True)),
        (fail(404), fail(400, code="context_length_exceeded"), ("overflow", None, True)),
        (fail(401), fail(500), ("crash", None, True)),
        (fail(404), fail(401), ("denied", None, False)),
    ],
)
def test_a_fallback_is_as_good_as_its_best_model(first, second, expected):
    from pydantic_ai.models.fallback import FallbackModel

    async def request():
        model = FallbackModel(pydantic_model("chat", api.url), pydantic_model("responses", api.url))
        await pydantic_ai.Agent(model).run("Go.")

    with MockProvider(first, second) as api:
        found = error_of(request)
    assert (found.kind, found.retry_after, found.retryable) == expected


def test_a_group_keeps_a_tool_errors_kind_only_if_all_agree():
    limited = relevo.ToolError("rate_limit")
    assert classify(ExceptionGroup("", [limited, limited])).kind == "rate_limit"
    assert classify(ExceptionGroup("", [limited, TimeoutError()])).kind == "crash"


@pytest.mark.parametrize(
    ("replies", "kind"),
    [
        ([use("fetch"), fail(429)], "rate_limit"),
        ([use("idle"), use("idle"), use("idle")], "incomplete"),
        ([use("missing")], "malformed"),
        ([say("No.").but(stop="refusal")], "denied"),
    ],
)
def test_the_errors_of_openai_agents(replies, kind):
    @agents.function_tool(failure_error_function=None)
    async def fetch() -> None:
        await ask("httpx", api.url)

    @agents.function_tool
    async def idle() -> str:
        return "ok"

    async def run():
        agent = agents.Agent("a", model=openai_agents_model("responses", api.url), tools=[fetch, idle])
        await agents.Runner.run(agent, "Go.", max_turns=2)

    with MockProvider(*replies) as api:
        assert error_of(run).kind == kind


def test_every_class_that_is_known_by_name_exists():
    from relevo.agents.errors.diagnosis import _CLASSES, _HOPELESS_CLASSES

    for module in ("langchain.agents.middleware", "langchain_anthropic", "httpx", "requests"):
        importlib.import_module(module)
    existing, classes = set(), [Exception]
    for cls in classes:
        classes += type.__subclasses__(cls)
        existing.add(f"{cls.__module__.partition('.')[0]}.{cls.__name__}")
    known = _HOPELESS_CLASSES.union(*_CLASSES.values())
    assert {name for name in known - existing if not name.startswith("botocore.")} == set()


@pytest.mark.parametrize(
    ("code", "message", "status", "expected"),
    [
        ("ThrottlingException", "Too many tokens, please wait before trying again.", 429, ("rate_limit", 3, False)),
        ("ThrottlingException", "Rate exceeded", 400, ("rate_limit", 3, False)),
        ("throttlingException", "In a stream", 200, ("rate_limit", 3, False)),
        ("ValidationException", "Input is too long for requested model.", 400, ("overflow", 3, False)),
        ("ValidationException", "The provided model identifier is invalid.", 400, ("crash", 3, True)),
    ],
)
def test_botocore(code, message, status, expected):
    exceptions = pytest.importorskip("botocore.exceptions")
    metadata = {"HTTPStatusCode": status, "HTTPHeaders": {"retry-after": "3"}}
    response = {"Error": {"Code": code, "Message": message}, "ResponseMetadata": metadata}
    assert classify(exceptions.ClientError(response, "Converse")) == expected
    assert classify(exceptions.ReadTimeoutError(endpoint_url="")).kind == "timeout"


def test_google_genai():
    errors = pytest.importorskip("google.genai.errors")
    assert classify(errors.ClientError(429, {"error": GEMINI_LIMIT})) == ("rate_limit", 34.5, False)
    assert classify(errors.ClientError(400, {"error": {"message": "API key not valid."}})).kind == "denied"


def test_an_unrelated_code_or_message_is_not_http():
    class JobError(Exception):
        code = status = 429
        retry_after = 5

    for unrelated in (JobError(), SystemExit(429), ValueError("rate_limit_exceeded: prompt is too long")):
        assert classify(unrelated) == ("crash", None, False)


def test_an_exception_that_cannot_be_read():
    class Broken(Exception):
        def __getattr__(self, name):
            raise RuntimeError(name)

        def __str__(self):
            raise RuntimeError

    class Limited(Broken):
        status_code = 429

    assert [classify(each()).kind for each in (Broken, Limited)] == ["crash", "rate_limit"]


def test_causes():
    def caused_by(cause):
        wrapper = RuntimeError()
        wrapper.__cause__ = cause
        return wrapper

    circle = RuntimeError()
    circle.__cause__ = ExceptionGroup("", [circle, circle])
    assert classify(circle).kind == "crash"
    assert classify(caused_by(caused_by(TimeoutError()))).kind == "timeout"
    assert classify(caused_by(asyncio.CancelledError())).kind == "crash"


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("{'details': {'error_code': 'enforced_spend_limit_reached'}}", "denied"),
        ("RESOURCE_EXHAUSTED GenerateRequestsPerDayPerProjectPerModel retryDelay 34s", "denied"),
        ("Rate limit reached on requests per day (RPD): Limit 200, Used 200, Requested 1.", "denied"),
        ("Request too large on tokens per min (TPM): Limit 30000, Requested 52000.", "overflow"),
        ("Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000.", "rate_limit"),
    ],
)
def test_a_429_that_no_short_wait_cures(message, kind):
    assert kind_of_status(429, message) == kind


@pytest.mark.parametrize(
    ("status", "headers", "tool", "expected"),
    [
        (413, {}, "model", ("overflow", None)),
        (413, {}, "upload", ("crash", None)),
        (403, {"retry-after": "7"}, "search", ("rate_limit", 7)),
    ],
)
def test_what_a_status_means_depends_on_its_call_and_headers(status, headers, tool, expected):
    async def send():
        raise urllib.error.HTTPError("http://127.0.0.1/", status, "No", headers, None)

    error = error_of(send, tool)
    assert (error.kind, error.retry_after) == expected


def test_an_mcp_timeout():
    error = pytest.importorskip("mcp.shared.exceptions").MCPError
    assert [classify(error(code, "No")).kind for code in (-32001, -32603)] == ["timeout", "crash"]
