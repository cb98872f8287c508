"""Telling a tool's own arguments from those that a framework supplies, which are new in each attempt."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

_SUPPLIED = {
    "relevo.agents.runtime.api": "Context",
    "agents.run_context": "RunContextWrapper",
    "pydantic_ai": "RunContext",
    "langgraph.prebuilt": "ToolRuntime",
    "langgraph.runtime": "Runtime",
    "mcp.server.mcpserver": "Context",
    "mcp.server.fastmcp": "Context",
    "fastmcp.server.context": "Context",
}
"""The classes of such arguments, by module."""
_MARKERS = {"langchain_core.tools.base": "InjectedToolArg", "langchain_core.runnables.config": "RunnableConfig"}
"""The annotations that ask for one, where its value is plain data."""


def without_injected(
    fn: Callable[..., Any], signature: inspect.Signature, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    supplied, markers = _loaded(_SUPPLIED), _loaded(_MARKERS)
    own = {name: value for name, value in arguments.items() if not isinstance(value, supplied)}
    for name, parameter in signature.parameters.items() if markers else ():
        if _is_marked(_evaluated(parameter.annotation, fn), markers):
            own.pop(name, None)
    return own


def _loaded(names: dict[str, str]) -> tuple[type, ...]:
    """A framework that has not been imported supplies nothing."""
    loaded = [getattr(sys.modules[module], names[module], None) for module in names if module in sys.modules]
    return tuple(filter(None, loaded))


def _evaluated(annotation: object, fn: Callable[..., Any]) -> object:
    """One that cannot be evaluated marks nothing: the framework could not read it either."""
    with suppress(Exception):
        names = getattr(inspect.unwrap(getattr(fn, "func", fn)), "__globals__", {})
        return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), names, include_extras=True)["it"]
    return None


def _is_marked(annotation: object, markers: tuple[type, ...]) -> bool:
    """A marker is a class or an instance, perhaps inside `Annotated` or a union."""
    kind = annotation if isinstance(annotation, type) else type(annotation)
    return any(base in markers for base in kind.__mro__) or any(_is_marked(a, markers) for a in get_args(annotation))
