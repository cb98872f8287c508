"""One run's worth of trouble."""

import json
import re
from dataclasses import dataclass

from relevo.schemas.fault import Fault
from relevo.schemas.settings import Event

EVENT_KINDS = ("change", "refute", "revert", "pause")


@dataclass(frozen=True)
class Trial:
    """All that sets a run apart from the clean one. The same trial gives the same run."""

    seed: int = 0
    faults: tuple[Fault, ...] = ()
    events: tuple[Event, ...] = ()
    shuffle: bool = False

    @property
    def size(self) -> int:
        return len(self.faults) + len(self.events) + self.shuffle


def kind_of(event: Event) -> str:
    return next(kind for kind in EVENT_KINDS if getattr(event, kind) is not None)


def spell(event: Event) -> str:
    """An event as `--event` takes it."""
    return ", ".join(f"{key}: {_scalar(value)}" for key, value in event.model_dump(exclude_defaults=True).items())


def _scalar(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value).removesuffix(".0")
    is_plain = re.fullmatch(r"[A-Za-z][\w./-]*(:[\w./-]+)*", value, re.ASCII) and value.lower() != "null"
    return value if is_plain else json.dumps(value, ensure_ascii=not value.isprintable())
