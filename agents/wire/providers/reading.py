"""Reading any request and response: which provider's API it is, and what was said."""

import re
from urllib.parse import urlsplit

from relevo.agents.wire.exchange import Request, Response, parse_json
from relevo.agents.wire.providers import anthropic, bedrock, gemini, openai_chat, openai_responses
from relevo.agents.wire.providers.conversation import Conversation, Reply
from relevo.agents.wire.providers.format import Format, Json

MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError)
"""What reading JSON raises when it does not have the shape that the API gives it."""

_FORMATS: dict[Format, str] = {
    anthropic: "anthropic",
    openai_chat: "openai",
    openai_responses: "openai",
    gemini: "gcp.gemini",
    bedrock: "aws.bedrock",
}
"""Each with the provider whose API it is."""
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
_EVENT_END = re.compile(rb"\r?\n\r?\n")


def format_of(request: Request) -> Format | None:
    """None if it is not a request to a model."""
    if request.method != "POST" or not isinstance(request.json, dict):
        return None
    path = urlsplit(request.url).path.rstrip("/")
    return next((each for each in _FORMATS if each.matches(path, request.json)), None)


def conversation_of(request: Request) -> Conversation | None:
    """None if it is not a request to a model."""
    cache = vars(request)
    if "conversation" not in cache:
        api = format_of(request)
        try:
            cache["conversation"] = api and api.conversation(urlsplit(request.url).path.rstrip("/"), request.json)
        except MISSHAPEN:
            cache["conversation"] = None
    conversation: Conversation | None = cache["conversation"]
    return conversation


def reply_of(request: Request, response: Response) -> Reply | None:
    """None if the response is an error, or is not a model's."""
    api = format_of(request)
    if api is None or response.status != 200:
        return None
    cache = vars(response)
    if "reply" not in cache:
        try:
            document, host = document_of(api, response), urlsplit(request.url).hostname or ""
            provider = next((name for ending, name in _HOSTS.items() if host.endswith(ending)), _FORMATS[api])
            model = document.get("model") or document.get("modelVersion")
            cache["reply"] = api.reply(document)._replace(model=model and str(model), provider=provider)
        except MISSHAPEN:
            cache["reply"] = None
    reply: Reply | None = cache["reply"]
    return reply


def document_of(api: Format, response: Response) -> Json:
    """A new copy of the whole reply, as it is when it is not streamed."""
    if is_streamed(response):
        return api.assemble(events_of(response.body))
    if is_aws_stream(response):
        return api.assemble(bedrock.events_of(response.body))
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
    except MISSHAPEN:
        return None
