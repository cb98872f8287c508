"""An agent of the OpenAI Agents SDK as a task. It needs the openai-agents extra, and no key.

    python scripts/adapters/with_openai_agents.py
    relevo run scripts/adapters/with_openai_agents.py:tasks --fault logs:lost_reply@open_ticket

For a real model, give Agent its name in the place of the stand-in, set OPENAI_API_KEY, and run
`await relevo.coordinate(tasks)` in the place of `simulate`.
"""

import stand_ins

import relevo
from agents import Agent, function_tool
from relevo.adapters.openai_agents import adapt


@function_tool
async def read_log(service: str) -> str:
    """Returns a service's latest log lines."""
    return "SELECT * FROM orders took 9 s"


@function_tool
async def open_ticket(title: str) -> str:
    """Opens a ticket, and returns its number."""
    return "OPS-1"


agent = Agent(name="investigator", model=stand_ins.openai_agents_model(), tools=[read_log, open_ticket])
body = adapt(agent, "Find why checkout is slow.", sources={"read_log": "log:{service}"}, effects=["open_ticket"])
tasks = [relevo.Task("logs", body, timeout=60, expects=["slow-db", "ticket"])]

if __name__ == "__main__":
    run = relevo.simulate(tasks, faults=["logs:rate_limit@open_ticket"])
    first = run.rounds[0].outcomes[0]
    print(f"Attempt 1 was {first.status}: {first.error.kind} while {first.error.attempted}.")
    print(f"The run is {run.status}.\n{run.summary.text}")
