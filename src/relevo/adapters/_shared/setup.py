"""The arguments that every `adapt` takes, checked once."""

import difflib
import sys
from collections.abc import Callable, Iterable
from inspect import signature
from pathlib import Path

from relevo import InputError
from relevo.adapters._shared.context_tools import ContextFunction, offered
from relevo.adapters._shared.tool_specs import Effects, Sources, ToolSpecs
from relevo.schemas.text import encodable


class AdapterSetup:
    """One adapted agent. All of its attempts share this."""

    def __init__(
        self,
        agent: object = None,
        prompt: str = "",
        sources: Sources | None = None,
        effects: Effects = (),
        read_only: Iterable[str] = (),
        context_tools: Iterable[ContextFunction] = (),
        relevo_tools: bool = False,
    ) -> None:
        if not isinstance(prompt, str):
            raise InputError(f"prompt: found a {type(prompt).__name__}; give the work as a string")
        self.agent = agent
        caller = sys._getframe(2)
        self.place = encodable(f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}") if agent else None
        """FILE:LINE of the user's call of `adapt`."""
        self.label = f"{getattr(agent, 'name', None)} at {self.place}"
        """Tells it from the other agents of a body, also in a later process."""
        self.prompt = prompt
        self.specs = ToolSpecs(sources, effects, read_only)
        self.tools = offered(context_tools, with_built_in=relevo_tools)
        self.has_relevo_tools = relevo_tools


def check_options(options: Iterable[str], *takers: Callable[..., object]) -> None:
    """Refuses a keyword that the framework does not take. Or a misspelt `effects` would pass unnoticed."""
    known = [name for taker in (AdapterSetup, *takers) for name in signature(taker).parameters]
    for name in options:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            fix = f"did you mean {close[0]!r}?" if close else "leave it out"
            raise InputError(f"{name}: neither adapt nor the framework has such an argument; {fix}")


def missing_extra(extra: str, error: ImportError) -> ModuleNotFoundError:
    fix = f'run pip install ".[{extra}]" in a clone of Relevo'
    return ModuleNotFoundError(f"this adapter needs the {extra} extra; {fix}", name=error.name)
