"""The tools through which a model reaches its `Context`.

They are not calls. One that delegates would be the oldest call in flight, and take the blame for its subtasks.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Annotated, Any, Concatenate, NamedTuple, get_type_hints

from pydantic import ConfigDict, Field, ValidationError, create_model

from relevo import Context, InputError, Outcome
from relevo.agents import session
from relevo.agents.runtime import claim_for_model

ContextFunction = Callable[Concatenate[Context, ...], Awaitable[object]]

_MAX_SEEN = 10
_Key = Annotated[str, Field(min_length=1)]
_Because = list[str] | None
_TEXT = {"type": "string"}
_NAMES = {"type": "array", "items": _TEXT}


async def relevo_confirm(ctx: Context, key: _Key, text: str, because: _Because = None) -> str:
    """Records a checked fact. because: the sources and keys it rests on, if known."""
    claim_for_model(ctx, "finding", key, text, because)
    return _receipt(ctx, key)


async def relevo_suppose(ctx: Context, key: _Key, text: str, because: _Because = None) -> str:
    """Records a guess."""
    claim_for_model(ctx, "hypothesis", key, text, because)
    return _receipt(ctx, key)


async def relevo_refute(ctx: Context, key: _Key, why: str) -> str:
    """Discards a false claim."""
    if not (ctx.knows(key) or ctx.retracted(key)):
        raise InputError(f"no claim has the key {key!r}; only what has been recorded can be refuted")
    ctx.refute(key, why)
    return f"Discarded {key}."


async def relevo_score(ctx: Context, score: Annotated[float, Field(ge=0, le=1)]) -> str:
    """Rates your approach 0-1, if asked."""
    ctx.score(score)
    return "Rated."


def _receipt(ctx: Context, key: str) -> str:
    if status := ctx.retracted(key):
        raise InputError(f"{key} does not stand, as it or something that it rests on is {status}")
    return f"Recorded {key}."


class ToolReply(NamedTuple):
    """What a model is told of its use of a context tool."""

    text: str
    is_error: bool = False


class ContextTool:
    """An async function whose first parameter is the `Context`, and whose others are for a model to fill in."""

    def __init__(self, function: ContextFunction) -> None:
        self.name: str = getattr(function, "__name__", repr(function))
        parameters = list(inspect.signature(function).parameters.values()) if inspect.isroutine(function) else []
        if not parameters or not inspect.iscoroutinefunction(function):
            raise InputError(f"context_tools: {self.name} cannot be one; write it as `async def name(ctx, ...)`")
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {
            p.name: (hints.get(p.name, Any), ... if p.default is p.empty else p.default) for p in parameters[1:]
        }
        self._function = function
        self._arguments = create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)
        self.description = inspect.getdoc(function) or self.name
        self.schema = self._arguments.model_json_schema()

    async def run(self, ctx: Context, given: Mapping[str, Any]) -> ToolReply:
        """A mistake that the model can mend goes back to it. Any other exception ends the attempt."""
        try:
            arguments = self._arguments.model_validate(given)
        except ValidationError as error:
            return ToolReply("; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()), True)
        try:
            return ToolReply(as_text(await self._function(ctx, **dict(arguments))))
        except InputError as error:
            return ToolReply(str(error), True)


class TurnClaims:
    """The context tools that a model uses in one reply, beside its other tools.

    A framework runs them all at once, in any order. A claim with no premises must rest on the reads of its own turn,
    but it cannot wait for them, as one may hang. So it is recorded at once, and again when a read begins after it.
    """

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._claims: list[tuple[ContextTool, Mapping[str, Any]]] = []

    def begin(self) -> None:
        self._claims.clear()

    async def run(self, tool: ContextTool, given: Mapping[str, Any]) -> ToolReply:
        reply = await tool.run(self._ctx, given)
        if tool.name in ("relevo_confirm", "relevo_suppose") and not reply.is_error and not given.get("because"):
            self._claims.append((tool, given))
        return reply

    async def note_read(self) -> None:
        for tool, given in self._claims:
            await tool.run(self._ctx, given)


def _built_in(function: ContextFunction, **properties: Mapping[str, Any]) -> ContextTool:
    """Its schema goes with every request, so it has only names and types. `run` checks the rest."""
    tool = ContextTool(function)
    tool.schema = {"type": "object", "properties": properties, "required": tool.schema["required"]}
    return tool


_BUILT_IN = [
    _built_in(relevo_confirm, key=_TEXT, text=_TEXT, because=_NAMES),
    _built_in(relevo_suppose, key=_TEXT, text=_TEXT, because=_NAMES),
    _built_in(relevo_refute, key=_TEXT, why=_TEXT),
    _built_in(relevo_score, score={"type": "number"}),
]


def offered(functions: Iterable[ContextFunction], *, with_built_in: bool) -> dict[str, ContextTool]:
    """The built-in tools and the user's. Every attempt gets them all, since a change would empty the prompt cache."""
    if callable(functions):
        raise InputError("context_tools: found one function; give a list of them")
    built_in = _BUILT_IN if with_built_in else []
    return {tool.name: tool for tool in (*built_in, *map(ContextTool, functions))}


def as_text(result: object) -> str:
    """A result as a model reads it."""
    if isinstance(result, list):
        # An outcome's children include losing branches, whose claims must enter no other context.
        result = [_for_a_model(item) if isinstance(item, Outcome) else item for item in result]
    return session.as_text(result)


def _for_a_model(outcome: Outcome) -> dict[str, Any]:
    """A subtask that has finished has given its conclusions. Only for one that has not is what it saw worth reading."""
    shown = outcome.model_dump(exclude={"children", "observations"})
    if outcome.error or not (outcome.confirmed or outcome.answer):
        shown["observations"] = [seen for seen in outcome.observations if seen.result is not None][-_MAX_SEEN:]
    return shown
