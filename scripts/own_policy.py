"""A policy of your own. Also try: relevo run valid-pause --policy scripts/own_policy.py:cautious"""

import relevo


def cautious(signals):
    """As the engine decides, but nothing is resumed after half an hour away."""
    decision = relevo.decide(signals)
    if decision.action == "resume" and signals.age > 30 * 60:
        return relevo.Decision(action="fresh_summary", reasons=[relevo.Reason(code="long_break")])
    return decision


if __name__ == "__main__":
    for policy in ("default", cautious):
        run = relevo.simulate("valid-pause", policy=policy)
        print(f"{run.policy:<10}{run.rounds[1].decisions[0].action:<15}simulated cost {run.metrics.cost:,.0f}")
