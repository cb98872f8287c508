"""The hooks through which Claude Code asks before it uses a tool, and reports afterwards.

A call must be begun on the arguments that will really run, and the user's callbacks may rewrite them:

- Claude Code starts all `PreToolUse` hooks at once, in order, on the model's arguments. Ours is the last. It waits for
  the user's, and takes their `updatedInput`.
- `can_use_tool` is asked after that. If it rewrites the arguments, the call is begun anew.
"""

import os
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import anyio
import claude_agent_sdk as sdk

from relevo import InputError
from relevo.adapters._claude.calls import ENDED, RemoteCalls
from relevo.adapters._claude.tools import Tools, Use

_BARE_VARIABLE = "CLAUDE_CODE_SIMPLE"
_WHY_HOOKS = "without hooks Relevo cannot see tools or guard effects"
# Ours may wait for a person, or for the same effect in another task. The attempt's own deadline is the limit.
_TIMEOUT_S = 7 * 24 * 3600


def refuse_bare_mode(agent: sdk.ClaudeAgentOptions) -> None:
    if "bare" in agent.extra_args:
        raise InputError(f"extra_args: bare mode turns hooks off, and {_WHY_HOOKS}; leave it out")
    setting = agent.env.get(_BARE_VARIABLE, os.environ.get(_BARE_VARIABLE, ""))
    if setting.strip().lower() in ("1", "true", "yes", "on"):
        raise InputError(f"{_BARE_VARIABLE} sets bare mode, which turns hooks off, and {_WHY_HOOKS}; unset it")


class Hooks:
    """The callbacks of one attempt."""

    def __init__(self, calls: RemoteCalls, tools: Tools) -> None:
        self._calls = calls
        self._tools = tools
        self._has_seen_prompt = False
        self._running: defaultdict[str, list[anyio.Event]] = defaultdict(list)
        """For each tool use, an event that is set when a hook of the user's has ended."""
        self._rewritten: dict[str, dict[str, Any]] = {}

    def added_to(self, agent: sdk.ClaudeAgentOptions) -> sdk.ClaudeAgentOptions:
        hooks = defaultdict(list, {event: list(matchers) for event, matchers in (agent.hooks or {}).items()})
        hooks["PreToolUse"] = [
            replace(matcher, hooks=[partial(self._run_users_hook, hook) for hook in matcher.hooks])
            for matcher in hooks["PreToolUse"]
        ]
        hooks["PreToolUse"].append(sdk.HookMatcher(hooks=[self._before], timeout=_TIMEOUT_S, on_failure="block"))
        hooks["PostToolUse"].append(sdk.HookMatcher(hooks=[self._after]))
        hooks["PostToolUseFailure"].append(sdk.HookMatcher(hooks=[self._after]))
        hooks["UserPromptSubmit"].append(sdk.HookMatcher(hooks=[self._note_prompt]))
        if agent.can_use_tool:
            agent = replace(agent, can_use_tool=partial(self._ask_permission, agent.can_use_tool))
        return replace(agent, hooks=dict(hooks))

    def check_they_run(self) -> None:
        """For when Claude Code has taken the prompt. It catches any setting that `refuse_bare_mode` cannot see."""
        if not self._has_seen_prompt:
            raise InputError(f"Claude Code runs no hooks, and {_WHY_HOOKS}; turn off bare mode and disableAllHooks")

    async def _note_prompt(self, _event: object, _id: object, _context: object) -> Any:
        self._has_seen_prompt = True
        return {}

    async def _run_users_hook(self, hook: sdk.HookCallback, event: Any, id: str | None, context: Any) -> Any:
        ended = anyio.Event()
        self._running[event["tool_use_id"]].append(ended)
        try:
            output: Any = await hook(event, id, context)
            match output:
                case {"hookSpecificOutput": {"updatedInput": dict(arguments)}}:
                    self._rewritten[event["tool_use_id"]] = arguments
            return output
        finally:
            ended.set()

    async def _before(self, event: Any, _id: object, _context: object) -> Any:
        id = event["tool_use_id"]
        await anyio.sleep(0)  # trio starts tasks in any order.
        for ended in self._running[id]:
            await ended.wait()
        del self._running[id]
        use = Use(id, event["tool_name"], self._rewritten.pop(id, event["tool_input"]), event["cwd"])
        refusal = await self._calls.guard(partial(self._tools.begin, use))
        if refusal is None and self._calls.fatal is None:
            return {}
        verdict = {"permissionDecision": "deny", "permissionDecisionReason": refusal or ENDED}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **verdict}}

    async def _ask_permission(
        self, ask: sdk.CanUseTool, tool: str, arguments: dict[str, Any], context: sdk.ToolPermissionContext
    ) -> sdk.PermissionResult:
        id = context.tool_use_id or ""
        call = self._calls.open.get(id)
        if call:
            call.is_held_back = True  # If the attempt ends while a person is deciding, the effect has not happened.
        verdict = await ask(tool, arguments, context)
        if not isinstance(verdict, sdk.PermissionResultAllow):
            return verdict
        if verdict.updated_input is not None:
            arguments = verdict.updated_input
        refusal = await self._calls.guard(partial(self._tools.rewrite, id, arguments))
        if refusal or self._calls.fatal:
            return sdk.PermissionResultDeny(message=refusal or ENDED)
        if call:
            call.is_held_back = False
        return verdict

    async def _after(self, event: Any, _id: object, _context: object) -> Any:
        id, arguments = event["tool_use_id"], event["tool_input"]
        await self._calls.guard(partial(self._tools.end, id, arguments, event.get("tool_response"), event.get("error")))
        return {}
