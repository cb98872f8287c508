"""A tool's arguments, in the forms that keys and templates need."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic_ai import ModelRetry, ToolDefinition
from pydantic_ai.messages import ToolCallPart
from pydantic_core import to_jsonable_python


def as_sent(call: ToolCallPart | None, definition: ToolDefinition) -> dict[str, Any]:
    """What the model wrote, with the schema's defaults."""
    written = call.args_as_dict() if call else {}
    return _defaults(definition) | written


def as_json(validated: Mapping[str, Any], properties: Mapping[str, Any]) -> dict[str, Any]:
    """Validated arguments in the shape of their schema, where the fields of a lone model are at the top."""
    try:
        plain: dict[str, Any] = to_jsonable_python(validated, fallback=repr)
    except ValueError:
        return dict(validated)
    if len(plain) == 1:
        [(name, value)] = plain.items()
        if isinstance(value, dict) and (name not in properties or value.keys() == properties.keys()):
            return {name: value} | value
    return plain


def with_floats(validated: dict[str, Any], definition: ToolDefinition) -> dict[str, Any]:
    """A default is not validated. So `amount: float = 5` gives 5 if the model leaves it out, and 5.0 if it sends 5."""
    properties = definition.parameters_json_schema.get("properties", {})
    whole = [name for name, value in _defaults(definition).items() if type(value) is int]
    floats = [name for name in whole if properties[name].get("type") == "number" and type(validated.get(name)) is int]
    return validated | {name: float(validated[name]) for name in floats}


def of_output_function(function: Callable[..., Any], output: Any) -> dict[str, Any]:
    """A hook is given a function's only argument bare, and several of them by name."""
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if "RunContext" not in str(each.annotation)]
    return {names[0]: output} if len(names) == 1 else dict(output)


def is_mcp(toolset: object) -> bool:
    mcp = sys.modules.get("pydantic_ai.mcp")
    return mcp is not None and isinstance(toolset, mcp.MCPToolset)


def validate_for_mcp(arguments: dict[str, Any], definition: ToolDefinition) -> dict[str, Any]:
    """pydantic-ai leaves this to the server, whose error would not say whether the tool had begun."""
    from jsonschema import Draft202012Validator, validators  # These come with mcp.
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    schema = definition.parameters_json_schema
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())  # It fetches none.
    with suppress(Unresolvable):
        mistakes = [f"{error.json_path}: {error.message}" for error in validator.iter_errors(arguments)]
        if mistakes:
            raise ModelRetry("; ".join(mistakes))
    validated: dict[str, Any] = _with_whole_numbers(_defaults(definition) | arguments)
    return validated


def _with_whole_numbers(value: Any) -> Any:
    """In JSON, 5.0 is 5."""
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _defaults(definition: ToolDefinition) -> dict[str, Any]:
    properties = definition.parameters_json_schema.get("properties", {})
    return {name: each["default"] for name, each in properties.items() if isinstance(each, dict) and "default" in each}
