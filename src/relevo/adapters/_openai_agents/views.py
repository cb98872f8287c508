"""Overriding an object's methods without changing the object."""

from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    Base = Any  # A mixin's base is the class of the object that it views.
else:
    Base = object


def view(original: T, mixin: type) -> T:
    """An object with the very attributes of `original`, whose class puts `mixin` first.

    Unlike a proxy it passes `isinstance`, and its own calls to `self` reach the mixin. Unlike a copy it shares state,
    such as a connection.
    """
    if isinstance(original, mixin):
        return original
    kind: type = type(original)
    viewed: T = object.__new__(_subclass(kind, mixin))
    object.__setattr__(viewed, "__dict__", original.__dict__)
    return viewed


@cache
def _subclass(kind: type, mixin: type) -> Any:
    return type(kind.__name__, (mixin, kind), {})
