"""A recording as a file of JSON Lines, whatever its lines say. Only its owner may read it."""

import json
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from pydantic import ValidationError

from relevo.schemas.errors import InputError
from relevo.schemas.file_kinds import FilePath, cannot_write, check_output, kind_of, refuse_other_kinds

MAX_BYTES = 256 * 2**20
_LIMIT = f"the limit of {MAX_BYTES // 2**20} MiB"
_PIECE_BYTES = 16 * 2**20
"""A longer file or line is searched for damage before it is held in memory."""


class RecordingFile:
    """A recording that is being written. All that it writes can be loaded, even after a kill.

    An earlier recording is replaced only by a run that succeeds. Until then the lines go to `draft`, beside it.
    """

    def __init__(self, path: FilePath, store: FilePath | None = None) -> None:
        """Touches nothing yet. The runs of one `store` share a draft, since each goes on from the last."""
        check_output(path, "recording")
        self.path = os.fspath(path)
        self._real_path = os.path.realpath(path)  # The run may change its folder.
        self.draft = ".".join([self._real_path, *([os.path.basename(store)] if store else []), "partial"])
        self.warnings: list[str] = []
        self._is_whole = True

    def open(self, *, append: bool = False) -> None:
        has_earlier, has_draft = kind_of(self.path) == "recording", kind_of(self.draft) == "recording"
        self._is_draft = has_draft if append else has_earlier
        path = self.draft if self._is_draft else self.path
        check_output(path, "recording")
        try:
            self._file = open(path, "ab", buffering=0, opener=partial(os.open, mode=0o600))  # noqa: SIM115
            self._size = 0
            if os.path.isfile(path):
                with suppress(PermissionError):  # It belongs to someone else, or its file system has no modes.
                    os.chmod(path, 0o600)
                self._size = self._file.truncate(_bytes_in_whole_lines(path) if append else 0)
            if has_draft and not self._is_draft:
                os.remove(self.draft)  # Or a later run of this store would go on in it.
        except OSError as error:
            raise cannot_write(self.path, "recording", error) from None

    def write(self, line: bytes) -> None:
        """Never raises. The run is real, and matters more than its recording."""
        if not self._is_whole or self._file.closed:
            return
        self._size += len(line)
        if self._size > MAX_BYTES:
            self._stop(f"it has reached {_LIMIT}; record a shorter run")
            return
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            self._stop(f"it cannot be written ({error.strerror})")

    def close(self, *, succeeded: bool) -> None:
        """Afterwards, `warnings` says if `path` does not hold the whole run."""
        self._file.close()
        if not self._is_draft:
            return
        if succeeded and self._is_whole:
            with suppress(OSError):
                os.replace(self.draft, self._real_path)
                return
        use_it = shlex.join(["mv", "--", os.path.relpath(self.draft), self.path])
        self.warnings.append(
            f"{self.path} still holds the earlier run, as this one fell short; to replay this one instead: {use_it}"
        )

    def _stop(self, why: str) -> None:
        self._is_whole = False
        self.warnings.append(f"{self.path}: the recording stops short, as {why}")


def read_lines(path: FilePath, take: Callable[[Any, str], None]) -> list[str]:
    """Gives `take` each line's data and its `FILE:LINE`. A `ValueError` from there means damage. Returns warnings."""
    name = os.fspath(path)
    refuse_other_kinds(path, "recording")
    try:
        with open(path, "rb") as file:
            if kind_of(path) != "recording":
                raise InputError(f"{name}:1: this is not a recording; make one with `relevo run --real --record FILE`")
            if os.path.getsize(path) > MAX_BYTES:
                raise InputError(f"{name}: larger than {_LIMIT}; record a shorter run")
            if os.path.getsize(path) > _PIECE_BYTES:
                _read(file, name, lambda data, place: None)
            return _read(file, name, take)
    except OSError as error:
        raise InputError(f"{name}: cannot read it ({error.strerror}); check the path") from None
    except MemoryError:
        raise InputError(f"{name}: there is not enough memory to load it; record a shorter run") from None


def _read(file: BinaryIO, name: str, take: Callable[[Any, str], None]) -> list[str]:
    for number, line in enumerate(_lines(file), 1):
        place = f"{name}:{number}"
        try:
            if not line.isspace():
                take(json.loads(line), place)
        except InputError:
            raise
        except (ValueError, TypeError, RecursionError) as error:
            if not line.endswith(b"\n") and number > 1:
                return [f"{place}: the last line is torn, as after a kill, and was left out"]
            why = "it is not a line of JSON"
            if isinstance(error, ValidationError):
                first = error.errors()[0]
                why = f"{'.'.join(map(str, first['loc'])) or 'the line'}: {first['msg']}"
            raise InputError(f"{place}: the recording is damaged ({why}); restore it, or record again") from None
    return []


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """Of a very long line that is plainly no JSON object, only a stub is given."""
    file.seek(0)
    while piece := file.readline(_PIECE_BYTES):
        if len(piece) < _PIECE_BYTES or piece.endswith(b"\n"):
            yield piece
            continue
        start, is_ours, end = file.tell() - len(piece), piece.startswith(b'{"'), b""
        while piece:
            is_ours, end = is_ours and b"\0" not in piece, (end + piece[-4:])[-4:]
            piece = b"" if end.endswith(b"\n") else file.readline(_PIECE_BYTES)
        if is_ours and end.rstrip().endswith(b"}"):
            size = file.tell() - file.seek(start)
            yield file.read(size)
        else:
            is_torn = is_ours and not end.endswith(b"\n")
            yield b"{" if is_torn else b"{\n"


def _bytes_in_whole_lines(path: str) -> int:
    """A kill may have torn the last line."""
    with open(path, "rb") as file:
        return sum(len(line) for line in file if line.endswith(b"\n"))
