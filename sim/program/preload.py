"""Importing a program's libraries once, in the warm process. Each run reports those that it had to import itself."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

from relevo.agents.user_code import is_installed, is_library


class Imports(NamedTuple):
    """The libraries that a run imported."""

    modules: list[str]
    environ: dict[str, str]
    """A program may set variables for a library to read while it is imported."""


class Preloader:
    """Lives in the warm process. A fork asks its own copy what is `wanted`."""

    def __init__(self) -> None:
        self._tried = set(sys.modules)
        self._count = len(sys.modules)

    def is_new_package(self, name: str) -> bool:
        if "." in name or name in self._tried:
            return False
        spec = importlib.util.find_spec(name)
        return bool(spec and is_installed(spec.origin or ""))

    def wanted(self, *more: str) -> Imports:
        # New ones come last. To look at the rest would make a fork copy each page of memory that holds a name.
        newest = list(islice(reversed(sys.modules), max(len(sys.modules) - self._count, 0)))
        modules = [name for name in reversed(newest) if name not in self._tried and is_library_module(name)] + [*more]
        return Imports(modules, dict(os.environ) if modules else {})

    def load(self, wanted: Imports) -> None:
        before = dict(os.environ)
        os.environ.update(wanted.environ)
        with _variables_set() as by_libraries:
            for name in wanted.modules:
                with suppress(Exception, SystemExit):  # Then each run imports it, and meets the error if there is one.
                    importlib.import_module(name)
        for name in wanted.environ.keys() - by_libraries:
            os.environ.pop(name, None)
            os.environ.update({name: before[name]} if name in before else {})
        self._tried.update(sys.modules, wanted.modules)
        self._count = len(sys.modules)


@contextmanager
def _variables_set() -> Iterator[set[str]]:
    """The names that are assigned meanwhile, even to the value that they had."""
    names, putenv = set[str](), os.putenv

    def noting(name: Any, value: Any) -> None:
        names.add(os.fsdecode(name))
        putenv(name, value)

    vars(os)["putenv"] = noting
    try:
        yield names
    finally:
        vars(os)["putenv"] = putenv


def is_library_module(name: str) -> bool:
    names = getattr(sys.modules[name], "__dict__", {})
    return name in sys.builtin_module_names or is_library(name, names.get("__file__") or "")
