"""A run's input items and its active agent, kept in the session's history as they come."""

import inspect
import zlib
from typing import Any

from agents.agent import Agent
from agents.items import ItemHelpers, ModelResponse
from agents.lifecycle import RunHooks, RunHooksBase
from agents.run_config import CallModelData, ModelInputData
from agents.run_internal.items import drop_orphan_function_calls

from relevo import Context
from relevo.adapters._openai_agents.runner import Copies, reachable
from relevo.adapters._shared.history import MessageLog, remembered
from relevo.agents.recording import CUT_OFF
from relevo.schemas.text import encodable

_ITEMS = "openai-agents"
_ACTIVE = "openai-agents/active"


class ConversationHooks(RunHooks[Any]):
    """The conversation of one attempt. These hooks are given to the outer run alone, and pass each event on."""

    def __init__(
        self, ctx: Context, first: Agent[Any], prompt: str, copies: Copies, hooks: Any, input_filter: Any
    ) -> None:
        self._ctx = ctx
        self._work = f"{ctx.task} {zlib.crc32(encodable(prompt).encode())}"
        self._copies = copies
        self._hooks = hooks or RunHooks()
        self._input_filter = input_filter
        self._transcript = MessageLog(ctx, _ITEMS)
        self._final_items: list[Any] = []
        self._agents = _by_label(reachable(first))
        # Another task or prompt in the session is other work, and begins with the agent that it was given.
        labels = [item["agent"] for item in remembered(ctx, _ACTIVE) if item["work"] == self._work]
        self.active = self._agents.get(labels[-1], first) if labels else first
        for name in vars(RunHooksBase):
            if name.startswith("on_") and name not in vars(ConversationHooks):
                setattr(self, name, getattr(self._hooks, name))

    def history(self) -> list[Any]:
        """The items so far. A provider refuses a tool call that has no result, so each of those gets a note."""
        items = self._transcript.messages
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
            self._transcript.update(list(data.model_data.input))
            self._final_items = []
            self._note_active(agent)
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

    def finish(self) -> None:
        self._add(self._final_items)

    def _add(self, items: list[Any]) -> None:
        for item in items:
            self._transcript.append(item)

    def _note_active(self, agent: Agent[Any]) -> None:
        if agent is not self.active:
            self.active = agent
            label = next((label for label, each in self._agents.items() if each is agent), agent.name)
            self._ctx.remember({"adapter": _ACTIVE, "work": self._work, "agent": label})


def _by_label(agents: list[Agent[Any]]) -> dict[str, Agent[Any]]:
    """By name, and by place too where two have the same."""
    labelled: dict[str, Agent[Any]] = {}
    for place, agent in enumerate(agents):
        labelled[f"{agent.name}#{place}" if agent.name in labelled else agent.name] = agent
    return labelled
