"""What users may rely on. A name, argument, flag or field may be added to public.json, but none may change or go.

To record an addition: python tests/test_public.py
"""

import inspect
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from pydantic import BaseModel

import relevo
from relevo.agents.policy import POLICIES, RULES
from relevo.agents.tracing import EVENTS
from relevo.cli import main
from relevo.cli.catalog import SCHEMAS
from relevo.schemas.decision import REWOUND

PINNED = Path(__file__).with_name("public.json")
ADAPTERS = {
    "claude": "claude_agent_sdk",
    "langgraph": "langchain",
    "openai_agents": "agents.run",  # `python -m pytest` finds our own folder as `agents`.
    "pydantic_ai": "pydantic_ai",
}


def arguments(function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    shown = [
        p.replace(default=p.default.__name__) if callable(p.default) and p.default is not p.empty else p
        for p in parameters
    ]
    return str(inspect.Signature(shown))


def shape(value):
    if inspect.isfunction(value):
        return arguments(value)
    if issubclass(value, BaseModel):
        return list(value.model_fields)
    ours = [kind for kind in reversed(value.__mro__) if kind.__module__.startswith("relevo")]
    members = {name: member for kind in ours for name, member in vars(kind).items()}
    members = {name: member for name, member in members.items() if name == "__init__" or not name.startswith("_")}
    if hasattr(value, "__pydantic_fields__"):
        return list(value.__pydantic_fields__)
    return {name: arguments(member) if inspect.isfunction(member) else "attribute" for name, member in members.items()}


def commands(command, name="relevo"):
    found = {name: " ".join(max(param.opts, key=len) for param in command.params)}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            found |= commands(command.get_command(context, child), f"{name} {child}")
    return found


def without_prose(schema, are_names=False):
    if isinstance(schema, list):
        return [without_prose(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = [key for key in schema if are_names or key not in ("description", "title")]
    return {key: without_prose(schema[key], not are_names and key in ("properties", "$defs")) for key in kept}


def schemas():
    """Each model once, by name."""
    found = {}
    for name in SCHEMAS:
        schema = without_prose(json.loads(CliRunner().invoke(main, ["schema", name]).stdout))
        found |= schema.pop("$defs", {}) | {name: schema}
    return {name: json.dumps(schema, sort_keys=True) for name, schema in sorted(found.items())}


def adapter(name):
    module = import_module(f"relevo.adapters.{name}")
    return {
        each: arguments(value) if inspect.isfunction(value := getattr(module, each)) else "class"
        for each in module.__all__
    }


def words():
    """What programs give and match as plain text, so that no schema lists it."""
    return {
        "policies": list(POLICIES),
        "rule codes": [*(rule.code for rule in RULES), REWOUND],
        "trace events": list(EVENTS),
    }


PARTS = {
    "names": lambda: {name: shape(getattr(relevo, name)) for name in relevo.__all__},
    "commands": lambda: commands(main),
    "schemas": schemas,
    "words": words,
    **{name: lambda name=name: adapter(name) for name in ADAPTERS},
}


@pytest.mark.parametrize("part", PARTS)
def test_the_public_surface_is_as_pinned(part):
    if part in ADAPTERS:
        pytest.importorskip(ADAPTERS[part])
    assert PARTS[part]() == json.loads(PINNED.read_text())[part]


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "relevo", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & {"pydantic", "anyio", "structlog", "rich", "yaml"}


if __name__ == "__main__":
    PINNED.write_text(json.dumps({part: read() for part, read in PARTS.items()}, indent=1) + "\n")
