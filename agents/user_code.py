"""Loading a user's Python by `file.py:name`, and pointing into it when it fails."""

import hashlib
import importlib.machinery
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from relevo.schemas.errors import InputError, unknown
from relevo.schemas.secrets import scrub_text
from relevo.schemas.text import encodable, one_line

_MAX_MESSAGE_CHARS = 2000
_MODULE_PREFIX = "relevo_user_"
_STANDARD_LIBRARY = ("<", sysconfig.get_path("stdlib") + os.sep)
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


def is_reference(target: str) -> bool:
    return target.lower().endswith(".py") or target.rpartition(":")[0].lower().endswith(".py")


def load_object(reference: str) -> Any:
    """What `file.py:name` names. The file runs once per process, with its folder importable as a script's is."""
    if reference.lower().endswith(".py"):
        raise InputError(f"{reference}: say which name to use from this file, as in {reference}:tasks")
    file, _, name = reference.rpartition(":")
    module = _import(file)
    if not hasattr(module, name):
        raise InputError(f"{file}: " + unknown("name", name, [n for n in vars(module) if not n.startswith("_")]))
    return getattr(module, name)


def is_script(module: str) -> bool:
    """Whether a module is a file that was run by its path, by Python or by `load_object`."""
    return module == "__main__" or module.startswith(_MODULE_PREFIX)


def is_installed(file: str) -> bool:
    return any(part in file for part in _INSTALLED)


def is_library(module: str, file: str) -> bool:
    """Whether a module is Python's, Relevo's or an installed package's."""
    return module.partition(".")[0] == "relevo" or file.startswith(_STANDARD_LIBRARY) or is_installed(file)


def is_users(frame: FrameType) -> bool:
    return not is_library(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)


def is_loading_a_file(frame: FrameType) -> bool:
    """Whether the frame is where `load_object` runs a file."""
    return frame.f_code is _import.__code__


def signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    """Since Python 3.14, an annotation may name a type that was imported only for type checking, with no quotes."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn)


def forget_loaded_files() -> None:
    """Has each file run again when it is next named."""
    for name in [name for name in list(sys.modules) if name.startswith(_MODULE_PREFIX)]:
        del sys.modules[name]


def _import(file: str) -> ModuleType:
    path = Path(file).resolve()
    if not path.is_file():
        raise InputError(f"{file}: no such file; check the path")
    name = _MODULE_PREFIX + hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
    if name not in sys.modules:
        loader = importlib.machinery.SourceFileLoader(name, str(path))
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        sys.path.insert(0, str(path.parent))
        try:
            with blamed(file, "it failed while loading"):
                loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def blamed(fallback: str, what: str) -> Iterator[None]:
    """Turns a failure of the user's code into bad input that names its line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, InputError) else f"fix this {describe(error)}"
        raise InputError(f"{origin(error) or fallback}: {what}; {one_line(cause)}") from error


def origin(error: BaseException) -> str | None:
    """FILE:LINE of the innermost place in the user's own code that `error` passed through."""
    if isinstance(error, SyntaxError) and error.filename:
        return encodable(f"{Path(error.filename).name}:{error.lineno}")
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_users(frame):
            return encodable(f"{os.path.basename(frame.f_code.co_filename)}:{line}")
    return vars(error).get("_relevo_origin")


def set_origin(error: BaseException, place: str | None) -> None:
    """Gives `origin` a place for an error that passes through none of the user's code."""
    vars(error).setdefault("_relevo_origin", place)


def caller() -> str | None:
    """FILE:LINE of the innermost place in the user's own code that is waiting for the present task."""
    for frame, line in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == "relevo.agents.runtime.attempt":
            break  # Above it is only the line that started the run.
        if frame.f_code.co_flags & inspect.CO_COROUTINE and is_users(frame):
            return encodable(f"{os.path.basename(frame.f_code.co_filename)}:{line}")
    return None


def describe(error: BaseException) -> str:
    """An exception's type and scrubbed text, even if its `__str__` is broken."""
    try:
        text = scrub_text(encodable(error), _MAX_MESSAGE_CHARS)[:_MAX_MESSAGE_CHARS]
    except (Exception, SystemExit):
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
