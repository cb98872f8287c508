"""A marked tool's arguments. Its own are told from those that a framework supplies, which are new in each attempt."""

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


class Parameters:
    """Names the arguments of one function's calls, and picks out those that no framework has supplied."""

    def __init__(self, fn: Callable[..., Any], signature: inspect.Signature) -> None:
        self._fn = fn
        self._signature = signature
        parameters = signature.parameters
        is_simple = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters.values())
        self._simple_names = list(parameters) if is_simple else []
        self._marked: dict[tuple[type, ...], list[str]] = {(): []}
        """The parameters that ask for such an argument, by the markers that were loaded."""

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """All arguments by name, with defaults, however they were passed. Bad ones raise before a call has begun."""
        named = dict(zip(self._simple_names, args, strict=False), **kwargs)
        if named and list(named) == self._simple_names and len(named) == len(args) + len(kwargs):
            return named  # Each is given once, and in order. Binding them would cost a fifth of the call.
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = {}
        for name, value in bound.arguments.items():
            is_many = self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            named |= value if is_many else {name: value}
        return named

    def without_injected(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        supplied, markers = _loaded(_SUPPLIED), _loaded(_MARKERS)
        if markers not in self._marked:
            annotations = {name: each.annotation for name, each in self._signature.parameters.items()}
            self._marked[markers] = [n for n, a in annotations.items() if _is_marked(_evaluated(a, self._fn), markers)]
        marked = self._marked[markers]
        return {name: value for name, value in arguments.items() if not (name in marked or isinstance(value, supplied))}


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
