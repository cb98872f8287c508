"""Filling the warm process's caches with what its runs work out: pydantic's schemas, type hints and patterns.

A run in the warm process would fill them too, but would leave clients, pools and event loops behind. So only calls
that are known to depend on nothing but their arguments are repeated there.
"""

import functools
import io
import pickle
import re
import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pydantic

from relevo.sim.program.preload import is_library_module

_CLIENTS = ("openai", "anthropic", "pydantic")
"""Packages whose cached functions of a type depend only on that type."""
_MAX_CALLS = 2000


class Caches:
    """Making one patches this process, to note each such call that misses its cache."""

    def __init__(self) -> None:
        self._functions: list[Callable[..., Any]] = [re.compile, lambda model: model.model_rebuild()]
        self._misses: list[tuple[int, tuple[Any, ...], dict[str, Any]]] = []
        self._tried: set[bytes] = set()
        compiler, make_cache = vars(re)["_compiler"], vars(functools)["_lru_cache_wrapper"]
        compiler.compile = self._noting(0, compiler.compile)
        rebuild = vars(pydantic.BaseModel)["model_rebuild"].__func__

        def model_rebuild(model: type, /, *, _parent_namespace_depth: int = 2, **options: Any) -> Any:
            self._misses.append((1, (model,), {}))
            depth = _parent_namespace_depth and _parent_namespace_depth + 1  # It looks up names in its caller's frame.
            return rebuild(model, _parent_namespace_depth=depth, **options)

        def make_noting_cache(function: Any, *options: Any) -> Any:
            if str(getattr(function, "__module__", "")).partition(".")[0] not in _CLIENTS:
                return make_cache(function, *options)
            self._functions.append(make_cache(self._noting(len(self._functions), function), *options))
            return self._functions[-1]

        pydantic.BaseModel.model_rebuild = classmethod(model_rebuild)  # type: ignore[assignment, method-assign]
        vars(functools)["_lru_cache_wrapper"] = make_noting_cache

    def missed(self) -> list[bytes]:
        """In a run, the calls to repeat in the warm process."""
        calls = []
        for miss in self._misses if len(self._tried) < _MAX_CALLS else ():
            with suppress(Exception):  # Pickling may raise anything.
                _LibraryPickler(buffer := io.BytesIO()).dump(miss)
                calls.append(buffer.getvalue())
        return [call for call in calls if call not in self._tried]

    def fill(self, calls: Sequence[bytes]) -> None:
        for call in calls:
            with suppress(Exception):
                number, args, options = pickle.loads(call)
                self._functions[number](*args, **options)
        self._tried.update(calls)
        self._misses.clear()

    def _noting(self, number: int, function: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*args: Any, **options: Any) -> Any:
            if args and (number == 0 or isinstance(args[0], type) or typing.get_origin(args[0])):
                self._misses.append((number, args, options))
            return function(*args, **options)

        return noted


class _LibraryPickler(pickle.Pickler):
    """Refuses the user's classes and functions, which the warm process must not import."""

    def persistent_id(self, value: Any) -> None:
        if callable(value) and not is_library_module(value.__module__):
            raise pickle.PicklingError
