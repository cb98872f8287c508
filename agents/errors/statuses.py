"""What a server's status and words mean.

The status alone misleads. A 429 may mean that the credit is spent, which no wait cures. A 400 may mean that the context
is full, which a fresh session cures. Providers agree on no code for either, so their words decide.
"""

import re

from relevo.schemas.outcome import ErrorKind

HOPELESS_STATUSES = (400, 404, 405, 410, 415, 422)
"""The request itself is wrong. Other 4xx statuses, such as 409, may pass."""

_KINDS: dict[int, ErrorKind] = {
    401: "denied",
    402: "denied",
    403: "denied",
    408: "timeout",
    413: "overflow",
    429: "rate_limit",
    503: "rate_limit",
    504: "timeout",
    529: "rate_limit",
}


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_NO_CREDIT = _any_of(
    r"insufficient[ _](quota|credit|balance|funds)",  # OpenAI, OpenRouter, DeepSeek
    r"credit balance is too low|reached your specified [\w ]{0,20}usage limits",  # Anthropic
    r"billing_(error|hard_limit_reached|not_active)",
    r"spend_limit_reached|spend(ing)? (limit|cap)",  # Anthropic, OpenAI, Gemini
    r"PerDay|\b(requests|tokens|free-models)[ -]per[ -]day\b|daily (quota|limit)",  # Gemini, OpenAI, Groq, OpenRouter
    r"credits are depleted|used all available credits|out of credits",  # Gemini, xAI
)
# OpenAI says this when the credit is spent. Gemini says the same of its limits for each minute.
_QUOTA = _any_of(r"exceeded your current quota")
_SIZES = re.compile(r"per min.{0,40}Limit:? (\d+), (?:Used:? \d+, )?Requested:? ~?(\d+)", re.IGNORECASE)
"""OpenAI and Groq give the limit for a minute, and the size of the request."""
_GOOGLE = _any_of(r"resource_exhausted|google|gemini|retryDelay")
_REFUSED = _any_of(
    r"\bcontent_filter\b|content_policy_violation|content (management|filtering) policy",  # OpenAI, Azure, Anthropic
    r"api_key_invalid|api key not valid",  # Gemini sends these with a 400.
)
_CONTEXT = r"context[ _-](length|window|limit|size)"
_FULL_CONTEXT = _any_of(
    rf"(exceed|maximum|(greater|longer|larger) than|too (long|large)).{{0,80}}{_CONTEXT}",  # OpenAI, Mistral, llama.cpp
    rf"{_CONTEXT}.{{0,80}}(exceed|overflow|reached|is full|only \d)",  # OpenAI's code, vLLM, MiniMax
    r"(prompt|input) (is )?too long",  # Anthropic, Bedrock, Ollama
    r"input token count.{0,60}(exceeds|supports up to)",  # Gemini, Vertex AI
    r"maximum (model|prompt) length|max_model_len",  # vLLM, xAI
    r"reduce the length of the messages",  # Groq, Cerebras
    r"(prompt token count|input tokens).{0,40}exceed",  # GitHub Copilot, OpenAI
    r"exceeded model token limit",  # Kimi
    r"too many (input |total text )?(tokens|bytes)(?!,? (please wait|per ))",  # Cohere, and Bedrock unless it throttles
    r"`inputs` (tokens \+|must have less than)",  # Text Generation Inference
    r"range of input length should be",  # Qwen
)

_BAD_REQUEST = _any_of(r"\b(400|422)\b|invalid_request|ValidationException")
_BAD_HISTORY = _any_of(
    r"\b(messages|input|contents)(\.\d|\.?\[\d)",  # The place of one message.
    r"tool_?(use|result|call_id)|tool call id|'tool_calls'",
    r"no tool (output|call) found|function (call|response) (turn|parts)",
    r"(thinking|reasoning)\W{0,3}(block|item|but found)|reasoning_content|of type .reasoning|thought.signature",
)

# An error in a stream has a code but no status, and AWS throttles with a 400. The first match decides.
_CODES = {
    429: _any_of(r"rate_limit_(error|exceeded)|too_?many_?requests|resource_exhausted|throttl(ing|ed)|RequestLimitExc"),
    529: _any_of(r"overloaded_error|server_is_overloaded"),
    503: _any_of(r"service_?unavailable|\bslow_?down'"),
    504: _any_of(r"timeout_error|deadline_exceeded|ModelTimeoutException"),
    401: _any_of(r"authentication_error|invalid_api_key|ExpiredToken|UnrecognizedClientException"),
    403: _any_of(r"permission_error|AccessDenied"),
    404: _any_of(r"not_found_error|model_not_found"),
    413: _any_of(r"request_too_large"),
    400: _any_of(r"invalid_request_error|invalid_prompt|ValidationException"),
}
# Claude Code turns an error into a line of text, and often leaves out the status. These are its words for each.
_WORDED = {
    429: _any_of(r"(usage|session|weekly|\d-hour) limit reached|hit your (\w+ ){0,2}limit|out of extra usage"),
    529: _any_of(r"\boverloaded\b"),
    504: _any_of(r"request timed out"),
    401: _any_of(r"invalid api key|not logged in|oauth token (revoked|has expired)"),
    413: _any_of(r"(request|pdf|image) (is |was )?too large"),
    500: _any_of(r"connection error|request was aborted"),
}
_WORDED_STATUS = re.compile(r"API Error: ([45]\d\d)\b")
_NUMERIC_CODE = re.compile(r"""\bcode['"]?[:=] ?['"]?([45]\d\d)\b""")


def status_of_code(text: str) -> int | None:
    """The status that goes with the error code in `text`."""
    number = _NUMERIC_CODE.search(text)
    if number:
        return int(number[1])
    return next((status for status, codes in _CODES.items() if codes.search(text)), None)


def kind_of_status(status: object, message: str) -> ErrorKind | None:
    """The kind of a server's error, or None if it has no special one."""
    if not isinstance(status, int):
        return None
    if _NO_CREDIT.search(message) or (_QUOTA.search(message) and not _GOOGLE.search(message)):
        return "denied"
    if (sizes := _SIZES.search(message)) and int(sizes[2]) > int(sizes[1]):
        return "overflow"  # No wait makes room for it.
    # This comes before the words for a full context, because a rate limit often speaks of tokens too.
    if status in _KINDS:
        return _KINDS[status]
    if _FULL_CONTEXT.search(message):
        return "overflow"
    if _REFUSED.search(message):
        return "denied"
    return None


def refuses_history(text: str) -> bool:
    """Whether a provider's error blames the messages, as it does for a tool call that has no result."""
    return bool(_BAD_REQUEST.search(text) and _BAD_HISTORY.search(text))


def kind_of_text(text: str) -> ErrorKind | None:
    """The kind of an error of which only a text is left. None if the text does not read like a server's error."""
    if given := _WORDED_STATUS.search(text):
        return kind_of_status(int(given[1]), text) or "crash"
    status = next((status for status, words in _WORDED.items() if words.search(text)), None) or status_of_code(text)
    return kind_of_status(status or 400, text) or ("crash" if status else None)
