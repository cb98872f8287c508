"""Follows the agent's own `rm`, `mv`, `git rm` and `git mv`.

A removed file keeps its view, and is only allowed to be gone. So a removal that may not have happened does no harm: if
the file is there, it is compared as usual. A moved file's view is copied to the new path.
"""

import getopt
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from relevo.claude_code.staleness.file_view import FileView
from relevo.claude_code.staleness.shell_syntax import Pipeline, Word

_OPTIONS = {
    "rm": ("rRfvdiI", ["recursive", "force", "verbose", "dir"]),
    "unlink": ("", []),
    "mv": ("fvniuTt:", ["force", "verbose", "no-clobber", "no-target-directory", "target-directory="]),
    "git rm": ("rfq", ["force", "quiet", "ignore-unmatch"]),
    "git mv": ("fvk", ["force", "verbose"]),
}
_MAY_DO_NOTHING = ("-i", "-I", "-n", "-u", "-k", "--no-clobber", "--ignore-unmatch")


class Removals:
    """Keeps one agent's views in step with the files that it removes and moves."""

    def __init__(self, files: dict[str, FileView]) -> None:
        self._files = files
        self._removed: list[FileView] = []
        """What is certainly gone, as nothing has run since that could have put it back."""
        self._moved_to: dict[str, str] = {}
        """From each view's `other_path` to the path that it is kept under."""

    def follow(self, pipeline: Pipeline, output: str, *, is_certain: bool, has_failed: bool) -> bool:
        """Whether it is a removal or a move. `has_failed` says that it failed, or never ran."""
        program, *arguments = pipeline.stages[0]
        name = str(program).removeprefix("/usr").removeprefix("/bin/")
        if name == "git" and arguments[:1] == ["-C"] and len(arguments) > 2:
            pipeline, arguments = replace(pipeline, cwd=pipeline.path(arguments[1])), arguments[2:]
        if name == "git" and arguments:
            name = f"git {arguments.pop(0)}"
        if name not in _OPTIONS:
            return False
        try:
            options, operands = getopt.gnu_getopt(list(arguments), *_OPTIONS[name])
        except getopt.GetoptError:
            return False  # Such as `git rm --cached`.
        flags, words = dict(options), [word for word in operands if isinstance(word, Word)]
        is_git = name.startswith("git")
        errors = [line for line in output.split("\n") if line.startswith(("fatal: ", "error: ") if is_git else name)]
        if has_failed and (is_git or not errors):
            return True
        is_certain = is_certain and not errors and flags.keys().isdisjoint(_MAY_DO_NOTHING)
        refused = {part.strip("'\"`\u2018\u2019:") for line in errors for part in [*line.split(), *line.split("'")]}
        if name.endswith("mv"):
            self._move(pipeline, words, flags, refused, is_certain)
            return True
        is_recursive = not flags.keys().isdisjoint(("-r", "-R", "--recursive"))
        refused_paths = set(map(pipeline.path, refused))
        for word in words:
            for operand, path in self._matching(pipeline, word, is_recursive, is_pathspec=is_git):
                if refused_paths.isdisjoint((operand, path)):
                    self._remove(self._files[path], is_certain)
        return True

    def doubt(self) -> None:
        """Something ran that may have put a removed file back."""
        for view in self._removed:
            if view.presence == "removed":
                view.presence = "either"
        self._removed.clear()

    def settle(self, path: str) -> None:
        """The agent has found a file at this path, which tells where a move took it."""
        kept_under = self._moved_to.pop(path, "")
        if kept_under in self._files and self._files[kept_under].other_path == path:
            self._files[path] = self._files.pop(kept_under)
        if path in self._files:
            self._files[path].presence, self._files[path].other_path = "there", ""

    def _remove(self, view: FileView, is_certain: bool) -> None:
        view.presence = "removed" if is_certain else "either"
        self._removed.append(view)

    def _move(
        self, pipeline: Pipeline, sources: list[Word], flags: dict[str, str], refused: set[str], is_certain: bool
    ) -> None:
        folder = flags.get("-t") or flags.get("--target-directory")
        destination = folder or (sources.pop() if sources else "")
        target = pipeline.path(destination)
        is_folder = bool(folder) or len(sources) > 1 or destination.endswith(("/", "/.", "..")) or destination == "."
        is_folder = is_folder or any(path.startswith(f"{target}/") for path in self._present())
        is_name = "-T" in flags or "--no-target-directory" in flags or target in self._files
        for source in sources:
            if source in refused:
                continue
            for operand, path in self._matching(pipeline, source, is_recursive=True):
                view = self._files[path]
                if view.presence == "removed":
                    continue
                if target:
                    renamed = target + path.removeprefix(operand)
                    inside = posixpath.join(target, posixpath.basename(operand)) + path.removeprefix(operand)
                    if is_name:
                        self._copy(view, renamed, "", is_certain)
                    elif is_folder or source.is_glob:
                        # `mv old/ new/` renames a folder if there is no `new` yet.
                        self._copy(view, inside, renamed, is_certain)
                    else:
                        self._copy(view, renamed, inside, is_certain)
                self._remove(view, is_certain)

    def _copy(self, view: FileView, path: str, other_path: str, is_certain: bool) -> None:
        if is_certain or path not in self._files or self._files[path].presence != "there":
            presence = view.presence if is_certain else "either"
            self._files[path] = replace(view, steps=list(view.steps), presence=presence, other_path=other_path)
            self._moved_to[other_path] = path

    def _present(self) -> Iterator[str]:
        return (path for path, view in self._files.items() if view.presence == "there")

    def _matching(
        self, pipeline: Pipeline, word: Word, is_recursive: bool, is_pathspec: bool = False
    ) -> list[tuple[str, str]]:
        """Each known file that a word names or holds, after the path that the word stands for."""
        pattern = pipeline.path(word)
        if pattern is None:
            return []
        if is_pathspec and "*" in word:
            return [(path, path) for path in self._files if fnmatchcase(path, pattern)]
        if not word.is_glob:
            if pattern in self._moved_to:
                self.settle(pattern)
            if pattern in self._files and not self._files[pattern].other_path:
                return [(pattern, pattern)]
        parts = pattern.split("/")
        prefix = re.split(r"[*?\[]", pattern)[0] if word.is_glob else pattern
        candidates = {}
        if prefix in "\0".join(self._files):  # Most words name no known file, and this is the quick way to tell.
            candidates = {path: path for path in self._files if path.startswith(prefix)}
        for other_path, path in self._moved_to.items():
            if other_path.startswith(prefix) and path in self._files and self._files[path].other_path == other_path:
                candidates[other_path] = path
        found: dict[str, str] = {}
        for candidate, path in candidates.items():
            head = candidate.split("/")[: len(parts)]
            is_match = head == parts or (
                word.is_glob and len(head) == len(parts) and all(map(_matches_glob, head, parts))
            )
            if is_match and (is_recursive or "/".join(head) == candidate):
                found.setdefault(path, "/".join(head))
        return [(operand, path) for path, operand in found.items()]


def _matches_glob(name: str, pattern: str) -> bool:
    is_hidden = name.startswith(".") and not pattern.startswith(".")
    return name == pattern or (not is_hidden and fnmatchcase(name, pattern))
