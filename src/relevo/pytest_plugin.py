"""The `explore` fixture. pytest loads this file in every project that has Relevo, so it imports the rest on use."""

from __future__ import annotations

import random
import shlex
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from relevo.schemas.exploration import Exploration
    from relevo.sim.scenario import Target


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("relevo")
    group.addoption("--relevo-seed", type=seed, metavar="N", help="the seed of every exploration, or `random`")
    group.addoption("--relevo-runs", type=int, metavar="N", help="the number of seeded runs in every exploration")


def seed(text: str) -> int:
    return random.SystemRandom().getrandbits(31) if text == "random" else int(text)


@pytest.fixture
def explore(request: pytest.FixtureRequest) -> Callable[..., Exploration]:
    """As `relevo.explore`, but a failure fails the test."""
    asked = {name: request.config.getoption(f"relevo_{name}") for name in ("seed", "runs")}
    overrides = {name: value for name, value in asked.items() if value is not None}

    def explore_or_fail(target: Target, **options: Any) -> Exploration:
        __tracebackhide__ = True
        from relevo.schemas.exploration import RERUN_ADVICE
        from relevo.sim.explore import explore

        result = explore(target, **{**options, **({} if "replay" in options else overrides)})
        if not result.ok:
            flags = [f"--relevo-{name}={value}" for name, value in {**overrides, "seed": result.seed}.items()]
            again = shlex.join(["pytest", str(request.config.cwd_relative_nodeid(request.node.nodeid)), *flags])
            pytest.fail(f"{result}\n\nRepeat this exploration with: {again}", pytrace=False)
        for warning in result.warnings:  # Or a test would pass in silence, though little was judged.
            warnings.warn(warning, stacklevel=2)
        if result.reruns:
            warnings.warn("\n".join([*map(str, result.reruns), RERUN_ADVICE]), stacklevel=2)
        return result

    return explore_or_fail
