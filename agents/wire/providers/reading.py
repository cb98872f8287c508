"""Reading any request and response: which provider's API it is, and what was said."""

import re
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from relevo.agents.wire.exchange import Request, Response, parse_json
from relevo.agents.wire.providers.anthropic import ANTHROPIC
from relevo.agents.wire.providers.bedrock import BEDROCK, aws_events_of
from relevo.agents.wire.providers.conversation import Conversation, Reply
from relevo.agents.wire.providers.format import Format, Json, first_at
from relevo.agents.wire.providers.gemini import GEMINI
from relevo.agents.wire.providers.openai_chat import CHAT
from relevo.agents.wire.providers.openai_responses import RESPONSES
from relevo.agents.wire.providers.usage import usage_in
from relevo.schemas.text import encodable

_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError)
"""What reading JSON raises when it does not have the shape that the API gives it."""

_ROUTES = [
    (re.compile(f"{pattern}/?$"), fields, api)
    for api in (CHAT, RESPONSES, ANTHROPIC, GEMINI, BEDROCK)
    for pattern, *fields in api.routes
]
_HOSTS = {
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "openai.azure.com": "azure.ai.openai",
    "ai.azure.com": "azure.ai.inference",
    "amazonaws.com": "aws.bedrock",
    "api.anthropic.com": "anthropic",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
}
"""The providers that also serve another's API."""
_MODEL_IN_PATH = re.compile(r"/models?/(.+)(?::\w+|/converse(?:-stream)?|/invoke[\w-]*)/?$")
_MODEL = ("model", "modelVersion", "model_version", "model_name", "response_metadata.model_name")
_PROVIDER = ("provider_name", "response_metadata.model_provider")
_EVENT_END = re.compile(rb"\r?\n\r?\n")


def format_of(request: Request) -> Format | None:
    """None if it is not a request to a model."""
    if request.method != "POST" or not isinstance(body := request.json, dict):
        return None
    path = urlsplit(request.url).path
    for pattern, fields, api in _ROUTES:
        if all(name in body or first_at(body, name) for name in fields) and pattern.search(path):
            return api
    return None


def conversation_of(request: Request) -> Conversation | None:
    """None if it is not a request to a model."""
    cache = vars(request)
    if "conversation" not in cache and (api := format_of(request)):
        named = _MODEL_IN_PATH.search(urlsplit(request.url).path)
        model = unquote(named[1]) if named else str(request.json.get("model") or "")
        with suppress(*_MISSHAPEN):
            cache["conversation"] = api.conversation(request.json)._replace(model=model)
    return cache.get("conversation")


def reply_of(request: Request, response: Response) -> Reply | None:
    """None if the response is an error, or is not a model's."""
    api, cache = format_of(request), vars(response)
    if api and response.status == 200 and "reply" not in cache:
        host = urlsplit(request.url).hostname or ""
        provider = next((name for ending, name in _HOSTS.items() if host.endswith(ending)), api.provider)
        with suppress(*_MISSHAPEN):
            cache["reply"] = _reply_in(api, document_of(api, response))._replace(provider=provider)
    return cache.get("reply") if api else None


def _reply_in(api: Format, document: Json) -> Reply:
    said, stop, id = api.said(document), api.stop_reason(document), first_at(document, "id", "responseId")
    reply = Reply(id, said.text, said.calls, stop, stop in api.finished, usage_in(document))
    return reply._replace(model=_label(document, *_MODEL), is_summed=api.is_summed(document))


def reply_from(result: object) -> Reply:
    """What a function's result says of a reply that did not come over HTTP: its tokens, and who gave it."""
    return Reply(None, "", (), None, True, usage_in(result), _label(result, *_MODEL), _label(result, *_PROVIDER))


def _label(holder: object, *paths: str) -> str | None:
    return encodable(label) if isinstance(label := first_at(holder, *paths), str) else None


def document_of(api: Format, response: Response) -> Json:
    """A new copy of the whole reply, as it is when it is not streamed."""
    if is_streamed(response):
        return api.assemble(events_of(response.body))
    if is_aws_stream(response):
        return api.assemble(aws_events_of(response.body))
    document = parse_json(response.body)
    return api.assemble(document) if isinstance(document, list) else dict(document)


def is_streamed(response: Response) -> bool:
    """Some servers give their events another content type."""
    return response.is_event_stream or response.body.startswith((b"data:", b"event:"))


def is_aws_stream(response: Response) -> bool:
    return response.headers.get("content-type") == "application/vnd.amazon.eventstream"


def events_of(body: bytes) -> list[Json]:
    """The server-sent events whose data is a JSON object."""
    events = []
    for block in _EVENT_END.split(body):
        data = parse_json(b"\n".join(line[5:] for line in block.splitlines() if line.startswith(b"data:")))
        if isinstance(data, dict):
            events.append(data)
    return events


def history_error(request: Request, previous: Reply | None = None) -> str | None:
    """Why the provider would refuse this request's history, if it would.

    `previous` is the stored reply that the request goes on from, if the caller knows it.
    """
    api, conversation = format_of(request), conversation_of(request)
    if api is None or conversation is None:
        return None
    answered = {turn.answers for turn in conversation.turns}
    for call in previous.calls if previous and conversation.previous else ():
        if call.id not in answered:
            return f"No tool output found for function call {call.id}."
    try:
        return api.history_error(request.json, conversation)
    except _MISSHAPEN:
        return None
