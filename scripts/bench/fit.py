"""How far a fitted scenario's cost, under always-resume, is from its session's bill.

    python scripts/bench/fit.py TRANSCRIPT...

The bill is added up here, with none of Relevo's code. Each transcript is copied alone, so both sides count the same
requests. One with no usage is skipped.
"""

import json
import math
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import relevo
from relevo.fit import fit_scenario

PRICES = {"input_tokens": 1, "cache_creation_input_tokens": 1.25, "cache_read_input_tokens": 0.1, "output_tokens": 5}
HOURLY_SURCHARGE = 0.75


def bill(transcript: Path) -> float:
    usages = {}
    for line in transcript.read_bytes().split(b"\n"):
        try:
            message = json.loads(line)["message"]
            usages[message["id"]] = dict(message["usage"])
        except (ValueError, KeyError, TypeError):
            continue
    total = 0.0
    for usage in usages.values():
        total += sum(price * (usage.get(name) or 0) for name, price in PRICES.items())
        total += HOURLY_SURCHARGE * ((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0)
    return total


def fitted_cost(transcript: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        scenario = Path(folder, "fitted.yaml")
        scenario.write_text(fit_scenario([str(shutil.copy(transcript, folder))]), encoding="utf-8")
        return relevo.simulate(scenario, policy="always-resume").metrics.cost


def main(transcripts: list[Path]) -> None:
    errors = []
    for transcript in transcripts:
        billed = bill(transcript)
        if billed:
            error = fitted_cost(transcript) / billed - 1
            errors.append(abs(error))
            print(f"{billed:14,.0f} {error:+8.2%}  {transcript.name}")
    if not errors:
        sys.exit("No usage was found; give the paths of Claude Code transcripts.")
    errors.sort()
    median, p90 = statistics.median(errors), errors[math.ceil(0.9 * len(errors)) - 1]
    print(f"{len(errors)} sessions: median {median:.2%}, p90 {p90:.2%}, worst {errors[-1]:.2%}")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
