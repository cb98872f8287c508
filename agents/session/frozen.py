"""Making the small frozen models of which a run's results have many: claims and observations."""

from functools import cache, lru_cache
from typing import Any

from pydantic import BaseModel


@lru_cache(maxsize=8192)
def frozen(model: type[BaseModel], *values: object) -> Any:
    """A model with a value for each of its fields, in their order. The runs of a batch share the recent ones."""
    made = model(**dict(zip(model.__pydantic_fields__, values, strict=True)))
    # The set of the fields that were given is half of a model's memory, and is the same for each.
    object.__setattr__(made, "__pydantic_fields_set__", _all_fields(model))
    return made


@cache
def _all_fields(model: type[BaseModel]) -> set[str]:
    return set(model.__pydantic_fields__)
