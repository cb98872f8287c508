"""A LangGraph agent as a task. It needs the langgraph extra, and no key.

    python scripts/adapters/with_langgraph.py
    relevo explore scripts/adapters/with_langgraph.py:tasks --fakes

For a real model, give create_agent its name in the place of the stand-in, install and configure its provider, and run
`await relevo.coordinate(tasks)` in the place of `simulate`.
"""

import stand_ins
from langchain.agents import create_agent

import relevo
from relevo.adapters.langgraph import RelevoMiddleware, adapt


async def read_log(service: str) -> str:
    """Returns a service's latest log lines."""
    return "SELECT * FROM orders took 9 s"


async def open_ticket(title: str) -> str:
    """Opens a ticket, and returns its number."""
    return "OPS-1"


agent = create_agent(stand_ins.langchain_model(), [read_log, open_ticket], middleware=[RelevoMiddleware()])
body = adapt(agent, "Find why checkout is slow.", sources={"read_log": "log:{service}"}, effects=["open_ticket"])
tasks = [relevo.Task("logs", body, timeout=60, expects=["slow-db", "ticket"])]

if __name__ == "__main__":
    run = relevo.simulate(tasks, faults=["logs:hang@3"])  # The model's second request never returns.
    for outcome in (each.outcomes[0] for each in run.rounds):
        print(f"Attempt {outcome.attempt}: {outcome.error.message if outcome.error else outcome.status}")
    print(f"The run is {run.status}.\n{run.summary.text}")
