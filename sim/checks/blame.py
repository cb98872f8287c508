"""Choosing the line to fix, among the user's lines that led to a request.

Many agents often share one helper, so the line that sent the request would merge bugs that have nothing in common.
"""

import ast
import os
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from relevo.agents.wire import Origin

_LOOPS = (ast.For, ast.AsyncFor, ast.While)


class Blame:
    """Each method gives a FILE:LINE. If it finds nothing better, that is the line that sent the request."""

    def __init__(self, folder: str, program: str) -> None:
        self._folder = folder
        self._program = program

    def sender(self, origin: Origin) -> str:
        return str(origin.stack[0]) if origin.stack else self._program

    def starter(self, origin: Origin) -> str:
        """The line that started the request's task or thread, such as a `gather`."""
        return str(origin.stack[origin.depth]) if origin.depth < len(origin.stack) else self.sender(origin)

    def catcher(self, origin: Origin) -> str:
        """The nearest `except` that never raises, or else the nearest that is broad enough to be likely."""
        quiet = self._handler(origin, lambda handler, _: not _raises(handler))
        return quiet or self._handler(origin, lambda handler, _: not _only_raises(handler)) or self.starter(origin)

    def retrier(self, origin: Origin) -> str:
        """The nearest `except` inside a loop."""
        return self._handler(origin, lambda _, is_in_loop: is_in_loop) or self.sender(origin)

    def _handler(self, origin: Origin, fits: Callable[[ast.ExceptHandler, bool], bool]) -> str | None:
        for frame in origin.stack:
            path = os.path.join(self._folder, frame.file)
            for handler, is_in_loop in reversed(list(_handlers_around(_parsed(path), frame.line, False))):
                if fits(handler, is_in_loop):
                    return f"{frame.file}:{handler.lineno}"
        return None


def _parsed(path: str) -> ast.AST:
    try:
        return _parse(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Pass()


@lru_cache(maxsize=64)
def _parse(source: bytes) -> ast.AST:
    return ast.parse(source)


def _handlers_around(node: ast.AST, line: int, is_in_loop: bool) -> Iterator[tuple[ast.ExceptHandler, bool]]:
    """Outermost first. Of one `try`, the last handler is the broadest, and so comes last."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler) and child.lineno <= line <= (child.end_lineno or 0):
            if isinstance(node, ast.Try | ast.TryStar) and child in node.body:
                yield from ((handler, is_in_loop) for handler in node.handlers)
            yield from _handlers_around(child, line, is_in_loop or isinstance(child, _LOOPS))


def _raises(handler: ast.ExceptHandler) -> bool:
    return any(isinstance(node, ast.Raise) for node in ast.walk(handler))


def _only_raises(handler: ast.ExceptHandler) -> bool:
    """Whether it ends by raising the same error again."""
    last = handler.body[-1]
    return isinstance(last, ast.Raise) and last.exc is None
