"""The result of running several policies on the same seeds."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict


class Metric(NamedTuple):
    """How one figure of a run is shown."""

    label: str
    unit: Literal["share", "seconds", "number"]
    """A share is the fraction of runs, from 0 to 1, and higher is better. Of the others, lower is better."""


METRICS = {
    "correct": Metric("correct", "share"),
    "complete": Metric("complete", "share"),
    "cost": Metric("cost", "number"),
    "seconds": Metric("time", "seconds"),
    "wasted_calls": Metric("wasted calls", "number"),
    "repeated_calls": Metric("repeated calls", "number"),
    "tool_calls": Metric("tool calls", "number"),
    "tokens": Metric("tokens", "number"),
    "violations": Metric("violations", "number"),
}


class _Documented(BaseModel):
    """A model whose attribute docstrings go into its JSON schema."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Interval(_Documented):
    """A mean over runs, with its 95% confidence interval. One run bounds only a share, so the others' ends are null."""

    mean: float
    low: float | None
    high: float | None
    rough: bool = False
    """Whether the runs are too few for how lopsided they are, so that the interval is likely to be too narrow."""


class Difference(Interval):
    """One policy's figure minus another's, taken seed by seed."""

    clear: bool
    """Whether the interval leaves out zero."""


class Standings(_Documented):
    """How the policies did under one set of settings."""

    policies: dict[str, dict[str, Interval]]
    """By policy, and then by metric."""
    differences: dict[str, dict[str, Difference]]
    """Each policy but the first, minus the first."""
    best: list[str]
    """The cheapest of the policies that are not clearly less correct than another, and any that it ties with."""
    verdict: list[str]
    """In plain words: the conclusion, and then a sentence on each policy beside the first."""


class Point(Standings):
    """The standings at one value of a swept setting."""

    value: str
    """As it was written."""
    x: float | None
    """As a number, in seconds for a duration. Null if it is neither."""


class Sweep(_Documented):
    """A curve along the first swept setting. There is one for each combination of the other swept settings."""

    key: str
    given: dict[str, str]
    """The values of the other swept settings."""
    points: list[Point]


class Comparison(Standings):
    """The standings under the scenario's own settings, and at each point of any sweep."""

    format: Literal[1] = 1
    name: str
    seed: int
    """The first seed. Each policy ran on `runs` seeds in a row, from this one."""
    runs: int
    interrupted: bool = False
    """Whether Ctrl-C ended it early. `runs` then counts the seeds that every policy had finished at every point."""
    sweeps: list[Sweep] = []
    warnings: list[str] = []
