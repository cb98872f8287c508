"""Finding the user's own functions and names behind what pydantic-ai has wrapped."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pydantic_ai import FunctionToolset, NativeOutput, PromptedOutput, TextOutput, Tool, ToolOutput
from pydantic_ai.agent import AbstractAgent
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


def tool_names(agent: AbstractAgent[Any, Any]) -> list[str]:
    """Of an agent's tools and output functions, as far as they are known before it runs."""
    leaves: list[AbstractToolset[Any]] = []
    for toolset in agent.toolsets:
        toolset.apply(leaves.append)
    names = [name for toolset in leaves if isinstance(toolset, FunctionToolset) for name in toolset.tools]
    return [*names, *(function.__name__ for function in output_functions(agent.output_type))]
