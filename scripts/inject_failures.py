"""Break the same call in each way there is, and see what reaches the coordinator."""

import relevo

KINDS = ["hang", "timeout", "lost_reply", "crash", "rate_limit", "denied", "malformed", "overflow", "cancel", "silent"]
steps = [{"tool": f"check_{key}", "confirms": key} for key in ("disk", "network", "database")]
scenario = {"tasks": [{"id": "triage", "timeout": "30s", "steps": steps}]}

print(f"{'fault':<12}{'error':<12}{'kept':<16}{'next':<15}run")
for kind in KINDS:
    run = relevo.simulate(scenario, faults=[f"triage:{kind}@3"])
    first = run.rounds[0].outcomes[0]
    kept = ", ".join(claim.key for claim in first.confirmed)
    action = run.rounds[1].decisions[0].action if len(run.rounds) > 1 else "give up"
    print(f"{kind:<12}{first.error.kind:<12}{kept:<16}{action:<15}{run.status}")
