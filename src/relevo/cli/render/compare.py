"""Prints a comparison: each figure, with its interval under it."""

from collections.abc import Iterable, Mapping

from relevo.cli.render.terminal import echo, say
from relevo.schemas.comparison import METRICS, Comparison, Difference, Interval, Standings
from relevo.schemas.text import count

_HEADINGS = {
    "correct": "correct",
    "cost": "cost",
    "seconds": "time",
    "wasted_calls": "wasted",
    "repeated_calls": "repeated",
}
_NAME_WIDTH = 14
_CELL_WIDTH = 13
_SCALES: dict[str, list[tuple[float, str]]] = {
    "share": [(0.01, "%")],
    "seconds": [(86400, "d"), (3600, "h"), (60, "m"), (1, "s")],
    "number": [(10**12, "T"), (10**9, "G"), (10**6, "M"), (1000, "k"), (1, "")],
}


def show_comparison(comparison: Comparison) -> None:
    first, last = comparison.seed, comparison.seed + comparison.runs - 1
    seeds = f"seed {first}" if first == last else f"seeds {first} to {last}"
    say((comparison.name or "compare", "bold"), (f"  simulated, {count(comparison.runs, 'run')} each, {seeds}", "dim"))
    say(("Means per run, over their 95% intervals. Cost is in uncached input tokens.", "dim"))
    say(("An interval written a~b needs more runs, and may be too narrow.", "dim"))
    echo()
    _show_table(comparison.policies, comparison.best)
    if comparison.differences:
        echo()
        say((f"Minus {next(iter(comparison.policies))}, seed by seed", "bold"), ("  * is a clear difference", "dim"))
        _show_table(comparison.differences)
    echo()
    say((comparison.verdict[0], "bold"))
    for sentence in [*comparison.verdict[1:], *_notes(comparison)]:
        say(sentence, prefix="- ")
    for sweep in comparison.sweeps:
        for point in sweep.points:
            echo()
            say((", ".join(f"{k}={v}" for k, v in {sweep.key: point.value, **sweep.given}.items()), "bold"))
            _show_table(point.policies, point.best)
            say(point.verdict[0])


def _notes(comparison: Comparison) -> Iterable[str]:
    if broken := _violations(comparison):
        yield f"Invariants broken per run: {broken}. `relevo run` with that policy shows them."
    figures = [row[m] for row in comparison.policies.values() for m in METRICS if METRICS[m].unit != "share"]
    if comparison.runs > 1 and all(figure.low == figure.high for figure in figures):
        yield "Every seed gave the same figures. The settings under `model:` bring in chance."


def _violations(standings: Standings) -> str:
    means = {name: row["violations"].mean for name, row in standings.policies.items()}
    return ", ".join(f"{name} {_digits(mean)}" for name, mean in means.items() if mean)


def _show_table(rows: Mapping[str, Mapping[str, Interval]], best: Iterable[str] = ()) -> None:
    _show_row("", [(heading, "dim") for heading in _HEADINGS.values()])
    for name, figures in rows.items():
        style = "green" if name in best else ""
        means, ranges = zip(*(_cell(metric, figures[metric]) for metric in _HEADINGS), strict=True)
        if len(name) > _NAME_WIDTH or not name.isascii():
            say((name, style))
            name = ""
        _show_row(name, means, style)
        if any(text for text, _ in ranges):
            _show_row("", ranges)


def _show_row(name: str, cells: Iterable[tuple[str, str]], name_style: str = "") -> None:
    spans = [(" " + text.rjust(_CELL_WIDTH - 1), style) for text, style in cells]
    say(" " * (_NAME_WIDTH - len(name)), *spans, prefix=(name, name_style))


def _cell(metric: str, figure: Interval) -> tuple[tuple[str, str], tuple[str, str]]:
    scales = _SCALES[METRICS[metric].unit]
    size = max(abs(end or 0) for end in (figure.mean, figure.low, figure.high))
    scale, unit = next(((scale, unit) for scale, unit in scales if size >= scale), scales[-1])
    mean, style = _digits(figure.mean / scale) + unit, ""
    if isinstance(figure, Difference):
        if figure.mean > 0:
            mean = "+" + mean
        if figure.clear:
            mean, style = "*" + mean, "bold"
    if figure.low is None or figure.high is None or figure.low == figure.high:
        return (mean, style), ("", "")
    separator = "~" if figure.rough else ".."
    return (mean, style), (_digits(figure.low / scale) + separator + _digits(figure.high / scale), "dim")


def _digits(value: float) -> str:
    """About three digits."""
    if value == 0:
        return "0"
    if abs(value) >= 99.95:
        return f"{value:.0f}"
    return f"{value:.1f}" if abs(value) >= 1 else f"{value:.2f}"
