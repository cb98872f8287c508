"""A comparison in plain words. It claims a difference only where the interval leaves out zero."""

from collections.abc import Iterator, Mapping, Sequence

from relevo.schemas.comparison import METRICS, Difference, Interval, Standings
from relevo.schemas.duration import format_duration
from relevo.schemas.text import count, listed
from relevo.sim.compare.intervals import MIN_DIFFERING_SEEDS

_TOLD = ("correct", "cost", "seconds", "wasted_calls", "repeated_calls")


def verdict(standings: Standings, runs: int) -> list[str]:
    first = next(iter(standings.policies))
    return [_conclusion(standings, runs)] + [
        f"Against {first}, {name} {_contrast(differences, standings.policies[first])}."
        for name, differences in standings.differences.items()
    ]


def _show(metric: str, value: float) -> str:
    """A figure that is not negative, with no more digits than it deserves."""
    match METRICS[metric].unit:
        case "share":
            return f"{value:.1%}"
        case "seconds":
            return format_duration(value)
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.{2 if value >= 0.01 else 4}f}"


def _conclusion(standings: Standings, runs: int) -> str:
    policies, best = standings.policies, standings.best
    if len(policies) == 1:
        correct, cost = (_show(metric, policies[best[0]][metric].mean) for metric in ("correct", "cost"))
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
        costs, shares = (
            " against ".join(_show(metric, policies[name][metric].mean) for name in (cheapest, best[0]))
            for metric in ("cost", "correct")
        )
        yield f"The cheapest was {cheapest}, at {costs}, but it was correct in {shares}."


def _contrast(differences: Mapping[str, Difference], baseline: Mapping[str, Interval]) -> str:
    clear = [
        _gap(metric, differences[metric].mean, baseline[metric].mean) for metric in _TOLD if differences[metric].clear
    ]
    if not clear:
        return "shows no clear difference"
    unclear = [_noun(metric) for metric in ("correct", "cost") if not differences[metric].clear]
    return listed(clear) + (f", with no clear difference in {' or '.join(unclear)}" if unclear else "")


def _gap(metric: str, gap: float, baseline: float) -> str:
    size, more = abs(gap), "more" if gap > 0 else "less"
    if metric == "correct":
        return f"is correct {size * 100:.1f} points {more} often"
    if metric == "cost":
        return f"costs {f'{size / baseline:.1%}' if size >= baseline / 1000 > 0 else _show(metric, size)} {more}"
    if metric == "seconds":
        return f"takes {_show(metric, size)} {'longer' if gap > 0 else 'less time'}"
    return f"makes {_show(metric, size)} {'more' if gap > 0 else 'fewer'} {_noun(metric)} a run"


def _noun(metric: str) -> str:
    return "correctness" if metric == "correct" else METRICS[metric].label
