"""A trace's file. Once a run is under way, a full disk costs the rest of the trace and not the run."""

import os
from contextlib import suppress

from relevo.schemas.errors import InputError


class TraceWriter:
    def __init__(self, path: str | os.PathLike[str], warnings: list[str]) -> None:
        self._path = os.fspath(path)
        self._warnings = warnings
        self._is_empty = True
        try:
            self._file = open(path, "w", encoding="ascii", newline="\n", buffering=1)  # noqa: SIM115
        except OSError as error:
            raise self._refusal(error) from None

    def write(self, line: str) -> None:
        if self._file.closed:
            return
        try:
            self._file.write(line)
        except OSError as error:
            self.close()
            if self._is_empty:
                raise self._refusal(error) from None
            self._warnings.append(f"{self._path}: the trace stops short ({error.strerror}), but the run went on")
        self._is_empty = False

    def flush(self) -> None:
        """Each line is flushed as it is written."""

    def close(self) -> None:
        with suppress(OSError):  # It would try the line that failed again.
            self._file.close()

    def _refusal(self, error: OSError) -> InputError:
        return InputError(f"{self._path}: cannot write the trace ({error.strerror}); choose another path")
