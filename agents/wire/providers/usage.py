"""The names under which each API and framework counts tokens."""

from typing import NamedTuple

from relevo.agents.wire.providers.conversation import Usage
from relevo.agents.wire.providers.format import Json, first_at


class _Names(NamedTuple):
    """Each field lists paths, with spaces between. Those of `input` and `output` add up. Of the others, one counts."""

    input: str
    output: str
    cache_read: str
    cache_write: str = ""


_DIALECTS = (
    _Names(  # Chat Completions. DeepSeek and litellm add names of their own.
        "prompt_tokens",
        "completion_tokens",
        "prompt_tokens_details.cached_tokens prompt_cache_hit_tokens cache_read_input_tokens",
        "prompt_tokens_details.cache_write_tokens cache_write_tokens cache_creation_input_tokens",
    ),
    _Names(  # Anthropic, whose `input_tokens` leaves out the cache; and Responses, pydantic-ai and LangChain.
        "input_tokens cache_read_input_tokens cache_creation_input_tokens",
        "output_tokens",
        "cache_read_input_tokens input_tokens_details.cached_tokens cache_read_tokens input_token_details.cache_read",
        "cache_creation_input_tokens input_tokens_details.cache_write_tokens cache_write_tokens "
        "input_token_details.cache_creation input_token_details.ephemeral_5m_input_tokens "
        "input_token_details.ephemeral_1h_input_tokens",
    ),
    _Names(  # Bedrock.
        "inputTokens cacheReadInputTokens cacheWriteInputTokens",
        "outputTokens",
        "cacheReadInputTokens",
        "cacheWriteInputTokens",
    ),
    _Names("promptTokenCount", "candidatesTokenCount thoughtsTokenCount", "cachedContentTokenCount"),  # Gemini.
    _Names("prompt_token_count", "candidates_token_count thoughts_token_count", "cached_content_token_count"),
)
_HOLDERS = ("usage", "usageMetadata", "usage_metadata", "x_groq.usage")
_WITH_OUTPUT = (
    *("completion_tokens", "output_tokens", "outputTokens", "candidatesTokenCount"),
    *("total_tokens", "totalTokens", "totalTokenCount"),
)
_LIMITS = (
    *("max_completion_tokens", "max_tokens", "max_output_tokens", "inferenceConfig.maxTokens"),
    *("generationConfig.maxOutputTokens", "generation_config.max_output_tokens", "generationConfig.max_output_tokens"),
)


def usage_in(reply: object) -> Usage:
    """Of a reply's JSON, or of the object that a client or a framework has made of it."""
    counts = first_at(reply, *_HOLDERS)
    for names in _DIALECTS if counts else ():
        input, output, read, written = (_counts_at(counts, paths) for paths in names)
        if input or output:
            return Usage(sum(input), sum(output), max(read, default=0), max(written, default=0))
    return Usage()


def use_up(body: Json, document: Json) -> None:
    """Has a reply count as many output tokens as its request allows, if that sets a limit."""
    limit, counts = first_at(body, *_LIMITS), first_at(document, *_HOLDERS)
    if limit and counts:
        more = limit - usage_in(document).output
        counts |= {name: max(0, counts[name] + more) for name in _WITH_OUTPUT if counts.get(name) is not None}


def _counts_at(counts: object, paths: str) -> list[int]:
    return [count for path in paths.split() if isinstance(count := first_at(counts, path), int) and count > 0]
