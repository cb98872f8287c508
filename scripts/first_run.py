"""A first run: simulate a bundled scenario, and read its decisions and its summary."""

import relevo

run = relevo.simulate("changed-file")

for each in run.rounds:
    for decision in each.decisions:
        print(f"round {each.round}: {decision.task} -> {decision.action} ({decision.reasons[0].detail})")
print(run.summary.text)
print(f"{run.status} after {run.metrics.tool_calls} tool calls")
