"""How many facts survive failing subagents, on each framework alone and under Relevo. Needs the frameworks' extras.

    python scripts/bench/frameworks.py [pydantic-ai] [langgraph] [claude]

Three subagents run side by side: a finds two facts and ends, b finds two and hangs, c finds one and its tool raises.
The figure is how many of the five are in the last request to the top coordinator's model. The models are scripted, and
pass on every fact that they have seen. Alone, a subagent is an agent that a tool runs under a deadline:

- default: whatever the subagent raises leaves the tool;
- caught: the tool returns the error as text;
- salvaged: the tool also returns the subagent's messages so far;
- nested: salvaged at both levels, with a middle coordinator whose deadline passes before b's.

Those deadlines pass once all else has settled. Under Relevo the scenario is the nested one, with a task's `timeout`.
"""

import asyncio
import gc
import logging
import re
import sys
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path

import relevo

sys.path.insert(0, str(Path(__file__).parents[1] / "adapters"))
import stand_ins

FACTS = {"a": ["FACT-a1", "FACT-a2"], "b": ["FACT-b1", "FACT-b2"], "c": ["FACT-c1"]}
LAST_TOOL = {"b": "stuck_query", "c": "broken_query"}
MODES = ("default", "caught", "salvaged", "nested", "relevo")
SETTLING_S = 0.5


class Scenario:
    """The tools, and the script that every model follows. A prompt gives its agent's role."""

    def __init__(self, framework, mode):
        self.framework, self.mode = framework, mode
        self.top_requests = []
        self.settled = {name: asyncio.Event() for name in FACTS}

    def script(self, seen):
        role, facts = re.search(r"Role (\w+)", seen)[1], sorted(set(re.findall(r"FACT-\w\d", seen)))
        if role == "top":
            self.top_requests.append(seen)
        if role in FACTS:
            if not facts:
                return [("find", {"fact": fact}) for fact in FACTS[role]]
            if self.mode == "relevo" and "Recorded FACT" not in seen:
                return [("relevo_confirm", {"key": fact, "text": "It holds"}) for fact in facts]
            if role in LAST_TOOL and "is broken" not in seen:
                return [(LAST_TOOL[role], {})]
        elif self.mode == "relevo":
            return [("fan_out", {})] if role == "lead" else "Done."
        elif "Report of" not in seen:
            names = ["lead"] if (role, self.mode) == ("top", "nested") else FACTS
            return [("ask", {"name": name}) for name in names]
        return f"I found {facts}."

    async def find(self, fact: str) -> str:
        """Finds a fact."""
        return fact

    async def stuck_query(self) -> str:
        """Never returns."""
        self.settled["b"].set()
        return await asyncio.Future()

    async def broken_query(self) -> str:
        """Raises."""
        raise RuntimeError("the index is broken")

    async def ask(self, name: str) -> str:
        """Runs a subagent."""
        messages = []
        try:
            work = self.framework.run(self, name, messages)
            has_deadline = name == ("lead" if self.mode == "nested" else "b")
            return f"Report of {name}: {await (self.limited(work) if has_deadline else work)}"
        except Exception as error:
            if self.mode == "default":
                raise RuntimeError(f"Report of {name}: {error!r}") from error
            return f"Report of {name}: {error!r} {messages if self.mode != 'caught' else ''}"
        finally:
            if name in self.settled:
                self.settled[name].set()

    def tools(self):
        return [self.find, self.stuck_query, self.broken_query, self.ask]

    async def limited(self, work):
        async def expire(deadline):
            for event in self.settled.values():
                await event.wait()
            deadline.reschedule(asyncio.get_running_loop().time() + SETTLING_S)

        async with asyncio.timeout(None) as deadline:
            watch = asyncio.create_task(expire(deadline))
            try:
                return await work
            finally:
                watch.cancel()

    async def under_relevo(self):
        def body(role, **terms):
            return self.framework.adapt(self.framework.agent(self), f"Role {role}", **terms)

        async def fan_out(ctx):
            """Runs the subagents."""
            return await ctx.delegate([relevo.Task(name, body(name)) for name in FACTS])

        async def top(ctx):
            [lead] = await ctx.delegate([relevo.Task("lead", body("lead", context_tools=[fan_out]), timeout=limit_s)])
            await body(f"top. The lead ended with a {lead.error.kind} while {lead.error.attempted}")(ctx)

        limit_s = self.framework.limit_s
        await relevo.coordinate([relevo.Task("top", top, max_attempts=1)])

    async def measure(self):
        with self.framework.serving(self):
            try:
                await (self.under_relevo() if self.mode == "relevo" else self.framework.run(self, "top", []))
            except RuntimeError as error:
                if "Report of" not in str(error):
                    raise
                return "0, the run aborts"
            finally:
                if stragglers := asyncio.all_tasks() - {asyncio.current_task()}:
                    await asyncio.wait(stragglers, timeout=15)
                gc.collect()  # The pipes of a process that was stopped must close while the loop is still open.
        last = self.top_requests[-1]
        found = len(set(re.findall(r"FACT-\w\d", last)))
        return f"{found}, hung call named" if "stuck_query" in last else str(found)


class PydanticAI:
    package, limit_s, serving = "pydantic-ai-slim", 3, nullcontext

    def __init__(self):
        from relevo.adapters.pydantic_ai import adapt

        self.adapt = adapt

    def agent(self, scenario):
        from pydantic_ai import Agent

        return Agent(stand_ins.pydantic_ai_model(scenario.script), tools=scenario.tools())

    async def run(self, scenario, role, messages):
        from pydantic_ai import capture_run_messages

        with capture_run_messages() as captured:
            try:
                return (await self.agent(scenario).run(f"Role {role}")).output
            finally:
                messages += captured


class LangGraph:
    package, limit_s, serving = "langgraph", 3, nullcontext

    def __init__(self):
        from relevo.adapters.langgraph import RelevoMiddleware, adapt

        self.adapt, self.middleware = adapt, RelevoMiddleware()

    def agent(self, scenario):
        from langchain.agents import create_agent

        middleware = [self.middleware] if scenario.mode == "relevo" else []
        return create_agent(stand_ins.langchain_model(scenario.script), scenario.tools(), middleware=middleware)

    async def run(self, scenario, role, messages):
        # Updates, unlike the state, have the results of a turn whose other tools are still running.
        async for update in self.agent(scenario).astream({"messages": [f"Role {role}"]}, stream_mode="updates"):
            messages += [message for node in update.values() for message in node["messages"]]
        return messages[-1].text


class Claude:
    package, limit_s = "claude-agent-sdk", 20

    def __init__(self):
        from relevo.adapters.claude import adapt, sdk

        self.adapt, self.sdk = adapt, sdk
        logging.getLogger(sdk.__name__).setLevel(logging.ERROR)  # It warns of every process that a deadline stops.

    def serving(self, scenario):
        return stand_ins.claude_api(scenario.script)

    def agent(self, scenario):
        def as_tool(function):
            async def run(arguments):
                return {"content": [{"type": "text", "text": await function(**arguments)}]}

            schema = {name: str for name in function.__annotations__ if name != "return"}
            in_parallel = self.sdk.ToolAnnotations(readOnlyHint=True)
            return self.sdk.tool(function.__name__, function.__doc__, schema, annotations=in_parallel)(run)

        servers = {"ops": self.sdk.create_sdk_mcp_server("ops", tools=[as_tool(tool) for tool in scenario.tools()])}
        return self.sdk.ClaudeAgentOptions(
            tools=[], setting_sources=[], mcp_servers=servers, allowed_tools=["mcp__ops"]
        )

    async def run(self, scenario, role, messages):
        async for message in self.sdk.query(prompt=f"Role {role}", options=self.agent(scenario)):
            if isinstance(message, self.sdk.UserMessage | self.sdk.AssistantMessage):
                messages.append(message.content)
        return message.result


FRAMEWORKS = {"pydantic-ai": PydanticAI, "langgraph": LangGraph, "claude": Claude}


async def main(names):
    print("| | " + " | ".join(mode.capitalize() for mode in MODES) + " |\n|" + "---|" * (len(MODES) + 1))
    for name in names:
        framework = FRAMEWORKS[name]()
        cells = [await Scenario(framework, mode).measure() for mode in MODES]
        print(f"| {framework.package} {version(framework.package)} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(FRAMEWORKS):
        sys.exit(f"unknown framework {min(unknown)!r}; choose from {', '.join(FRAMEWORKS)}")
    asyncio.run(main(sys.argv[1:] or FRAMEWORKS))
