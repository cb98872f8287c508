"""Finding the server's response in the exception of any HTTP client or model provider."""

import traceback
from contextlib import suppress
from typing import NamedTuple

from relevo.agents.errors.exceptions import attribute, class_names
from relevo.agents.errors.statuses import status_of_code

_MAX_PART_CHARS = 10_000

# Many exceptions have a `code` or `status` that is not HTTP's, so those are read only from these classes.
_STATUS_ATTRIBUTES = {
    "aiohttp.ClientResponseError": "status",
    "urllib.HTTPError": "code",
    "google.APIError": "code",
    "google.GoogleAPICallError": "code",
}
_STREAM_ERRORS = {"anthropic.APIStatusError", "openai.APIError", "botocore.ClientError", "pydantic_ai.ModelAPIError"}


class ErrorResponse(NamedTuple):
    """A server's report of an error."""

    status: int
    """For an error in mid-stream, the status that it would have had, or else 500."""
    headers: dict[str, str]
    """The names are in lower case."""
    text: str
    """The exception's message and the body, to search for codes and words."""


def find_response(error: BaseException) -> ErrorResponse | None:
    """None if the exception does not come from a server's report of an error."""
    names = class_names(error)
    response = attribute(error, "response")
    statuses = [attribute(error, _STATUS_ATTRIBUTES[name]) for name in names if name in _STATUS_ATTRIBUTES]
    statuses += [attribute(error, "status_code"), attribute(response, "status_code")]
    headers = [
        attribute(response, "headers"),
        attribute(error, "headers"),
        attribute(error, "litellm_response_headers"),
    ]
    # `_content` is what httpx or requests has already read. Their public `text` may block on the network.
    bodies = [attribute(error, "body"), attribute(error, "details"), attribute(response, "_content")]
    if "botocore.ClientError" in names:
        metadata = response.get("ResponseMetadata", {})
        statuses.append(metadata.get("HTTPStatusCode"))
        headers.append(metadata.get("HTTPHeaders"))
        bodies.append(response.get("Error"))

    status = next((int(each) for each in statuses if isinstance(each, int) and 400 <= each < 600), None)
    if status is None and not _is_stream_error(error, names):
        return None
    text = "\n".join(_text(part) for part in (error, *bodies) if part is not None)
    is_litellms_own = status == 500 and "litellm.InternalServerError" in names  # It stands for a 529 too.
    if status is None or is_litellms_own or (status == 400 and "botocore.ClientError" in names):
        status = status_of_code(text) or status or 500
    return ErrorResponse(status, _merge(headers), text)


def _is_stream_error(error: BaseException, names: list[str]) -> bool:
    """True if the server may have answered 200, and then sent an error."""
    if "openai.APIResponseValidationError" in names:
        return False  # Its body is the model's own words.
    if "agents.ModelBehaviorError" in names:
        return "terminal event" in _text(error)
    if type(error) is ValueError:
        # langchain-openai raises a plain ValueError, so only the place tells it from any other.
        modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
        return modules[-1:] == ["langchain_openai.chat_models.base"]
    return not _STREAM_ERRORS.isdisjoint(names)


def _text(part: object) -> str:
    try:
        return str(part)[:_MAX_PART_CHARS]
    except Exception:
        return ""


def _merge(headers: list[object]) -> dict[str, str]:
    merged: dict[str, str] = {}
    for each in headers:
        with suppress(Exception):  # Most are None.
            merged |= {name.lower(): str(value) for name, value in attribute(each, "items")()}
    return merged
