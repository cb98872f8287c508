"""Writing a recording, of tasks or of a program. Only its owner may read it."""

import os
import shlex
from contextlib import suppress
from functools import partial

from relevo.agents.recording.lines import Line
from relevo.schemas.file_kinds import FilePath, cannot_write, check_output, kind_of

MAX_BYTES = 256 * 2**20
LIMIT = f"the limit of {MAX_BYTES // 2**20} MiB"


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

    def write(self, line: Line) -> None:
        """Never raises. The run is real, and matters more than its recording."""
        if not self._is_whole or self._file.closed:
            return
        data = line.encode()
        self._size += len(data)
        if self._size > MAX_BYTES:
            self._stop(f"it has reached {LIMIT}; record a shorter run")
            return
        try:
            while data:
                data = data[self._file.write(data) :]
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


def _bytes_in_whole_lines(path: str) -> int:
    """A kill may have torn the last line."""
    with open(path, "rb") as file:
        return sum(len(line) for line in file if line.endswith(b"\n"))
