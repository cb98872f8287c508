"""Fits a scenario to work that really happened.

`store` and `transcripts` each read their source as `work`: steps, in stretches of one agent's time. The rest is the
same for both. `rounds` puts the stretches in order, `context` fits the cache, and `scenario_text` writes the YAML.
"""

from collections.abc import Sequence
from pathlib import Path

from relevo.fit.scenario_text import write_scenario
from relevo.fit.store import read_store
from relevo.fit.transcripts import read_transcripts
from relevo.schemas.errors import InputError
from relevo.schemas.file_kinds import kind_of, refuse_other_kinds

__all__ = ["fit_scenario"]


def fit_scenario(paths: Sequence[str]) -> str:
    """A commented scenario, from one store or from any number of transcripts."""
    stores = [path for path in paths if kind_of(path) == "store"]
    if stores and len(paths) > 1:
        raise InputError(f"{stores[0]}: a store is fitted alone; give one store, or only transcripts")
    if stores:
        return write_scenario(read_store(stores[0]))
    for path in paths:
        refuse_other_kinds(path, "store")
    return write_scenario(read_transcripts([Path(path) for path in paths]))
