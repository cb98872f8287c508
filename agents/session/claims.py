"""Claims as outcomes and summaries show them."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import starmap
from operator import attrgetter

from relevo.agents.state import ClaimRecord
from relevo.schemas.outcome import Claim, ClaimKind

MAX_LINES = 30
"""Of a summary's text."""

_FIELDS = set(Claim.model_fields)
_content = attrgetter("key", "kind", "text", "task")
_owner_and_key = attrgetter("task", "key")


def public(claim: ClaimRecord) -> Claim:
    return _frozen_claim(*_content(claim))


def public_by_kind(claims: list[ClaimRecord]) -> tuple[list[Claim], list[Claim]]:
    """The confirmed claims, and the hypotheses."""
    hypotheses = [public(claim) for claim in claims if claim.kind == "hypothesis"]
    confirmed = [claim for claim in claims if claim.kind != "hypothesis"] if hypotheses else claims
    return list(starmap(_frozen_claim, map(_content, confirmed))), hypotheses


@lru_cache(maxsize=4096)
def _frozen_claim(key: str, kind: ClaimKind, text: str, task: str) -> Claim:
    """One claim is shown in many outcomes and summaries, and again in each run of a batch."""
    claim = Claim(key=key, kind=kind, text=text, task=task)
    # The set of fields that were given is half of a model's memory, and is the same for every claim.
    object.__setattr__(claim, "__pydantic_fields_set__", _FIELDS)
    return claim


def latest_of_each_task(claims: list[ClaimRecord]) -> dict[tuple[str, str], ClaimRecord]:
    """By task and key. Two tasks may mean different things by one key, so both of their claims are kept."""
    return dict(zip(map(_owner_and_key, claims), claims, strict=True))


class StandingClaims:
    """The claims that a summary lists. Adding some costs nothing for those that are here already."""

    def __init__(self) -> None:
        self.records: dict[tuple[str, str], ClaimRecord] = {}
        self.keys: Counter[str] = Counter()
        """How many tasks have a claim under each."""
        self.important: set[str] = set()
        """The keys whose lines are cut last."""
        self.confirmed: list[Claim] = []
        self.hypotheses: list[Claim] = []
        self.shortlists: tuple[list[Claim], list[Claim]] = [], []
        """Of each of those two lists, the claims that the text may still have room for."""

    def add(self, claims: list[ClaimRecord], important: Iterable[str]) -> bool:
        """Adds later claims. Returns False, and adds nothing, if that would alter the standing of an earlier one."""
        records, keys = latest_of_each_task(claims), set(important) - self.important
        if not (self.records.keys().isdisjoint(records) and self.keys.keys().isdisjoint(keys)):
            return False
        self.records |= records
        self.keys.update([key for _, key in records])
        self.important |= keys
        confirmed, hypotheses = public_by_kind(list(records.values()))
        self.confirmed += confirmed
        self.hypotheses += hypotheses
        self.shortlists = self._best(self.shortlists[0] + confirmed), self._best(self.shortlists[1] + hypotheses)
        return True

    def _best(self, claims: list[Claim]) -> list[Claim]:
        """The latest decisions, the latest under important keys, and the latest of all, in their order."""
        decisions, important = [], []
        for place, claim in enumerate(claims):
            if claim.kind == "decision":
                decisions.append(place)
            elif claim.key in self.important:
                important.append(place)
        places = {*decisions[-MAX_LINES:], *important[-MAX_LINES:], *range(len(claims))[-MAX_LINES:]}
        return [claims[place] for place in sorted(places)]
