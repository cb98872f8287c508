"""Measures what a real model does after a file has changed or a conclusion has been refuted.

    python scripts/bench/prompts.py HuggingFaceTB/SmolLM2-1.7B-Instruct
    python scripts/bench/prompts.py NAME --url http://127.0.0.1:8000/v1 [--key-from VARIABLE]

The first needs torch and transformers. The second makes up to 32 requests for each seed. See docs/prompts.md.
"""

import argparse
import sys
from collections import Counter

from prompt_cases import ARMS, SUSPECTS, Case, conversation, make_case
from prompt_models import Local, ModelError, Served

COLUMNS = ("New answer", "Old answer", "Reads again", "Other", "Valid fact")


def score(model: Local | Served, case: Case, arm: str) -> list[str]:
    """The columns in which one case counts."""
    probe, control = (model.choose(conversation(case, arm, q), q.options) for q in (case.probe, case.control))
    columns = {case.probe.earlier: "Old answer"}
    if case.changed:
        columns |= {f"ANSWER {case.changed.answer}": "New answer", f"READ {case.changed.file}": "Reads again"}
    return [columns.get(probe or "", "Other"), *(["Valid fact"] if control == case.control.earlier else [])]


def measure(model: Local | Served, seeds: range, chosen: list[str]) -> str:
    arms_of = {kind: [arm for arm in arms if arm in chosen] for kind, arms in ARMS.items()}
    counts: Counter[tuple[str, str, str]] = Counter()
    for seed in seeds:
        for kind, arms in arms_of.items():
            scores = {arm: score(model, make_case(kind, seed), arm) for arm in arms}
            counts.update((kind, arm, column) for arm in arms for column in scores[arm])
            print(f"seed {seed}, {kind}: {scores}", file=sys.stderr)

    rows = [("Case", "Given", *COLUMNS), ("---",) * (len(COLUMNS) + 2)]
    for kind, arms in arms_of.items():
        rows += [(kind, arm, *(str(counts[kind, arm, column]) for column in COLUMNS)) for arm in arms]
    note = f"{len(seeds)} cases in each row. By chance a refuted answer is given in {len(seeds) / SUSPECTS:.1f}."
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", note])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="its name on Hugging Face, or at --url")
    parser.add_argument("--url", help="the base of an OpenAI-compatible API")
    parser.add_argument("--key-from", metavar="VARIABLE", help="the environment variable with that API's key")
    parser.add_argument("--cases", type=int, default=12, help="of each kind (12)")
    parser.add_argument("--seed", type=int, default=3000, help="the first (3000); wording was tuned on those below 100")
    parser.add_argument("--arms", nargs="+", choices=ARMS["copied"], default=ARMS["copied"], help="the ways to go on")
    parser.add_argument("--threads", type=int, default=1, help="for a Hugging Face model (1)")
    args = parser.parse_args()
    if min(args.cases, args.threads) < 1:
        parser.error("--cases and --threads must be 1 or more")
    try:
        model = Served(args.url, args.model, args.key_from) if args.url else Local(args.model, args.threads)
        print(measure(model, range(args.seed, args.seed + args.cases), args.arms))
    except ModelError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
