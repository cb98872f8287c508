"""How well a scenario fitted to the first half of a session predicts the bill of its second half.

    python scripts/bench/fit.py TRANSCRIPT...

Each estimate of the second half's bill, under always-resume, is set against the bill as added up here:

    naive      the first half's bill, for each request
    scenario   the cost of the scenario that was fitted to the first half, for each request
    fitted     the second half's own steps and pauses, with the cache that was fitted to the first half
    unfitted   the same steps, with the default cache

The first two forecast the work. The last two are told the work, and so test only the fitted parameters.
Subagents are left out, and so is a session of fewer than 20 requests.
"""

import json
import math
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

import relevo
from relevo.fit import fit_scenario

PRICES = {"input_tokens": 1, "cache_creation_input_tokens": 1.25, "cache_read_input_tokens": 0.1, "output_tokens": 5}
HOURLY_SURCHARGE = 0.75
MIN_REQUESTS = 20
SEEDS = 20


def main_rows(transcript: Path) -> list[dict[str, Any]]:
    lines = transcript.read_text(encoding="utf-8").split("\n")
    return [row for row in (json.loads(line) for line in lines if line.startswith("{")) if not row.get("isSidechain")]


def bills(rows: list[dict[str, Any]]) -> dict[str, float]:
    """By each request's id, in order."""
    found = {}
    for message in (row["message"] for row in rows if row.get("type") == "assistant"):
        usage = message.get("usage") or {}
        hourly = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        if bill := sum(price * (usage.get(name) or 0) for name, price in PRICES.items()):
            found[message["id"]] = bill + HOURLY_SURCHARGE * hourly
    return found


def fit(rows: list[dict[str, Any]]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "session.jsonl")
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return dict(yaml.safe_load(fit_scenario([str(path)])))


def cost(scenario: dict[str, Any], cache: dict[str, float] | None = None) -> float:
    """The mean cost, with `cache` in place of each session's own."""
    sessions = scenario["model"]["sessions"]
    if cache is not None:
        sessions = {name: session | {"cache": cache} for name, session in sessions.items()}
    scenario = scenario | {"model": scenario["model"] | {"sessions": sessions}}
    result = relevo.compare(scenario, policies="always-resume", runs=SEEDS)
    return result.policies["always-resume"]["cost"].mean


def errors(rows: list[dict[str, Any]]) -> dict[str, float]:
    ids, amounts = list(bills(rows)), list(bills(rows).values())
    half = len(ids) // 2
    cut = next(place for place, row in enumerate(rows) if (row.get("message") or {}).get("id") == ids[half])
    seen, whole = fit(rows[:cut]), fit(rows)
    cache = list(seen["model"]["sessions"].values())[-1]["cache"]
    estimates = {
        "naive": sum(amounts[:half]) / half * (len(ids) - half),
        "scenario": cost(seen) / half * (len(ids) - half),
        "fitted": cost(whole, cache) - cost(seen, cache),
        "unfitted": cost(whole, {}) - cost(seen, {}),
    }
    return {name: estimate / sum(amounts[half:]) - 1 for name, estimate in estimates.items()}


def main(transcripts: list[Path]) -> None:
    results = []
    for transcript in transcripts:
        rows = main_rows(transcript)
        if len(bills(rows)) >= MIN_REQUESTS:
            results.append(errors(rows))
            print(*(f"{name} {error:+6.1%} " for name, error in results[-1].items()), transcript.name, flush=True)
    if not results:
        sys.exit(f"No session has {MIN_REQUESTS} requests with usage; give the paths of long Claude Code transcripts.")
    for name in results[0]:
        sizes = sorted(abs(each[name]) for each in results)
        median, p90 = statistics.median(sizes), sizes[math.ceil(0.9 * len(sizes)) - 1]
        print(f"{name:9} {len(sizes)} sessions: median {median:.1%}, p90 {p90:.1%}")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
