"""Tasks, attempts and rounds. This is the only package that starts tasks on an event loop."""

from relevo.agents.runtime.api import Context, Task, begin_call, check_tasks, end_call
from relevo.agents.runtime.coordinator import MAX_DEPTH, MAX_REOPENINGS
from relevo.agents.runtime.host import Host
from relevo.agents.runtime.run import ActiveRun, coordinate, open_run
from relevo.agents.runtime.scheduler import check_order
from relevo.agents.runtime.session import Session

__all__ = [
    "MAX_DEPTH",
    "MAX_REOPENINGS",
    "ActiveRun",
    "Context",
    "Host",
    "Session",
    "Task",
    "begin_call",
    "check_order",
    "check_tasks",
    "coordinate",
    "end_call",
    "open_run",
]
