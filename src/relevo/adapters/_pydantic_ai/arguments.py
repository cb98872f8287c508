"""A tool's arguments, in the forms that keys and templates need."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_ai import ModelRetry
from pydantic_core import to_json

from relevo.adapters._shared.json_schema import defaults_of, mistakes_in


class _JsonObject(dict[str, Any]):
    """A template may write `{order.id}` as well as `{order[id]}`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def as_fields(validated: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Validated arguments as JSON. The fields of a lone model are also at the top, as they are in its schema."""
    plain: dict[str, Any] = json.loads(to_json(validated, fallback=repr), object_hook=_JsonObject)
    if len(plain) == 1:
        [(name, value)], properties = plain.items(), schema.get("properties", {})
        if isinstance(value, dict) and (name not in properties or value.keys() == properties.keys()):
            plain = plain | value
    return defaults_of(schema) | plain


def with_floats(validated: dict[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """A default is not validated. So `amount: float = 5` gives 5 if the model leaves it out, and 5.0 if it sends 5."""
    numbers = [name for name in defaults_of(schema) if schema["properties"][name].get("type") == "number"]
    whole = [
        name for name in numbers if type(schema["properties"][name]["default"]) is type(validated.get(name)) is int
    ]
    return validated | {name: float(validated[name]) for name in whole}


def of_output_function(function: Callable[..., Any], output: Any) -> dict[str, Any]:
    """A hook is given a function's only argument bare, and several of them by name."""
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if "RunContext" not in str(each.annotation)]
    return {names[0]: output} if len(names) == 1 else dict(output)


def validate_for_mcp(arguments: dict[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    if mistakes := mistakes_in(arguments, schema):
        raise ModelRetry(mistakes)
    validated: dict[str, Any] = json.loads(json.dumps(defaults_of(schema) | arguments), parse_float=_number)
    return validated


def _number(text: str) -> float:
    """In JSON, 5.0 is 5."""
    return int(float(text)) if float(text).is_integer() else float(text)
