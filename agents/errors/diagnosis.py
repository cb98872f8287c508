"""Telling what kind of failure an exception is, without importing the package that raised it.

An exception gives up to three clues: its class, the server's response inside it, and its cause. The more specific of
the first two decides, since a framework may call spent credit a rate limit. The cause decides if both say `crash`.
"""

from typing import NamedTuple

from relevo.agents.errors.exceptions import EarlyReturn, ToolError, attribute, class_names, is_cancellation, leaves
from relevo.agents.errors.responses import find_response
from relevo.agents.errors.retry_after import requested_wait, to_seconds
from relevo.agents.errors.statuses import HOPELESS_STATUSES, kind_of_status
from relevo.schemas.outcome import ErrorKind

_MAX_CAUSES = 50

_CLASSES: dict[ErrorKind, list[str]] = {
    "denied": [
        "agents.InputGuardrailTripwireTriggered",
        "agents.ModelRefusalError",
        "agents.OutputGuardrailTripwireTriggered",
        "agents.ToolInputGuardrailTripwireTriggered",
        "agents.ToolOutputGuardrailTripwireTriggered",
        "anthropic.CredentialsError",
        "botocore.NoCredentialsError",
        "langchain_core.ModelAuthenticationError",
        "langchain_core.ModelPermissionDeniedError",
        "langchain_core.ModelRefusalError",
        "openai.ContentFilterFinishReasonError",
        "pydantic_ai.ContentFilterError",
        "pydantic_ai.ModelAuthenticationError",
        "pydantic_ai.ModelQuotaExceededError",
    ],
    "overflow": [
        "langchain_core.ContextOverflowError",
        "pydantic_ai.ModelContextWindowExceededError",
    ],
    "rate_limit": [
        "langchain_core.ModelRateLimitError",
        "pydantic_ai.ConcurrencyLimitExceeded",
        "pydantic_ai.ModelRateLimitError",
        "pydantic_ai.ModelUnavailableError",
    ],
    "timeout": [
        "agents.ModelTimeoutError",
        "agents.ToolTimeoutError",
        "anthropic.APITimeoutError",
        "botocore.ConnectTimeoutError",
        "botocore.ReadTimeoutError",
        "builtins.TimeoutError",
        "httpx.TimeoutException",
        "httpx2.TimeoutException",
        "langchain_core.ModelTimeoutError",
        "langgraph.NodeTimeoutError",
        "openai.APITimeoutError",
        "pydantic_ai.ModelRequestTimeout",
        "pydantic_ai.ModelTimeoutError",
        "requests.Timeout",
        "urllib3.ReadTimeoutError",
    ],
    "incomplete": [
        "agents.MaxTurnsExceeded",
        "langchain.ModelCallLimitExceededError",
        "langchain.ToolCallLimitExceededError",
        "langgraph.GraphRecursionError",
        "pydantic_ai.UsageLimitExceeded",
    ],
    "malformed": [
        "agents.ModelBehaviorError",
        "anthropic.APIResponseValidationError",
        "langchain.StructuredOutputError",
        "langchain_core.IncompleteStreamError",
        "langchain_core.OutputParserException",
        "openai.APIResponseValidationError",
        "openai.LengthFinishReasonError",
        "pydantic_ai.UnexpectedModelBehavior",
    ],
}
"""The most specific kind comes first. Subclasses count too."""

_HOPELESS_CLASSES = {
    "langchain_core.ModelInvalidRequestError",
    "langchain_core.ModelNotFoundError",
    "pydantic_ai.ModelRequestRejectedError",
}
_PROVIDERS = {"anthropic.APIError", "openai.APIError", "google.APIError", "pydantic_ai.ModelAPIError"}
_MCP_TIMEOUTS = (408, -32001)
_BEST_FOR_A_RETRY = ("rate_limit", "timeout", "overflow", "malformed", "incomplete", "denied", "crash")


class Diagnosis(NamedTuple):
    """What one exception says about a failure."""

    kind: ErrorKind
    retry_after: float | None = None
    is_hopeless: bool = False
    """If it came from a model request, a retry would fail in the same way. A full context is not hopeless."""


def classify(error: BaseException, is_model: bool = True) -> Diagnosis:
    """Never raises. An exception that says nothing, or cannot be read, is a `crash`.

    Only a model has a context. So a tool's server that finds a request too large is no `overflow`.
    """
    try:
        found = _classify(error)
        if found.kind == "overflow" and not is_model and not _names_a_model(error):
            return Diagnosis("crash")
    except (Exception, SystemExit):
        return Diagnosis("crash")
    return found


def _names_a_model(error: BaseException) -> bool:
    """Whether an error from inside a tool says more than 413, as it does if the tool asked a model."""
    response = find_response(error)
    return response is None or response.status != 413 or not _PROVIDERS.isdisjoint(class_names(error))


def _classify(error: BaseException) -> Diagnosis:
    if isinstance(error, EarlyReturn):
        return Diagnosis("incomplete")
    if is_cancellation(error):
        return Diagnosis("cancelled")
    if isinstance(error, BaseExceptionGroup):
        return _combine(error, [classify(leaf) for leaf in leaves(error)])
    return _with_causes(error, _MAX_CAUSES)


def _with_causes(error: BaseException, depth: int) -> Diagnosis:
    if isinstance(error, ToolError):
        return Diagnosis(error.kind, error.retry_after, error._is_hopeless)
    if isinstance(error, BaseExceptionGroup):
        # A leaf's cause may be its own group, so here the causes are not followed.
        return _combine(error, [_with_causes(leaf, 0) for leaf in leaves(error)])
    own = _alone(error)
    cause = _cause(error)
    if cause is None or depth == 0:
        return own
    inner = _with_causes(cause, depth - 1)
    wait = inner.retry_after if own.retry_after is None else own.retry_after
    if own.kind != "crash":
        return own._replace(retry_after=wait)
    if inner.kind != "crash":
        return inner._replace(retry_after=wait)
    return Diagnosis("crash", wait, own.is_hopeless or inner.is_hopeless)


def _cause(error: BaseException) -> BaseException | None:
    """urllib and requests pass the cause as an argument. `__context__` is not a cause: it may be a handled error."""
    if error.__cause__ is not None:
        return error.__cause__
    if isinstance(error, OSError) and error.args and isinstance(error.args[0], Exception):
        return error.args[0]
    return None


def _alone(error: BaseException) -> Diagnosis:
    names = set(class_names(error))
    is_wrong_request = not names.isdisjoint(_HOPELESS_CLASSES)
    kind_of_response, wait = None, None
    response = find_response(error)
    if response is not None:
        kind_of_response = kind_of_status(response.status, response.text)
        is_wrong_request = is_wrong_request or response.status in HOPELESS_STATUSES
        wait = requested_wait(response)
        if wait is None:
            wait = to_seconds(attribute(error, "retry_after"))
        if response.status == 403 and "retry-after" in response.headers:  # As GitHub and some gateways throttle.
            return Diagnosis("rate_limit", wait)
    if any(name.lower() == "mcp.mcperror" for name in names) and _mcp_code(error) in _MCP_TIMEOUTS:
        return Diagnosis("timeout")
    for kind, classes in _CLASSES.items():
        if kind == kind_of_response or not names.isdisjoint(classes):
            return Diagnosis(kind, wait, is_hopeless=kind == "denied")
    return Diagnosis("crash", wait, is_wrong_request)


def _mcp_code(error: BaseException) -> object:
    return attribute(attribute(error, "error"), "code")


def _combine(group: BaseException, diagnoses: list[Diagnosis]) -> Diagnosis:
    """The diagnosis of a group: that of the leaf which a retry is most likely to cure."""
    kinds = {each.kind for each in diagnoses}
    # A ToolError may promise that an effect never ran. That holds for the group only if all of it agrees.
    has_promise = any(isinstance(leaf, ToolError) for leaf in leaves(group))
    if len(kinds) > 1 and (has_promise or "cancelled" in kinds):
        return Diagnosis("crash")
    kinds_in_order = [*_BEST_FOR_A_RETRY, *kinds]
    best = min(diagnoses, key=lambda each: (each.is_hopeless, kinds_in_order.index(each.kind)))
    waits = [each.retry_after for each in diagnoses if each.kind == best.kind and each.retry_after is not None]
    # A fallback needs only one of its models. Any other group needs all of its parts.
    choose = min if "pydantic_ai.FallbackExceptionGroup" in class_names(group) else max
    return best._replace(retry_after=choose(waits, default=None))
