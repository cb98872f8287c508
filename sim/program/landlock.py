"""Landlock, with which a Linux process gives up rights for good. It also binds C code, which no audit hook sees."""

import ctypes
import os
import struct
import sys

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
STOPS_CONNECTIONS = 9
"""The first version that stops a database driver, by TCP and by Unix socket alike."""


def version() -> int:
    """0 if the kernel has no Landlock."""
    return max(_syscall(_CREATE_RULESET, None, 0, 1), 0) if sys.platform == "linux" else 0


def restrict(scratch: str) -> None:
    """From now on, this process and its forks run no program, connect to nothing, and write only in `scratch`."""
    newest = version()
    if sys.platform != "linux" or not newest:
        return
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
