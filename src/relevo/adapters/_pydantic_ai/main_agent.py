"""What only the agent given to `adapt` has: the context tools, the session's history, and the attempt's ending."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_ai import (
    AgentRunResult,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolDefinition,
    exceptions,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelResponse, ToolCallPart, repair_messages
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import PydanticSerializationError, SchemaValidator, core_schema
from pydantic_graph import End

from relevo import ToolError
from relevo.adapters._pydantic_ai.inner_agent import InnerAgentHooks
from relevo.adapters._shared.context_tools import ContextTool
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.history import MessageLog
from relevo.adapters._shared.replies import waiting_for
from relevo.agents.runtime import stop_for_answer

_ANY_OBJECT = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))


class MainAgentHooks(InnerAgentHooks):
    """Serves one run of the adapted agent."""

    def __init__(self, run: FrameworkRun, agent: AbstractAgent[Any, Any], output_type: object) -> None:
        super().__init__(run, agent, output_type)
        self.has_begun = False
        self._log = MessageLog(run.ctx, run.conversation.name)
        self._messages: Sequence[ModelMessage] = ()
        self._has_reached_end = False

    def start(self, answers: DeferredToolResults | None, *, may_trim: bool) -> dict[str, Any]:
        """The arguments with which `agent.run` goes on from the session's history."""
        messages = ModelMessagesTypeAdapter.validate_python(self._log.messages)
        waiting = _without_result(messages)
        # A retry is given the same answers again, so only those to waiting calls are passed on.
        approvals = {id: answer for id, answer in answers.approvals.items() if id in waiting} if answers else {}
        calls = {id: answer for id, answer in answers.calls.items() if id in waiting} if answers else {}
        if answers and (approvals or calls):
            if not waiting.keys() <= {*approvals, *calls}:
                raise self._stop_for(waiting.values())
            wanted = replace(answers, approvals=approvals, calls=calls)
            return {"message_history": messages, "deferred_tool_results": wanted}
        history = repair_messages(messages)
        told = [part.content for message in history for part in message.parts if part.part_kind == "user-prompt"]
        return {"message_history": history, "user_prompt": self.run.opening(() if may_trim else told)}

    def save_all(self) -> None:
        messages = list(self._messages)
        while self.requests.error and messages and isinstance(messages[-1], ModelResponse):
            messages.pop()  # An unfinished reply is asked for again.
        if messages:
            self._log.update(_as_json(messages))

    def check_ending(self, result: AgentRunResult[Any]) -> None:
        """Raises unless it was the model that finished the work."""
        if isinstance(result.output, DeferredToolRequests):
            raise self._stop_for([*result.output.approvals, *result.output.calls])
        if self.requests.error:
            raise self.requests.error
        # A reply from a cache names its model. One that a hook has made up does not.
        if not self._has_reached_end or not (self.requests.last or result.response.model_name):
            raise ToolError("incomplete", "a capability or hook ended the run before the model had finished")
        if result.response.state == "suspended":
            raise ToolError("incomplete", "the run ended while the model's reply was still pending")

    def _stop_for(self, calls: Iterable[ToolCallPart]) -> ToolError:
        question = waiting_for([(call.tool_call_id, call.tool_name, call.args_as_json_str()) for call in calls])
        return stop_for_answer(self.run.ctx, question, "give adapt deferred_tool_results=, with an answer to each")

    def get_toolset(self) -> AbstractToolset[Any]:
        return _ContextToolset(self.run)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self.has_begun = True
        await super().before_run(ctx)

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        self._has_reached_end = isinstance(result, End)
        return result

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> ModelResponse:
        self._messages = ctx.messages
        self._log.follow(self._messages, _as_json)
        offered = request_context.model_request_parameters.function_tools
        if uses := self.run.refreshes(tool.name for tool in offered if self.is_read_only(tool)):
            return ModelResponse([ToolCallPart(use.name, use.arguments, use.id) for use in uses])
        return await super().wrap_model_request(ctx, request_context=request_context, handler=handler)

    def note_tools(self, names: Iterable[str]) -> None:
        self.run.specs.check_spelling(list(names))

    async def use_tool(
        self, name: str, args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any], run: Callable[[], Any]
    ) -> Any:
        self._messages = self._messages or ctx.messages  # An approved tool runs before any request.
        self._log.follow(self._messages, _as_json)
        if name in self.run.setup.tools:
            return await run()
        return await super().use_tool(name, args, ctx, tool, run)


class _ContextToolset(AbstractToolset[Any]):
    """The context tools. A `FunctionToolset` would prepare each of them again at every step."""

    def __init__(self, run: FrameworkRun) -> None:
        self._tools = run.setup.tools
        self._turn = run.turn

    @property
    def id(self) -> None:
        return None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {name: self._offer(tool, ctx.max_retries) for name, tool in self._tools.items()}

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: object) -> str:
        reply = await self._turn.run(self._tools[name], tool_args)
        if reply.is_error:
            raise exceptions.ToolFailed(reply.text)
        return reply.text

    def _offer(self, tool: ContextTool, max_retries: int) -> ToolsetTool[Any]:
        definition = ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.schema)
        return ToolsetTool(toolset=self, tool_def=definition, max_retries=max_retries, args_validator=_ANY_OBJECT)


def _without_result(messages: list[ModelMessage]) -> dict[str, ToolCallPart]:
    """The tool calls of the last reply that have no result yet, by id."""
    waiting: dict[str, ToolCallPart] = {}
    for message in messages:
        if isinstance(message, ModelResponse):
            waiting = {call.tool_call_id: call for call in message.tool_calls}
        else:
            for part in message.parts:
                waiting.pop(getattr(part, "tool_call_id", ""), None)
    return waiting


def _as_json(messages: list[ModelMessage]) -> list[Any]:
    """Metadata is never sent to a model, so it may be anything. What cannot be written down is left out."""
    dump: Callable[..., list[Any]] = partial(ModelMessagesTypeAdapter.dump_python, mode="json", fallback=repr)
    try:
        return dump(messages, warnings="error")
    except (ValueError, PydanticSerializationError):
        return dump([_without_metadata(message) for message in messages])


def _without_metadata(message: Any) -> Any:
    parts = [copy(part) for part in message.parts]
    for part in parts:
        if hasattr(part, "metadata"):
            part.metadata = None
    return replace(message, parts=parts, metadata=None)
