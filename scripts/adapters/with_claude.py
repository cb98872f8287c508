"""An agent of the Claude Agent SDK as a task. It needs the claude extra, and no key.

    python scripts/adapters/with_claude.py

It runs the Claude Code that the SDK bundles, in a temporary home, against a stand-in for the API on loopback. For a
real model, remove the `with stand_ins.claude_api()` line and set ANTHROPIC_API_KEY.
"""

import anyio
import stand_ins
from claude_agent_sdk import ClaudeAgentOptions, create_sdk_mcp_server, tool

import relevo
from relevo.adapters.claude import adapt


@tool("read_log", "Returns a service's latest log lines.", {"service": str})
async def read_log(arguments):
    return {"content": [{"type": "text", "text": "SELECT * FROM orders took 9 s"}]}


@tool("open_ticket", "Opens a ticket, and returns its number.", {"title": str})
async def open_ticket(arguments):
    return {"content": [{"type": "text", "text": "OPS-1"}]}


agent = ClaudeAgentOptions(
    tools=[],
    setting_sources=[],
    mcp_servers={"ops": create_sdk_mcp_server("ops", tools=[read_log, open_ticket])},
    allowed_tools=["mcp__ops"],
    max_turns=3,  # Too few, so the first attempt falls short and the second resumes its session.
)
body = adapt(agent, "Find why checkout is slow.", sources={"read_log": "log:{service}"}, effects=["open_ticket"])
tasks = [relevo.Task("logs", body, timeout=60, expects=["slow-db", "ticket"])]

if __name__ == "__main__":
    with stand_ins.claude_api():
        run = anyio.run(relevo.coordinate, tasks)
    if error := run.rounds[0].outcomes[0].error:
        print(f"Attempt 1 ended {error.kind}: {error.message}")
    print(f"The run is {run.status}.\n{run.summary.text}")
