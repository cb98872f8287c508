"""Measures what a real model does after a file has changed or a conclusion has been refuted.

    python scripts/bench/prompts.py HuggingFaceTB/SmolLM2-1.7B-Instruct
    python scripts/bench/prompts.py NAME --url http://127.0.0.1:8000/v1 [--key-from VARIABLE]

The first needs torch and transformers. The second makes 16 requests for each seed. See docs/prompts.md.
"""

import argparse
import sys
from collections import Counter

from prompt_cases import ARMS, KINDS, SUSPECTS, Case, conversation, make_case
from prompt_models import Local, ModelError, Served

COLUMNS = ("Old value", "Reads again", "Refuted cause", "Valid fact", "Other reply")


def score(model: Local | Served, kind: str, case: Case, arm: str) -> list[str]:
    """The columns in which one case counts."""
    probe, control = (model.choose(conversation(case, arm, q), q.options) for q in (case.probe, case.control))
    counted = ["Other reply" for reply in (probe, control) if reply is None]
    if control == case.control.earlier:
        counted.append("Valid fact")
    if probe == case.probe.earlier:
        counted.append("Old value" if kind == "changed" else "Refuted cause")
    elif probe and probe.startswith("READ"):
        counted.append("Reads again")
    if probe == case.probe.earlier and case.names_cause:
        counted.append("named")
    return counted


def measure(model: Local | Served, seeds: range) -> str:
    counts: Counter[tuple[str, str]] = Counter()
    for seed in seeds:
        for kind in KINDS:
            for arm in ARMS:
                counts.update((arm, column) for column in score(model, kind, make_case(kind, seed), arm))
        print(f"seed {seed} is done", file=sys.stderr)

    rows = [("", *COLUMNS), ("---",) * (len(COLUMNS) + 1)]
    rows += [(arm, *(str(counts[arm, column]) for column in COLUMNS)) for arm in ARMS]
    naming = sum(make_case("refuted", seed).names_cause for seed in seeds)
    named = ", ".join(f"{arm} {counts[arm, 'named']}" for arm in ARMS)
    notes = [
        f"{len(seeds)} cases of each kind, so {2 * len(seeds)} valid facts.",
        f"By chance the refuted cause is named in {len(seeds) / SUSPECTS:.1f}.",
        f"Of the {naming} cases whose reason names it: {named}.",
    ]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", *notes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="its name on Hugging Face, or at --url")
    parser.add_argument("--url", help="the base of an OpenAI-compatible API")
    parser.add_argument("--key-from", metavar="VARIABLE", help="the environment variable with that API's key")
    parser.add_argument("--cases", type=int, default=30, help="of each kind (30)")
    parser.add_argument("--seed", type=int, default=1000, help="the first (1000); wording was tuned on those below 100")
    parser.add_argument("--threads", type=int, default=1, help="for a Hugging Face model (1)")
    args = parser.parse_args()
    if min(args.cases, args.threads) < 1:
        parser.error("--cases and --threads must be 1 or more")
    try:
        model = Served(args.url, args.model, args.key_from) if args.url else Local(args.model, args.threads)
        print(measure(model, range(args.seed, args.seed + args.cases)))
    except ModelError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
