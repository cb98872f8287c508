"""Finds the known files that the agent's own `rm`, `mv`, `git rm` or `git mv` may have taken away."""

import posixpath
from collections.abc import Collection
from fnmatch import fnmatchcase

from relevo.claude_code.staleness.shell_syntax import ShellPipeline


def taken_away(pipeline: ShellPipeline, known: Collection[str]) -> dict[str, bool]:
    """Each path, and whether the command removes it for certain if it succeeds. A move is not followed further."""
    program, *words = pipeline.stages[0]
    is_git = program == "git" and bool(words)
    name = words.pop(0) if is_git else posixpath.basename(program)
    if name not in ("rm", "unlink", "mv") or "--cached" in words:
        return {}
    operands = [word for word in words if not word.startswith("-")]
    found = {}
    for word in operands[:-1] if name == "mv" else operands:
        pattern = pipeline.path(word)
        if pattern and (word.is_glob or (is_git and "*" in word)):
            # `*` matches more here than in a shell, where it stops at a `/` and passes over hidden files.
            for path in (path for path in known if fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")):
                is_plain = path.count("/") == pattern.count("/") and not posixpath.basename(path).startswith(".")
                found[path] = name != "mv" and is_plain
        elif pattern:
            found |= {path: name != "mv" for path in known if path == pattern or path.startswith(f"{pattern}/")}
    return found
