"""Arguments and results as a recording holds them: in the store's codec, less all credentials."""

import base64
import json
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from relevo.agents import values
from relevo.agents.user_code import is_script
from relevo.schemas.secrets import REDACTED, is_secret_header, scrub_text

_LEFT_OUT = re.compile(
    r".*headers|(?:.*[_-])?(?:auth|authorization|cookies?|credentials?|passwd|password|secret|api[_-]?key"
    r"|(?:access|secret|private)[_-]?key|(?:access|api|auth|bearer|refresh|session)[_-]?token)",
    re.IGNORECASE,
)
_MIN_TOKEN_CHARS = 16
_HTTP_HEADERS = ("headers", "httpheaders", "requestheaders", "responseheaders")


def is_left_out(name: object, value: object) -> bool:
    """Whether an argument is written as null, so that a replay may pass anything for it. This is part of the format."""
    if name in ("token", "Token", "TOKEN"):  # A short one is more likely a word or a ticker.
        return isinstance(value, str) and len(value) >= _MIN_TOKEN_CHARS
    return isinstance(name, str) and bool(_LEFT_OUT.fullmatch(name))


def distinct(arguments: Iterable[object]) -> Iterable[object]:
    """Each object once. A provider's method has dozens of arguments that all default to one placeholder."""
    return {id(value): value for value in arguments}.values()


def plain(value: object, *, is_whole: bool = False) -> Any:
    """An argument as JSON that is the same in every process. An object that is not data counts by its type alone."""

    def canonical(fields: dict[str, Any]) -> Any:
        if fields.get("$") == "object":
            return fields["is"]
        if fields.get("$") in ("set", "frozenset"):
            return sorted(fields["is"], key=json.dumps)
        return (
            fields if is_whole else {name: None if is_left_out(name, part) else part for name, part in fields.items()}
        )

    return rewritten(values.dump(value, set(), describe=_type_name), canonical)


def freeze(value: object, lost: set[str]) -> Any:
    """A result as JSON, still to be scrubbed. The types of the parts that cannot be kept are added to `lost`."""

    def kept(fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("$") == "object":
            return fields | {"class": portable(fields["class"])}
        if fields.get("$") == "bytes":
            text = scrub_text(base64.b64decode(fields["is"]).decode("latin-1"))
            return fields | {"is": base64.b64encode(text.encode("latin-1", "replace")).decode()}
        return {name: _scrubbed_headers(part) if _is_headers(name) else part for name, part in fields.items()}

    return rewritten(values.dump(value, lost, describe=_type_name), kept)


def thaw(data: Any) -> Any:
    """Raises `LookupError` with a class's name, if that class is not loaded or has changed."""
    return values.load(data, find_class)


def portable(class_name: str) -> str:
    """A script's module has another name in each way of running it, so its classes go by the file's name."""
    module, _, path = class_name.partition(":")
    return f"{_file_stem(module)}:{path}" if is_script(module) else class_name


def find_class(name: str) -> Any:
    module, _, path = name.partition(":")
    if module not in sys.modules:
        # Scripts in two folders may share a name. The one that was loaded last is the likelier target.
        scripts = [each for each in list(sys.modules) if is_script(each) and _file_stem(each) == module]
        module = scripts[-1] if scripts else module
    return values.loaded_class(f"{module}:{path.partition('[')[0]}")  # A generic class stands for its instances.


def rewritten(data: Any, change: Callable[[dict[str, Any]], Any]) -> Any:
    """A copy of JSON data, with `change` applied to each object, the innermost first."""
    if isinstance(data, list):
        return [rewritten(part, change) for part in data]
    if isinstance(data, dict):
        return change({name: rewritten(part, change) for name, part in data.items()})
    return data


def _is_headers(name: str) -> bool:
    return name.lower().replace("_", "") in _HTTP_HEADERS


def _scrubbed_headers(data: Any) -> Any:
    """A client's own class of headers has become pairs. The headers of a table are a list, and are no secret."""
    if not isinstance(data, dict) or data.get("$", "dict") != "dict":
        return data
    pairs = [(str(name), value) for name, value in (data["is"] if "$" in data else data.items())]
    return {name: REDACTED if is_secret_header(name, str(value)) else value for name, value in pairs}


def _type_name(value: object) -> str:
    return f"<{type(value).__qualname__}>"


def _file_stem(module: str) -> str:
    return Path(getattr(sys.modules.get(module), "__file__", None) or module).stem
