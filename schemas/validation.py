"""Validation of what people write by hand, with errors that they can act on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from relevo.schemas.errors import InputError, KeyPath, NestedInputError, unknown

_EXPECTED = {
    "list_type": "a list, such as [a, b]",
    "tuple_type": "a list, such as [a, b]",
    "model_type": "keys and values, such as {key: value}",
    "dataclass_type": "keys and values, such as {key: value}",
    "dict_type": "keys and values, such as {key: value}",
    "string_type": "text (put it in quotes)",
    "int_parsing": "a whole number",
    "float_parsing": "a number, such as 0.5",
    "bool_parsing": "true or false",
}
STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True)


class Strict(BaseModel):
    """Refuses unknown keys, so that a misspelling cannot pass for a default."""

    model_config = ConfigDict(frozen=True, defer_build=True) | STRICT


@contextmanager
def explained(model: type[Any]) -> Iterator[None]:
    """Turns a failure to validate `model` into one `NestedInputError`."""
    try:
        yield
    except ValidationError as error:
        first = min(error.errors(), key=_rank)
        cause = first.get("ctx", {}).get("error")
        path = (*first["loc"], *getattr(cause, "path", ()))
        raise NestedInputError(_explain(model, first), path) from None


def _rank(details: ErrorDetails) -> int:
    """Causes sort before their effects: a misspelt key also shows as missing, and a bad item as too short a list."""
    return {"missing": 1, "too_short": 2}.get(details["type"], 0)


def _explain(model: type[Any], details: ErrorDetails) -> str:
    path, value = details["loc"], details["input"]
    name = next((part for part in reversed(path) if isinstance(part, str)), "the document")
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return str(cause) if isinstance(value, dict) else f"{name}: {cause}"
    match details["type"]:
        case "extra_forbidden" | "unexpected_keyword_argument":
            return unknown("key", name, _keys_at(model, path[:-1]))
        case "missing":
            return f"the key {name!r} is missing; add it"
        case "literal_error":
            return f"{name}: " + unknown("value", value, details["ctx"]["expected"].split("'")[1::2])
        case kind if kind in _EXPECTED:
            return f"{name} should be {_EXPECTED[kind]}, not {repr(value)[:60]}"
    rule = details["msg"].removeprefix("Input ")
    if rule[0].islower():
        rule = f"it {rule}"
    return f"{name}: {repr(value)[:60]} will not do; {rule[0].lower()}{rule[1:]}"


def _keys_at(model: type[Any], path: KeyPath) -> list[str]:
    """The field names of the model that `path` leads to."""
    for part in path:
        if part in model.__pydantic_fields__:
            model = _model_in(model.__pydantic_fields__[part].annotation) or model
    return list(model.__pydantic_fields__)


def _model_in(annotation: Any) -> Any:
    """The model inside a type such as `tuple[Step, ...]`, or None."""
    if hasattr(annotation, "__pydantic_fields__"):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
