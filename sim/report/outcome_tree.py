"""As much of each round's outcome tree as a page can hold, failures first."""

from collections.abc import Sequence
from typing import NamedTuple

from relevo.schemas.outcome import Outcome
from relevo.schemas.run import Round

_MAX_OUTCOMES = 2000
_MAX_IN_DECLARED_ORDER = 8


class Twig(NamedTuple):
    outcome: Outcome
    children: list["Twig"]


def prune(rounds: Sequence[Round]) -> list[tuple[Round, list[Twig]]]:
    """Goes breadth first, so that no crowd of subtasks pushes out a task above them. Rounds share the room evenly."""
    shown, room = [], _MAX_OUTCOMES
    for place, each in enumerate(rounds[:_MAX_OUTCOMES]):
        share = left = room // (min(len(rounds), _MAX_OUTCOMES) - place)
        top: list[Twig] = []
        queue = [(each.outcomes, top)]
        for outcomes, twigs in queue:
            if len(outcomes) > min(left, _MAX_IN_DECLARED_ORDER):
                outcomes = sorted(outcomes, key=lambda outcome: outcome.status == "complete")
            twigs += [Twig(outcome, []) for outcome in outcomes[:left]]
            left -= len(twigs)
            queue += [(twig.outcome.children, twig.children) for twig in twigs]
        room -= share - left
        shown.append((each, top))
    return shown
