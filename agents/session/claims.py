"""Claims as outcomes and summaries show them."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

from relevo.agents.session.frozen import frozen
from relevo.agents.state import ClaimRecord
from relevo.schemas.outcome import Claim

MAX_LINES = 30
"""Of a summary's text."""

_owner_and_key = attrgetter("task", "key")


def public(claim: ClaimRecord) -> Claim:
    claim.shown = claim.shown or frozen(Claim, claim.key, claim.kind, claim.text, claim.task)
    return claim.shown


def public_by_kind(claims: list[ClaimRecord]) -> tuple[list[Claim], list[Claim]]:
    """The confirmed claims, and the hypotheses."""
    confirmed, hypotheses = [], []
    for claim in claims:
        if claim.kind == "hypothesis":
            hypotheses.append(claim.shown or public(claim))
        else:
            confirmed.append(claim.shown or public(claim))
    return confirmed, hypotheses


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
