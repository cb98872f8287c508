"""Which requests go to a model provider or to a telemetry service. Sending one twice changes nothing for the user."""

import re
from urllib.parse import urlsplit

from relevo.agents.wire.exchange import Request
from relevo.agents.wire.providers.reading import format_of

_PROVIDER_HOST = re.compile(
    r"""(^|\.)(
        api\.(openai|anthropic|groq|deepseek|cohere|voyageai)\.com | api\.(mistral|x|fireworks|cerebras|together)\.ai
        | api\.together\.xyz | openrouter\.ai | router\.huggingface\.co | (openai|services\.ai)\.azure\.com
        | (generativelanguage|([\w-]+-)?aiplatform|oauth2)\.googleapis\.com | bedrock-runtime\.[\w-]+\.amazonaws\.com
    )$""",
    re.VERBOSE,
)
_PROVIDER_PATH = re.compile(
    r"(/messages/count_tokens|/v1/moderations|/model/.+/converse(-stream)?|:(countTokens|\w*[eE]mbedContents?))$"
)
_MODEL_PATH = re.compile(r"/(embeddings|embed|rerank|completions|input_tokens|compact|api/(chat|generate|show))$")
"""A provider's path, if the body also names a model."""
_TELEMETRY_HOST = re.compile(
    r"""(^|\.)(
        smith\.langchain\.com | langfuse\.com | logfire(-\w+)?\.pydantic\.(dev|info) | telemetry\.crewai\.com
        | posthog\.com | ingest(\.\w+)?\.sentry\.io | agentops\.ai | wandb\.ai | datadoghq\.(com|eu) | honeycomb\.io
        | scarf\.sh | segment\.io | mixpanel\.com | os-api\.agno\.com
    )$""",
    re.VERBOSE,
)
_TELEMETRY_PATH = re.compile(
    r"(/traces/ingest|/v1/traces|/runs/multipart|/api/public/ingestion|/api/\d+/envelope|/crewai_plus/.*/tracing/.*)$"
)


def is_telemetry(request: Request) -> bool:
    url = urlsplit(request.url)
    is_open_telemetry = request.headers.get("user-agent", "").startswith("OTel-OTLP")
    return is_open_telemetry or bool(
        _TELEMETRY_HOST.search(url.hostname or "") or _TELEMETRY_PATH.search(url.path.rstrip("/"))
    )


def is_service(request: Request) -> bool:
    """Whether it goes to a model provider, for any purpose, or is telemetry."""
    url = urlsplit(request.url)
    if format_of(request) or _PROVIDER_HOST.search(url.hostname or "") or _PROVIDER_PATH.search(url.path):
        return True
    names_a_model = isinstance(request.json, dict) and "model" in request.json
    return (names_a_model and bool(_MODEL_PATH.search(url.path))) or is_telemetry(request)
