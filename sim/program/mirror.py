"""A copy-on-write mirror of the file system, in a scratch folder: /home/ann/notes.md is ROOT/home/ann/notes.md.

At first, nearly all of it is **stand-ins**: symbolic links to the real files and folders. Before a path is written, the
stand-ins on the way to it become copies. The copy of a folder holds a stand-in for each entry, so it costs little.

C code writes without telling Python. So the small files of the working folder are copied from the start.
"""

import os
import shutil
import stat
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

_MAX_EARLY_ENTRIES = 300
_MAX_EARLY_BYTES = 64 << 20
_NEVER_EARLY = {".git", ".venv", "venv", "node_modules", "__pycache__", ".mypy_cache", ".ruff_cache", ".tox"}
MAX_REPORTED_BYTES = 8 << 20


class Mirror:
    """`absent` are real paths that it leaves out."""

    def __init__(self, root: str, absent: Iterable[str]) -> None:
        self.root = root
        self._absent = set(absent)
        self._marks: dict[str, object] = {}
        """For each real path that is a copy when a run starts, how that copy looks. Parents come first."""
        self._copy("/", root)
        for path in self._absent:
            self.own(os.path.dirname(root + path))

    def own(self, place: str, is_emptied: bool = False) -> str:
        """Makes `place`, in the mirror, safe to write. Returns it with its links resolved.

        A file that is about to be emptied is not worth copying.
        """
        if place in (self.root, "/"):
            return place
        parent, name = os.path.split(place)
        place = os.path.normpath(os.path.join(self.own(parent), name))
        if not place.startswith(self.root) or not os.path.islink(place):
            return place
        real = self.real_behind(place)
        if real is None:
            return self.own(os.path.join(os.path.dirname(place), os.readlink(place)))
        os.unlink(place)
        if is_emptied and os.path.isfile(real) and not os.path.islink(real):
            open(place, "x").close()
        else:
            self._copy(real, place)
        return self.own(place)

    def real_behind(self, place: str) -> str | None:
        """The real path, if `place` is a stand-in."""
        try:
            target = os.readlink(place)
        except (OSError, ValueError):
            return None
        return target if os.path.isabs(target) and not target.startswith(self.root) else None

    def copy_small_files(self, folder: str) -> None:
        """Those nearest to the top, up to a limit."""
        entries, size = _MAX_EARLY_ENTRIES, _MAX_EARLY_BYTES
        queue = deque([folder])
        while queue and entries:
            path = queue.popleft()
            with suppress(OSError):  # What cannot be read stays a stand-in.
                found = os.lstat(path)
                if stat.S_ISDIR(found.st_mode):
                    names = sorted(set(os.listdir(path)) - _NEVER_EARLY)
                    if len(names) > _MAX_EARLY_ENTRIES and path != folder:
                        continue
                    queue += [os.path.join(path, name) for name in names]
                elif not stat.S_ISREG(found.st_mode) or found.st_size > size:
                    continue
                if not path.startswith(os.path.dirname(self.root)):
                    self.own(self.root + path)
                    entries, size = entries - 1, size - found.st_size

    def keep(self) -> None:
        """Makes today's folders and unchanged copies the start of every run."""
        self._marks.clear()
        for folder, _, names in os.walk(self.root):
            self._mark(folder.removeprefix(self.root))
            for place in (os.path.join(folder, name) for name in names):
                real = place.removeprefix(self.root)
                if not os.path.islink(place) and _look(place) == _look(real):
                    self._mark(real)
        for path in list(self._marks):
            self._restore(path, {})

    def reset(self) -> dict[str, bytes]:
        """Undoes a run. Returns the files that it wrote, by their real paths."""
        written: dict[str, bytes] = {}
        for path in list(self._marks):
            if _look(self.root + path) != self._marks[path]:
                self._restore(path, written)
        return written

    def _restore(self, path: str, written: dict[str, bytes]) -> None:
        place = self.root + path
        self._marks.setdefault(path)  # Before its children.
        if os.path.isfile(path):
            if _look(place) != _look(path):
                self._remove(place, written)
                self._copy(path, place)
        else:
            if not _is_folder(place):
                self._remove(place, written)
                os.mkdir(place)
            os.chmod(place, 0o700)
            for name in os.listdir(place):
                real = f"{path}/{name}"
                if real in self._marks or self.real_behind(self.root + real) == real:
                    continue
                if _is_folder(real) and _is_folder(self.root + real) and real not in self._absent:
                    self._restore(real, written)  # The next run will need this copy too.
                else:
                    self._remove(self.root + real, written)
            self._add_stand_ins(path or "/", place)
        self._mark(path)

    def _mark(self, path: str) -> None:
        place = self.root + path
        if os.path.isdir(place):
            os.utime(place, (1, 1))  # A change must show even if it comes within the same tick of the file's clock.
        self._marks[path] = _look(place)

    def _remove(self, place: str, written: dict[str, bytes]) -> None:
        if _is_folder(place):
            os.chmod(place, 0o700)
            for name in os.listdir(place):
                self._remove(os.path.join(place, name), written)
            os.rmdir(place)
        elif os.path.lexists(place):
            real = place.removeprefix(self.root)
            if stat.S_ISREG(os.lstat(place).st_mode) and _look(place) != _look(real):
                with suppress(PermissionError), open(place, "rb") as file:
                    written[real] = file.read(MAX_REPORTED_BYTES)
            os.unlink(place)

    def _copy(self, real: str, place: str) -> None:
        if os.path.islink(real):
            target = os.readlink(real)
            os.symlink(self.root + target if os.path.isabs(target) else target, place)
        elif os.path.isdir(real):
            os.mkdir(place)
            self._add_stand_ins(real, place)
        elif os.path.isfile(real):
            shutil.copy2(real, place)

    def _add_stand_ins(self, real: str, place: str) -> None:
        with suppress(OSError):  # The real folder is not there, or cannot be listed.
            for name in set(os.listdir(real)) - set(os.listdir(place)):
                if os.path.join(real, name) not in self._absent:
                    os.symlink(os.path.join(real, name), os.path.join(place, name))


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _look(path: str) -> object:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size, found.st_mode
