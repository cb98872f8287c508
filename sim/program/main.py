"""Running a program as `python` would."""

import builtins
import importlib.machinery
import os
import runpy
import sys
from types import ModuleType

_INTERRUPTED = 130


def run_as_main(program: str, source: bytes | None) -> tuple[int, BaseException | None]:
    """Runs a script's source or, with None, a module. Returns the exit status, and the exception that it printed.

    `runpy.run_path` would take `__main__` away again while the program's threads still need it.
    """
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    try:
        if source is None:
            vars(runpy)["_run_module_as_main"](program)
        else:
            main.__file__ = os.path.abspath(program)
            main.__loader__ = importlib.machinery.SourceFileLoader("__main__", main.__file__)
            exec(compile(source, main.__file__, "exec"), vars(main))
    except SystemExit as error:
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) % 256, None
        print(error.code, file=sys.stderr)
        return 1, None
    except BaseException as error:
        trace = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1, error
    return 0, None
