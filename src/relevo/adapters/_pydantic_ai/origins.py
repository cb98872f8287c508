"""Finding the user's own functions and names behind what pydantic-ai has wrapped."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_ai import Agent, FunctionToolset, NativeOutput, PromptedOutput, TextOutput, Tool, ToolOutput
from pydantic_ai.toolsets import AbstractToolset, PrefixedToolset, RenamedToolset, ToolsetTool


class ToolOrigin(NamedTuple):
    """Where a tool comes from."""

    names: list[str]
    """From the one that the model sees to the one that it was defined with."""
    toolset: AbstractToolset[Any]
    tool: Tool[Any] | None
    """None unless it is a Python function."""


def origin_of(name: str, tool: ToolsetTool[Any], toolset: AbstractToolset[Any]) -> ToolOrigin:
    """Follows the way that a call of `toolset`'s tool would take."""
    names = [name]
    found: Any = tool
    while True:
        if isinstance(toolset, PrefixedToolset):
            names.append(names[-1].removeprefix(f"{toolset.prefix}_"))
        elif isinstance(toolset, RenamedToolset):
            names.append(toolset.name_map.get(names[-1], names[-1]))
        inner = getattr(toolset, "wrapped", None) or getattr(toolset, "_toolset", None)  # The second is a dynamic one.
        if isinstance(inner, AbstractToolset):
            toolset = inner
        elif hasattr(found, "source_tool"):
            toolset, found = found.source_toolset, found.source_tool
        else:
            break
    if not isinstance(toolset, FunctionToolset):
        return ToolOrigin(names, toolset, None)
    names.append(getattr(found, "original_name", None) or names[-1])
    return ToolOrigin(names, toolset, toolset.tools.get(names[-1]))


def output_functions(output: object) -> Iterator[Callable[..., Any]]:
    """The functions in an `output_type` that a hook can tell apart. It cannot tell those of one native union."""
    if isinstance(output, ToolOutput):
        yield from output_functions(output.output)
    elif isinstance(output, TextOutput):
        yield output.output_function
    elif isinstance(output, NativeOutput | PromptedOutput):
        if not isinstance(output.outputs, Sequence) or len(output.outputs) == 1:
            yield from output_functions(output.outputs)
    elif isinstance(output, list | tuple):
        for each in output:
            yield from output_functions(each)
    elif inspect.isfunction(output) or inspect.ismethod(output):
        yield output


def agents_used_by(function: Callable[..., Any]) -> list[Agent[Any, Any]]:
    """The agents that a function names."""
    with suppress(TypeError, ValueError):  # It is no plain function, or one of its variables is not set yet.
        variables = inspect.getclosurevars(inspect.unwrap(function))
        values = [*variables.globals.values(), *variables.nonlocals.values()]
        return [value for value in values if isinstance(value, Agent)]
    return []


def functions_of(agent: Agent[Any, Any]) -> dict[str, Callable[..., Any]]:
    """An agent's tools and output functions, as far as they are known before it runs."""
    functions = {function.__name__: function for function in output_functions(agent.output_type)}

    def collect(toolset: AbstractToolset[Any]) -> None:
        if isinstance(toolset, FunctionToolset):
            functions.update({name: tool.function for name, tool in toolset.tools.items()})

    for toolset in agent.toolsets:
        toolset.apply(collect)
    return functions
