"""The report of a comparison of policies."""

import os

from relevo.schemas.comparison import METRICS, Comparison
from relevo.sim.report.curves import draw_curves
from relevo.sim.report.page import write_page
from relevo.sim.report.scale import BY_IMPORTANCE, Scale, ends, figure

_MAX_SWEEPS = 50


def write_comparison_report(path: str | os.PathLike[str], comparison: Comparison) -> None:
    write_page(
        path,
        "comparison.html",
        comparison=comparison,
        policies=list(comparison.policies),
        metrics=METRICS,
        charted=[name for name in BY_IMPORTANCE if not _is_alike(comparison, name)],
        sweeps=[draw_curves(sweep) for sweep in comparison.sweeps[:_MAX_SWEEPS]],
        Scale=Scale,
        ends=ends,
        figure=figure,
    )


def _is_alike(comparison: Comparison, metric: str) -> bool:
    """Whether a chart would only show one mark several times. Correctness and cost are charted in any case."""
    means = {figures[metric].mean for figures in comparison.policies.values()}
    return metric not in ("correct", "cost") and len(comparison.policies) > 1 and len(means) == 1
