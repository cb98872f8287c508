"""Having the kernel confine this process for good: with Landlock on Linux, and Seatbelt on macOS.

That also binds C code, which no audit hook sees. Where the kernel cannot do it, only known C code may be loaded.
"""

import ctypes
import json
import os
import struct
import sys
from typing import Any

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_NO_NEW_PRIVS = 38
_EXECUTE, _WRITE_FILE, _TRUNCATE, _RESOLVE_UNIX = 1 << 0, 1 << 1, 1 << 14, 1 << 16
_MAKE_AND_REMOVE = 0b1_1111_1111 << 4
_REFER = 1 << 13
_RIGHTS = {
    1: (_EXECUTE | _WRITE_FILE | _MAKE_AND_REMOVE, 0, 0),
    2: (_REFER, 0, 0),
    3: (_TRUNCATE, 0, 0),
    4: (0, 0b10, 0),  # Connecting by TCP.
    6: (0, 0, 0b11),  # Abstract Unix sockets, and signals to other processes.
    9: (_RESOLVE_UNIX, 0, 0),
    10: (0, 0b1000, 0),  # Sending by UDP.
}
"""What each version of Landlock can also take away: rights to files, rights to the network, and scopes."""
LANDLOCK_STOPS_CONNECTIONS = 9
"""The first version that stops a database driver, by TCP and by Unix socket alike."""
_SEATBELT = """(version 1) (allow default) (deny network-outbound process-exec file-write*)
(allow file-write* (literal "/dev/null") (subpath {}))"""
_NEVER_WRITES = (
    "PIL _brotli _cffi_backend aiohttp charset_normalizer cryptography fastuuid frozenlist greenlet jiter markupsafe "
    "meteorjson msgpack msgspec multidict numpy orjson ormsgpack propcache psutil pydantic_core regex rpds tiktoken "
    "tornado uuid_utils websockets wrapt xxhash yaml yarl zstandard"
)
"""Packages whose C code leaves it to Python to open files."""


def landlock_version() -> int:
    """0 if the kernel has no Landlock."""
    return max(_syscall(_CREATE_RULESET, None, 0, 1), 0) if sys.platform == "linux" else 0


def confine(scratch: str) -> bool:
    """From now on, this process and its forks run no program, connect to nothing, and write only in `scratch`.

    Returns whether that holds, which it learns by trying to write beside `scratch`.
    """
    if sys.platform == "darwin":
        profile = _SEATBELT.format(json.dumps(scratch, ensure_ascii=False))
        ctypes.CDLL(None).sandbox_init(os.fsencode(profile), ctypes.c_uint64(0), ctypes.byref(ctypes.c_char_p()))
    elif newest := landlock_version():
        _apply_landlock(scratch, newest)
    try:
        os.mkdir(f"{scratch}-probe")
    except PermissionError:
        return True
    os.rmdir(f"{scratch}-probe")
    return False


def unknown_c_code(event: str, args: tuple[Any, ...]) -> str | None:
    """The C code that an audit event would load, unless it is known to write no file unseen."""
    if event == "ctypes.dlopen" and "libpthread" not in str(args[0]):  # trio names its threads with that one.
        return f"the C library {args[0] or 'of Python'}"
    if event == "import" and args[1]:  # Only an extension module comes with its file.
        package = args[0].partition(".")[0]
        is_standard = package in sys.stdlib_module_names and package not in ("_dbm", "_gdbm")
        if not (is_standard or package in _NEVER_WRITES.split() or package.endswith("__mypyc")):
            return f"the C code of {package}"
    return None


def _apply_landlock(scratch: str, newest: int) -> None:
    assert sys.platform == "linux"
    files, network, scopes = map(sum, zip(*(_RIGHTS[since] for since in _RIGHTS if since <= newest), strict=True))
    ruleset = _checked(_syscall(_CREATE_RULESET, struct.pack("QQQ", files, network, scopes), 24, 0))
    for path, allowed in [(scratch, ~(_EXECUTE | _RESOLVE_UNIX)), (os.devnull, _WRITE_FILE | _TRUNCATE)]:
        place = os.open(path, os.O_PATH)
        _checked(_syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", files & allowed, place), 0))
        os.close(place)
    _checked(ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(_syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _syscall(*args: int | bytes | None) -> int:
    wide = [ctypes.c_long(each) if isinstance(each, int) else each for each in args]
    return int(ctypes.CDLL(None, use_errno=True).syscall(*wide))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock failed: {os.strerror(ctypes.get_errno())}")
    return result
