"""What the user says of an agent's own tools: which source each one reads, and whether it is an effect or read-only."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from relevo import Context, InputError, ToolError
from relevo.agents.calls import PendingCall
from relevo.agents.runtime import Naming, ToolSpec, finished_calls, is_same_call, spec_of

Sources = Mapping[str, Naming]
Effects = Iterable[str] | Mapping[str, Naming | None]

_TYPO_LIKENESS = 0.85


class ToolSpecs:
    """An adapter's `sources`, `effects` and `read_only`, as a `ToolSpec` for each tool that they name."""

    def __init__(self, sources: Sources | None, effects: Effects, read_only: Iterable[str] = ()) -> None:
        if not isinstance(sources, Mapping | None):
            raise InputError('sources: map each tool to what it reads, as in {"read_file": "file:{path}"}')
        sources = sources or {}
        keys = dict(effects) if isinstance(effects, Mapping) else dict.fromkeys(_listed(effects))
        read_only = _listed(read_only)
        self._specs: dict[str, ToolSpec] = {}
        for tool in (*keys, *sources, *read_only):
            if not isinstance(tool, str):
                raise InputError(f"sources, effects and read_only: found {tool!r}; give the tool's name, as a string")
            effect = tool in keys and (keys[tool] or True)
            self._specs[tool] = ToolSpec(tool, sources.get(tool), effect, read_only=tool in read_only)
            self._specs[tool].check()
        self._effects = list(keys)
        self.offered: set[str] = set()
        """The names of all the tools that have been seen."""

    def __contains__(self, tool: str) -> bool:
        return tool in self._specs

    def find(self, names: Sequence[str]) -> ToolSpec | None:
        """A tool may have several names, such as one with a prefix. The user may have given any of them."""
        self.offered.update(names)
        return next((self._specs[name] for name in names if name in self), None)

    def is_read_only(self, names: Sequence[str], function: object, *, hint: object = False) -> bool:
        """`function` is the user's own, which `relevo.tool` may have marked. `hint` is an MCP tool's readOnlyHint."""
        specs = list(filter(None, [self.find(names), spec_of(function)]))
        return not any(spec.effect for spec in specs) and (hint is True or any(spec.read_only for spec in specs))

    def check_repeat(self, ctx: Context, call: PendingCall) -> None:
        """Refuses to run an unmarked call again while a name in `effects` has matched no tool: it may be that effect.

        Until then the name does no harm, and may be that of an inner agent's tool, which is not known at the start.
        """
        if call.effect or self.offered.issuperset(self._effects):
            return
        finished = finished_calls(ctx)
        self.note_tools(earlier.tool for earlier in finished)
        unmatched = [name for name in self._effects if name not in self.offered]
        if unmatched and any(is_same_call(ctx, call, earlier) for earlier in finished):
            problem = f"{call.tool} was not run a second time, as effects names {unmatched[0]!r}, which no tool has had"
            raise ToolError("denied", f"{problem}; correct that name, or leave it out")

    def unmatched(self) -> list[str]:
        """A warning for each name that no tool has had."""
        warnings = []
        for name, spec in self._specs.items():
            if name not in self.offered:
                option = "effects" if spec.effect else "sources" if spec.source else "read_only"
                fix = "correct the name, or let Relevo see its agent"
                warnings.append(f"names {name!r} in its {option}, but was offered no such tool; {fix}")
        return warnings

    def note_tools(self, tools: Iterable[str]) -> None:
        """Takes note of tools that exist, such as those of an inner agent that may never be run."""
        self.offered.update(tools)

    def check_spelling(self, tools: Collection[str]) -> None:
        """Refuses a near miss, which would leave an effect unguarded. Any other name may be of a tool yet to appear."""
        self.note_tools(tools)
        if self.offered.issuperset(self._specs):
            return
        others = [tool for tool in tools if tool not in self]
        for name in self._specs:
            if name not in self.offered and (close := difflib.get_close_matches(name, others, 1, _TYPO_LIKENESS)):
                raise InputError(f"sources and effects: the agent has no tool {name!r}; did you mean {close[0]!r}?")


def _listed(names: Any) -> list[Any]:
    return [names] if isinstance(names, str) or not isinstance(names, Iterable | None) else list(names or ())
