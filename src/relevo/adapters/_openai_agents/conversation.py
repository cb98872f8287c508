"""A run's input items and its active agent, kept in the session's history as they come."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

from agents.agent import Agent
from agents.items import ItemHelpers, ModelResponse
from agents.lifecycle import RunHooks, RunHooksBase
from agents.result import RunResult
from agents.run_config import CallModelData, ModelInputData
from agents.run_internal.items import drop_orphan_function_calls
from agents.run_state import RunState

from relevo import ToolError
from relevo.adapters._openai_agents.runner import Copies, reachable
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.history import MessageLog, remembered
from relevo.adapters._shared.replies import waiting_for
from relevo.agents.recording import CUT_OFF
from relevo.agents.runtime import stop_for_answer


class ConversationHooks(RunHooks[Any]):
    """The conversation of one attempt. These hooks are given to the outer run alone, and pass each event on."""

    def __init__(self, run: FrameworkRun, first: Agent[Any], copies: Copies, hooks: Any, input_filter: Any) -> None:
        self._ctx, self._key = run.ctx, run.conversation
        self._copies = copies
        self._hooks = hooks or RunHooks()
        self._input_filter = input_filter
        self._log = MessageLog(run.ctx, self._key.name)
        self._final_items: list[Any] = []
        self._agents = _by_label(reachable(first))
        self.active = self._start = self._agents.get(self._recall("active").get("agent", ""), first)
        for name in vars(RunHooksBase):
            if name.startswith("on_") and name not in vars(ConversationHooks):
                setattr(self, name, getattr(self._hooks, name))

    def history(self) -> list[Any]:
        """The items so far. A provider refuses a tool call that has no result, so each of those gets a note."""
        items = self._log.messages
        answered = {item["call_id"] for item in items if item.get("type") == "function_call_output"}
        notes: list[Any] = [
            {"type": "function_call_output", "call_id": item["call_id"], "output": CUT_OFF}
            for item in items
            if item.get("type") == "function_call" and item["call_id"] not in answered
        ]
        return drop_orphan_function_calls([*items, *notes])

    async def before_request(self, data: CallModelData[Any]) -> ModelInputData:
        """The run's `call_model_input_filter`, since a hook sees only what the user's filter has left."""
        agent = self._copies.original(data.agent)
        if agent is not None:  # An inner run inherits the filter, but its agents are other copies.
            self._log.update(list(data.model_data.input))
            self._final_items = []
            if agent is not self.active:
                self.active = agent
                self._note("active", agent)
        filtered = self._input_filter(data) if self._input_filter else data.model_data
        return await filtered if inspect.isawaitable(filtered) else filtered

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        for item in response.output:
            if item.type.endswith("_call"):
                self._copies.note_use(agent, getattr(item, "name", None))
        if any(item.type == "function_call" for item in response.output):
            self._add(response.to_input_items())
        else:
            self._final_items = response.to_input_items()  # An output guardrail may yet reject them.
        await self._hooks.on_llm_end(context, agent, response)

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: object) -> None:
        call = getattr(context, "tool_call", None)
        if call is not None and call.type == "function_call":
            self._add([ItemHelpers.tool_call_output_item(call, result)])
        await self._hooks.on_tool_end(context, agent, tool, result)

    async def waiting_state(self, approvals: Mapping[str, bool] | None, context: Any) -> RunState[Any] | None:
        """The run that stopped for approval, with the answers put in. Only the attempt right after it may have it."""
        saved = self._recall("waiting")
        if saved.get("state"):
            self._note("waiting", self._start, state=None)
        if not (saved.get("state") and approvals):
            return None
        self._start = self._agents.get(saved["agent"], self.active)
        state = await RunState.from_string(self._copies.of(self._start), saved["state"], context_override=context)
        for item in state.get_interruptions():
            if item.call_id and item.call_id in approvals:
                (state.approve if approvals[item.call_id] else state.reject)(item)
        return state

    def finish(self, result: RunResult) -> None:
        self._add(self._final_items)
        if result.interruptions:
            state = result.to_state().to_json(context_serializer=lambda _: {})  # The next run brings its own context.
            self._note("waiting", self._start, state=json.dumps(state, default=repr))
            question = waiting_for([(str(e.call_id), str(e.name), e.arguments or "") for e in result.interruptions])
            raise stop_for_answer(self._ctx, question, "give adapt approvals={id: True or False}")
        if reason := getattr(result, "checkpoint_reason", None):
            raise ToolError("incomplete", f"the model paused before it had finished ({reason})")

    def _add(self, items: list[Any]) -> None:
        for item in items:
            self._log.append(item)

    def _note(self, what: str, agent: Agent[Any], **fields: object) -> None:
        label = next((label for label, each in self._agents.items() if each is agent), agent.name)
        self._ctx.remember({"adapter": f"{self._key.name}/{what}", "work": self._key.work, "agent": label, **fields})

    def _recall(self, what: str) -> dict[str, Any]:
        """The last such note. Another task or prompt in the session is other work, and has its own."""
        notes = remembered(self._ctx, f"{self._key.name}/{what}")
        return next((note for note in reversed(notes) if note["work"] == self._key.work), {})


def _by_label(agents: list[Agent[Any]]) -> dict[str, Agent[Any]]:
    """By name, and by place too where two have the same."""
    labelled: dict[str, Agent[Any]] = {}
    for place, agent in enumerate(agents):
        labelled[f"{agent.name}#{place}" if agent.name in labelled else agent.name] = agent
    return labelled
