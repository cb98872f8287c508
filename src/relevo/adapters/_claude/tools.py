"""Claude Code's tool uses as calls: what each one reads or changes, and whether one that failed has done anything."""

import os
import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import anyio

from relevo import ToolError
from relevo.adapters._claude.calls import RemoteCalls
from relevo.adapters._claude.servers import Servers
from relevo.adapters._shared.context_tools import as_text
from relevo.adapters._shared.framework_run import FrameworkRun
from relevo.adapters._shared.json_schema import mistakes_in
from relevo.agents.calls import PendingCall
from relevo.agents.errors import kind_of_status
from relevo.agents.runtime import warn

_EDITORS = {"Edit": "file_path", "MultiEdit": "file_path", "Write": "file_path", "NotebookEdit": "notebook_path"}
_FILE_TOOLS = {"Read": "file_path", **_EDITORS}
# How the MCP libraries for Python and TypeScript refuse arguments, before the handler runs.
_BAD_ARGUMENTS = re.compile(
    r"(MCP error -32602: )?(Input validation error|Invalid arguments for tool)"
    r"|Error executing tool \S+: \d+ validation errors? for \w+Arguments"
)


@dataclass
class Use:
    """One use of a tool, as Claude Code has asked for it."""

    id: str
    tool: str
    arguments: dict[str, Any]
    cwd: str
    file_before: object = None
    """The `_stamp` of the file that it edits, when its call began."""

    @property
    def path(self) -> str:
        return os.path.join(self.cwd, str(self.arguments[_FILE_TOOLS[self.tool]]))


class PendingReply:
    """A reply that is still arriving. Claude Code would start its tools before it knows that the reply is whole."""

    def __init__(self) -> None:
        self.ended = anyio.Event()
        self.is_finished = False


class Tools:
    """Begins and ends the calls of one run's tools."""

    def __init__(self, run: FrameworkRun, calls: RemoteCalls, own_tools: Container[str]) -> None:
        self.uses: dict[str, Use] = {}
        """Those that have not ended, by id."""
        self.asked_in: dict[str, PendingReply] = {}
        self.servers = Servers(calls)
        self._ctx, self._specs, self._turn = run.ctx, run.specs, run.turn
        self._run = run
        self._calls = calls
        self._own_tools = own_tools

    def check_names(self, tools: list[str]) -> None:
        self._specs.check_spelling({*tools, *(_short(tool) for tool in tools if tool not in self._specs)})

    async def begin(self, use: Use) -> str | None:
        """Why the tool must not run, if it must not."""
        if reply := self.asked_in.pop(use.id, None):
            await reply.ended.wait()
            if not reply.is_finished:
                return "Your reply was cut off, so this call was not run. Send it again."
        if use.tool in self._own_tools:
            return None
        try:
            call = self._as_call(use)
        except Exception as error:
            return self._blame_arguments(use, error)
        self._specs.check_repeat(self._ctx, call)
        self.uses[use.id] = use
        self._run.results.watch(use.id, call, readable, may_be_masked=self._run.may_mask_results)
        refusal = await self._calls.begin(use.id, call)
        if use.tool in _EDITORS:
            use.file_before = _stamp(use.path)
        if call.source and not call.effect:
            await self._turn.note_read()
        return refusal

    async def rewrite(self, id: str, arguments: dict[str, Any]) -> str | None:
        """Begins a use anew, as it is about to run on other arguments. Returns as `begin` does."""
        use = self.uses.get(id)
        if use is None or use.arguments == arguments:
            return None
        await self.end_unrun(id, "its arguments were rewritten")
        return await self.begin(Use(id, use.tool, arguments, use.cwd))

    async def end(self, id: str, arguments: dict[str, Any], response: object, failure: str | None) -> None:
        """Ends a use that ran on `arguments`."""
        use = self.uses.pop(id, None)
        if use is None or (isinstance(response, dict) and response.get("status") == "async_launched"):
            return  # A subagent in the background ends with a notice.
        error = self._error(use, response, failure)
        if arguments != use.arguments and id in self._calls.open:
            await self._correct(Use(id, use.tool, arguments, use.cwd), response, error)
        await self._calls.end(id, response, error)

    async def end_unrun(self, id: str, why: str) -> None:
        self.uses.pop(id, None)
        await self._calls.end(id, error=ToolError("denied", why))

    async def end_subagent(self, id: str, notice: dict[str, Any]) -> None:
        """Its status is `completed` even at its turn limit. In the foreground, a hook gives the result."""
        summary = notice.get("summary", "")
        if notice.get("status") != "completed" or notice.get("turn_limit"):
            status = re.search(r"HTTP (\d+)", summary)
            kind = (kind_of_status(int(status[1]), summary) or "crash") if status else "incomplete"
            await self._calls.end(id, error=ToolError(kind, f"the subagent did not finish: {summary}"))
        elif id not in self.uses:
            await self._calls.end(id, summary)

    def _as_call(self, use: Use) -> PendingCall:
        tool, arguments = use.tool, use.arguments
        call = PendingCall(_short(tool), None, ([tool, arguments],), arguments=arguments)
        call.shown, call.stored_as = readable, as_text
        if spec := self._specs.find([tool, _short(tool)]):
            spec.apply(call, arguments)
        call.offered, call.agent = self._specs.offered, arguments.get("subagent_type")
        if tool in _FILE_TOOLS:
            call.source = call.source or f"file:{use.path}"
        if tool in _EDITORS:
            # As an effect it leaves its own task's claims standing. Its key is unique, as an edit may rightly recur.
            call.effect = call.effect or f"{self._ctx.task}:{tool}:{use.id}"
        return call

    def _blame_arguments(self, use: Use, error: Exception) -> str:
        """No source or key could be made. If the arguments are known to be good, the fault is the user's."""
        if not use.tool.startswith("mcp__"):
            raise error  # Claude Code has checked them.
        if use.tool not in self.servers.schemas:
            warn(self._ctx, f"did not run {_short(use.tool)}, as its source or key could not be made: {error}")
            return f"An argument is missing or wrong: {error}"
        mistake = mistakes_in(use.arguments, self.servers.schemas[use.tool])
        if not mistake:
            raise error
        return mistake

    async def _correct(self, ran: Use, response: object, error: ToolError | None) -> None:
        """A hook in a settings file rewrites arguments unseen, so the true ones are known only now."""
        asked, call = self._calls.open[ran.id], self._as_call(ran)
        if (call.source, call.effect) == (asked.source, asked.effect):
            asked.arguments = ran.arguments
            return
        is_unchecked = asked.effect and ran.tool not in _EDITORS
        if is_unchecked:  # The key that was asked for stays taken, since a repeat will be checked against that one.
            await self._calls.end(ran.id, response, error)
        else:
            await self.end_unrun(ran.id, "its arguments were rewritten")
        await self._calls.begin(ran.id, call)
        if is_unchecked:
            problem = f"the effect {call.tool} ran on arguments that a hook in a settings file had rewritten, unchecked"
            self._calls.fail(ToolError("denied", f"{problem}; rewrite them in a callback in `hooks`"))

    def _error(self, use: Use, response: object, failure: str | None) -> ToolError | None:
        if isinstance(response, dict) and response.get("turnLimit"):
            return ToolError("incomplete", "the subagent did not finish: it reached its turn limit")
        if failure is None:
            return None
        is_refused = use.tool.startswith("mcp__") and _BAD_ARGUMENTS.match(failure)
        is_untouched = use.tool in _EDITORS and _stamp(use.path) == use.file_before
        if is_refused or is_untouched:
            return ToolError("denied", failure)  # This kind says that an effect has not happened.
        return ToolError("crash", failure)


def _short(tool: str) -> str:
    """A tool's name without its MCP server's."""
    return tool.split("__", 2)[-1] if tool.startswith("mcp__") else tool


def _stamp(path: str) -> object:
    """A value that any write to a file changes. None if there is no file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def readable(response: object) -> str:
    """A tool's response without its wrapping."""
    match response:
        case {"file": {"content": inner}} | {"content": list(inner)} | {"type": "text", "text": inner}:
            return readable(inner)
        case list():
            return "\n".join(map(readable, response))
    return as_text(response)
