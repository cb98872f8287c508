"""Ranks the policies from their figures on each seed, and says the result in plain words.

Correctness comes first, since a policy that gives up early is cheap. A policy drops out if another is clearly more
correct. The best are the cheapest of the rest, and any that are not clearly more costly. The verdict claims a
difference only where its interval excludes zero.
"""

from collections.abc import Iterator, Mapping, Sequence

from relevo.schemas.comparison import METRICS, Difference, Interval, Standings
from relevo.schemas.duration import format_duration
from relevo.schemas.text import count, listed
from relevo.sim.compare import stats
from relevo.sim.compare.stats import MIN_DIFFERING_SEEDS

Figures = Mapping[str, Sequence[float]]
"""For each metric, its value on each seed."""
_VERDICT_METRICS = ("correct", "cost", "seconds", "wasted_calls", "repeated_calls")


def rank(figures: Mapping[str, Figures]) -> Standings:
    """Takes the figures of each policy by name. Differences are from the first policy."""
    first, *others = figures
    result = Standings(
        policies={name: {metric: _interval(metric, own) for metric in METRICS} for name, own in figures.items()},
        differences={name: {m: _difference(m, figures[name], figures[first]) for m in METRICS} for name in others},
        best=_best(figures),
        verdict=[],
    )
    result.verdict = _verdict(result, len(figures[first]["cost"]))
    return result


def is_one_run_repeated(figures: Mapping[str, Figures]) -> bool:
    """Whether there are several seeds, and each policy has the same figures on all of them."""
    series = [values for own in figures.values() for values in own.values()]
    return all(len(values) > 1 and min(values) == max(values) for values in series)


def _interval(metric: str, figures: Figures) -> Interval:
    if METRICS[metric].unit == "share":
        return stats.of_share(figures[metric])
    return stats.of_mean(figures[metric])


def _difference(metric: str, ours: Figures, theirs: Figures) -> Difference:
    if METRICS[metric].unit == "share":
        return stats.between_shares(ours[metric], theirs[metric])
    return stats.between_means(ours[metric], theirs[metric])


def _best(figures: Mapping[str, Figures]) -> list[str]:
    def is_clearly_below(metric: str, ours: str, theirs: str) -> bool:
        difference = _difference(metric, figures[ours], figures[theirs])
        return difference.clear and difference.mean < 0

    candidates = [name for name in figures if not any(is_clearly_below("correct", name, other) for other in figures)]
    candidates.sort(key=lambda name: sum(figures[name]["cost"]))
    return [name for name in candidates if not is_clearly_below("cost", candidates[0], name)]


def _verdict(standings: Standings, runs: int) -> list[str]:
    first = next(iter(standings.policies))
    return [_conclusion(standings, runs)] + [
        f"Against {first}, {name} {_contrast(differences, standings.policies[first])}."
        for name, differences in standings.differences.items()
    ]


def _format(metric: str, value: float) -> str:
    """A figure that is not negative, with no more digits than it deserves."""
    match METRICS[metric].unit:
        case "share":
            return f"{value:.1%}"
        case "seconds":
            return format_duration(value)
    if value >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.2f}" if value >= 0.01 else f"{value:.4f}"


def _conclusion(standings: Standings, runs: int) -> str:
    policies, best = standings.policies, standings.best
    if len(policies) == 1:
        correct, cost = (_format(metric, policies[best[0]][metric].mean) for metric in ("correct", "cost"))
        return f"{best[0]} was correct in {correct} of runs, at a mean cost of {cost}."
    if runs < MIN_DIFFERING_SEEDS:
        return f"There is no clear difference, as {count(runs, 'run')} cannot show one; ask for more."
    if not any(figures["correct"].mean for figures in policies.values()):
        return "No policy was correct in any run, so a lower cost is no reason to choose one."
    if len(best) == len(policies):
        sentence = "There is no clear difference between the policies in correctness or cost."
    elif len(best) == 1:
        sentence = f"{best[0]} does best: no policy is clearly more correct, and none as correct is as cheap."
    else:
        sentence = f"{listed(best)} do best, with no clear difference between them in correctness or cost."
    return " ".join([sentence, *_caveats(policies, best)])


def _caveats(policies: Mapping[str, Mapping[str, Interval]], best: Sequence[str]) -> Iterator[str]:
    if unsafe := [name for name in best if policies[name]["violations"].mean]:
        yield f"But {listed(unsafe)} broke invariants."
    cheapest = min(policies, key=lambda name: policies[name]["cost"].mean)
    if cheapest not in best:
        costs = " against ".join(_format("cost", policies[name]["cost"].mean) for name in (cheapest, best[0]))
        shares = " against ".join(_format("correct", policies[name]["correct"].mean) for name in (cheapest, best[0]))
        yield f"The cheapest was {cheapest}, at {costs}, but it was correct in {shares}."


def _contrast(differences: Mapping[str, Difference], baseline: Mapping[str, Interval]) -> str:
    metrics = [metric for metric in _VERDICT_METRICS if differences[metric].clear]
    clear = [_describe_gap(metric, differences[metric].mean, baseline[metric].mean) for metric in metrics]
    if not clear:
        return "shows no clear difference"
    unclear = [_noun(metric) for metric in ("correct", "cost") if not differences[metric].clear]
    if unclear:
        return f"{listed(clear)}, with no clear difference in {' or '.join(unclear)}"
    return listed(clear)


def _describe_gap(metric: str, gap: float, baseline: float) -> str:
    size, more = abs(gap), "more" if gap > 0 else "less"
    if metric == "correct":
        return f"is correct {size * 100:.1f} points {more} often"
    if metric == "cost":
        shows_as_percent = baseline > 0 and size >= baseline / 1000
        amount = f"{size / baseline:.1%}" if shows_as_percent else _format(metric, size)
        return f"costs {amount} {more}"
    if metric == "seconds":
        return f"takes {_format(metric, size)} {'longer' if gap > 0 else 'less time'}"
    return f"makes {_format(metric, size)} {'more' if gap > 0 else 'fewer'} {_noun(metric)} a run"


def _noun(metric: str) -> str:
    return "correctness" if metric == "correct" else METRICS[metric].label
