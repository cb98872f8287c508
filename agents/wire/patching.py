"""Changing other libraries, without importing one that the program does not."""

import functools
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], Callable[[], None]]:
    """A decorator that replaces `owner.name` with a function whose first argument is the original. Gives the undo."""

    def replace(wrapper: Callable[..., Any]) -> Callable[[], None]:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, replacement)
        return lambda: setattr(owner, name, original)

    return replace


def when_imported(name: str, patch: Callable[[Any], object]) -> None:
    """Calls `patch` with the module, now or as soon as it has been imported."""
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, patch))


class _Finder:
    """Has the usual finders find one module, and adds a step to its loader."""

    def __init__(self, name: str, patch: Callable[[Any], object]) -> None:
        self._name = name
        self._patch = patch
        self._is_searching = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            around(spec.loader, "exec_module")(self._load)
        return spec

    def _load(self, load: Callable[[ModuleType], None], module: ModuleType) -> None:
        load(module)
        if module.__name__ == self._name:  # One loader may serve many modules.
            self._patch(module)
