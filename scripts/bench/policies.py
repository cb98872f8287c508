"""Every figure in docs/compare.md, as Markdown. It takes about three minutes of CPU time.

    python scripts/bench/policies.py [--runs N] [--jobs N]

The seeds start at 0. Tuning used those from 100,000.
"""

import argparse
import statistics
from collections.abc import Iterable
from functools import partial
from typing import Any

from workloads import HELD_OUT, TUNING, drawn

import relevo
from relevo.schemas.comparison import Comparison

BUNDLED = ("quiet-repo", "fast-changing-repo", "flaky-tools")
BASELINES = ("always-resume", "always-fresh")
POLICIES = ("cost-aware", "default", "rewind", *BASELINES, "age-only")
UNSEEN_DRAWS = range(1000, 1100)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def cost(result: Comparison, policy: str) -> float:
    return result.policies[policy]["cost"].mean


def cell(result: Comparison, policy: str) -> str:
    return f"{result.policies[policy]['correct'].mean:.1%}, {cost(result, policy) / 1000:.0f}"


def excess(result: Comparison, policy: str) -> float:
    """How much dearer a policy is than the cheaper baseline, however often that one is wrong."""
    return cost(result, policy) / min(cost(result, baseline) for baseline in BASELINES) - 1


def bundled(compare: Any) -> None:
    results = [compare(name, policies=POLICIES) for name in BUNDLED]
    heading("Policy", *BUNDLED)
    for policy in POLICIES:
        row(f"`{policy}`", *(cell(result, policy) for result in results))
    row("`cost-aware` against the cheaper baseline", *(f"{excess(result, 'cost-aware'):+.1%}" for result in results))
    figures = [metrics for result in results for metrics in result.policies.values()]
    points = max(
        max(each["correct"].high - each["correct"].mean, each["correct"].mean - each["correct"].low) for each in figures
    )
    share = max(each["cost"].high / each["cost"].mean - 1 for each in figures)
    print(f"\nThe intervals are within {100 * points:.1f} points and {share:.0%} of cost.")

    heading("`always-resume` on `fast-changing-repo`, with `trust_stale`", "Result")
    for trust in (0, 0.14, 0.97):
        result = compare("fast-changing-repo", policies=["always-resume"], settings={"model.trust_stale": trust})
        row(trust, cell(result, "always-resume"))

    heading("`always-fresh` on `flaky-tools`", "Result")
    result = compare("flaky-tools", policies=["always-fresh"], settings={"model.salvage": False})
    row("`model.salvage=false`", cell(result, "always-fresh"))

    heading("`quiet-repo`", "`cost-aware` against the cheaper baseline")
    result = compare("quiet-repo", policies=["cost-aware", *BASELINES], settings={"model.reread": 0})
    row("`model.reread=0`", f"{excess(result, 'cost-aware'):+.1%}")


def shapes(compare: Any, title: str, workloads: Iterable[tuple[str, Any]]) -> None:
    heading(title, *BASELINES, "`cost-aware`", "`default`")
    for name, workload in workloads:
        result = compare(workload, policies=["cost-aware", "default", *BASELINES])
        costs = (f"{cost(result, baseline) / 1000:.0f}" for baseline in BASELINES)
        row(name, *costs, *(f"{excess(result, policy):+.1%}" for policy in ("cost-aware", "default")))


def random_shapes(compare: Any) -> None:
    results = [compare(drawn(number), policies=["cost-aware", "default", *BASELINES]) for number in UNSEEN_DRAWS]
    heading(f"{len(results)} random shapes", "Within 5%", "Median", "Worst")
    for policy in ("cost-aware", "default", *BASELINES):
        gaps = [excess(result, policy) for result in results]
        row(f"`{policy}`", sum(gap <= 0.05 for gap in gaps), f"{statistics.median(gaps):+.1%}", f"{max(gaps):+.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="for the bundled workloads; the others get fewer")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    def comparing(fewer: int) -> Any:
        return partial(relevo.compare, runs=max(2, options.runs // fewer), jobs=options.jobs)

    shapes(comparing(5), "Held out", HELD_OUT.items())
    random_shapes(comparing(25))
    shapes(comparing(5), "Tuned on", TUNING.items())
    bundled(comparing(1))


if __name__ == "__main__":
    main()
