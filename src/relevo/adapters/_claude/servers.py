"""The user's in-process MCP servers, whose handlers run in this process and may make calls of their own."""

import copy
from collections.abc import Awaitable, Callable
from typing import Any

from relevo.adapters._claude.calls import ENDED, RemoteCalls
from relevo.agents.calls import enclosing_call


class Servers:
    """Sees each server's requests through a middleware, which needs mcp 2."""

    def __init__(self, calls: RemoteCalls) -> None:
        self.schemas: dict[str, dict[str, Any]] = {}
        """The input schema of each tool, by its full name."""
        self._calls = calls

    def watched(self, name: str, config: Any) -> Any:
        """A copy of a server's configuration. The user's own may serve several attempts at once."""
        if not hasattr(config.get("instance"), "middleware"):
            return config

        async def middleware(request: Any, proceed: Callable[[Any], Awaitable[Any]]) -> Any:
            if request.method == "tools/call":
                return await self._run_handler(request, proceed)
            reply = await proceed(request)
            if request.method == "tools/list":
                self.schemas |= {f"mcp__{name}__{tool['name']}": tool["inputSchema"] for tool in reply["tools"]}
            return reply

        server = copy.copy(config["instance"])
        server.middleware = [middleware, *server.middleware]
        return {**config, "instance": server}

    async def _run_handler(self, request: Any, proceed: Callable[[Any], Awaitable[Any]]) -> Any:
        """A handler's own calls are inside that of its tool. Otherwise one with the same key would wait for ever."""
        id = request.params.get("_meta", {}).get("claudecode/toolUseId")
        token = enclosing_call.set(self._calls.open.get(id))
        try:
            return await proceed(request)
        except Exception:
            raise
        except BaseException as error:  # Such as a spent budget. It would take the server down, and go unheard.
            self._calls.fail(error)
            return {"content": [{"type": "text", "text": ENDED}], "isError": True}
        finally:
            enclosing_call.reset(token)
