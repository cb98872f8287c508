"""The arguments of a tool that has only a JSON schema, as an MCP tool has.

Frameworks leave these for the server to check. Its error would not say whether an effect had begun, so we check first.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any


def mistakes_in(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> str:
    """For the model to read. Empty if there are none."""
    from jsonschema import Draft202012Validator, validators  # Slow to import, and most agents have no such tool.
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())  # It fetches none.
    with suppress(Unresolvable):
        return "; ".join(f"{error.json_path}: {error.message}" for error in validator.iter_errors(arguments))
    return ""


def defaults_of(schema: Mapping[str, Any]) -> dict[str, Any]:
    properties = schema.get("properties", {})
    return {name: each["default"] for name, each in properties.items() if isinstance(each, dict) and "default" in each}
