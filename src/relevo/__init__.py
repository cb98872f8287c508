"""Simulate failing subagents, keep their partial results, and decide: resume, fork or fresh summary.

Each name is imported when it is first used, so that the command line starts quickly.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from relevo.agents.errors import ToolError as ToolError
    from relevo.agents.runtime import Context as Context
    from relevo.agents.runtime import Session as Session
    from relevo.agents.runtime import Task as Task
    from relevo.agents.runtime import coordinate as coordinate
    from relevo.agents.runtime import current as current
    from relevo.agents.runtime import tool as tool
    from relevo.agents.session import decide as decide
    from relevo.agents.tracing import export_spans as export_spans
    from relevo.schemas.decision import Decision as Decision
    from relevo.schemas.decision import Reason as Reason
    from relevo.schemas.decision import Signals as Signals
    from relevo.schemas.errors import InputError as InputError
    from relevo.schemas.outcome import Claim as Claim
    from relevo.schemas.outcome import Error as Error
    from relevo.schemas.outcome import Observation as Observation
    from relevo.schemas.outcome import Outcome as Outcome
    from relevo.schemas.run import Run as Run
    from relevo.schemas.summary import Summary as Summary
    from relevo.sim.compare import compare as compare
    from relevo.sim.explore import explore as explore
    from relevo.sim.run import simulate as simulate

_HOMES = {
    "Claim": "schemas.outcome",
    "Context": "agents.runtime",
    "Decision": "schemas.decision",
    "Error": "schemas.outcome",
    "InputError": "schemas.errors",
    "Observation": "schemas.outcome",
    "Outcome": "schemas.outcome",
    "Reason": "schemas.decision",
    "Run": "schemas.run",
    "Session": "agents.runtime",
    "Signals": "schemas.decision",
    "Summary": "schemas.summary",
    "Task": "agents.runtime",
    "ToolError": "agents.errors",
    "compare": "sim.compare",
    "coordinate": "agents.runtime",
    "current": "agents.runtime",
    "decide": "agents.session",
    "explore": "sim.explore",
    "export_spans": "agents.tracing",
    "simulate": "sim.run",
    "tool": "agents.runtime",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'relevo' has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(f"relevo.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return __all__
