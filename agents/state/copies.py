"""Keeping an agent's data as it was when the agent handed it over."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel


def detached(value: Any) -> Any:
    """A deep copy of data. Any other object, such as a connection, is shared, and so is data that cannot be copied."""
    if isinstance(value, list | tuple | dict | set | BaseModel) or is_dataclass(value):
        with suppress(Exception):
            return deepcopy(value)
    return value
