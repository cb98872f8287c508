"""Tasks, attempts and rounds. This is the only package that starts tasks on an event loop."""

from relevo.agents.runtime.api import Context, Task, check_tasks, current
from relevo.agents.runtime.bridge import (
    begin_call,
    came_from_a_model,
    claim_for_model,
    correct_result,
    end_call,
    finished_calls,
    has_made_calls,
    invoke,
    is_same_call,
    kept_calls_inside,
    note_client_retries,
    remembered_since_rewind,
    set_answer,
    stop_for_answer,
    warn,
)
from relevo.agents.runtime.briefs import with_prompt
from relevo.agents.runtime.coordinator import MAX_DEPTH, MAX_REOPENINGS
from relevo.agents.runtime.fault_targets import check_faults, task_paths
from relevo.agents.runtime.host import Host
from relevo.agents.runtime.refresh import Refresh, allow_refresh
from relevo.agents.runtime.result import build_run
from relevo.agents.runtime.run import ActiveRun, coordinate, open_run, run_on_real_clock
from relevo.agents.runtime.session import Session
from relevo.agents.runtime.task_queue import check_order
from relevo.agents.runtime.tool_spec import Naming, ToolSpec
from relevo.agents.runtime.tools import spec_of, tool

__all__ = [
    "MAX_DEPTH",
    "MAX_REOPENINGS",
    "ActiveRun",
    "Context",
    "Host",
    "Naming",
    "Refresh",
    "Session",
    "Task",
    "ToolSpec",
    "allow_refresh",
    "begin_call",
    "build_run",
    "came_from_a_model",
    "check_faults",
    "check_order",
    "check_tasks",
    "claim_for_model",
    "coordinate",
    "correct_result",
    "current",
    "end_call",
    "finished_calls",
    "has_made_calls",
    "invoke",
    "is_same_call",
    "kept_calls_inside",
    "note_client_retries",
    "open_run",
    "remembered_since_rewind",
    "run_on_real_clock",
    "set_answer",
    "spec_of",
    "stop_for_answer",
    "task_paths",
    "tool",
    "warn",
    "with_prompt",
]
