"""Choosing the line to fix, among the user's lines that led to a request.

Many agents often share one helper, so the line that sent the request would merge bugs that have nothing in common.
"""

import ast
from collections.abc import Iterator
from itertools import dropwhile, pairwise
from pathlib import Path

from relevo.agents.wire import Frame, Origin

_LOOPS = (ast.For, ast.AsyncFor, ast.While)


class Blame:
    """Each method gives a FILE:LINE. If it finds nothing better, that is the line that sent the request."""

    def __init__(self, folder: str, program: str) -> None:
        self._folder = folder
        self._program = program
        self._trees: dict[str, ast.AST] = {}

    def sender(self, origin: Origin) -> str:
        return str(origin.stack[0]) if origin.stack else self._program

    def starter(self, origin: Origin) -> str:
        """The line that started the request's task or thread, such as a `gather`, or else the call in a loop."""
        if origin.depth < len(origin.stack):
            return str(origin.stack[origin.depth])
        for frame in origin.stack:
            around = self._around(frame)
            if any(isinstance(node, _LOOPS) for node in around) and not _handlers(around, is_in_loop=True):
                return str(frame)
        return self.sender(origin)

    def catcher(self, origin: Origin) -> str:
        """The nearest `except` that never raises, or else the nearest that is broad enough to be likely."""
        found = list(self._handlers(origin, is_in_loop=False))
        quiet = [where for where, handler in found if not _raises(handler)]
        likely = [where for where, handler in found if not _only_raises(handler)]
        return next(iter(quiet or likely), None) or self.starter(origin)

    def retrier(self, origin: Origin) -> str:
        """The nearest `except` inside a loop."""
        return next((where for where, _ in self._handlers(origin, is_in_loop=True)), self.sender(origin))

    def is_handled(self, origin: Origin) -> bool:
        """Whether an `except` or a `suppress` of the user's stands ready for the request's errors."""
        around = (node for frame in origin.stack for node in self._around(frame))
        return any(map(_suppresses, around)) or any(not _raises(each) for _, each in self._handlers(origin, False))

    def keeps_result(self, origin: Origin) -> bool:
        """Whether the code that catches the request's errors assigns or tests its result."""
        frames = map(self._around, origin.stack)
        for around in dropwhile(lambda around: all(map(_raises, _handlers(around, is_in_loop=False))), frames):
            if not isinstance(around[-1], ast.Return):
                return not isinstance(around[-1], ast.Expr)
        return False

    def _handlers(self, origin: Origin, is_in_loop: bool) -> Iterator[tuple[str, ast.ExceptHandler]]:
        for frame in origin.stack:
            for handler in _handlers(self._around(frame), is_in_loop):
                yield f"{frame.file}:{handler.lineno}", handler

    def _around(self, frame: Frame) -> list[ast.AST]:
        """The statements that hold a line, outermost first."""
        if frame.file not in self._trees:
            try:
                self._trees[frame.file] = ast.parse(Path(self._folder, frame.file).read_bytes())
            except (OSError, SyntaxError, ValueError):
                self._trees[frame.file] = ast.Pass()
        around = [self._trees[frame.file]]
        while inner := [each for each in ast.iter_child_nodes(around[-1]) if _holds(each, frame.line)]:
            around.append(inner[0])
        return around


def _holds(node: ast.AST, line: int) -> bool:
    return isinstance(node, ast.stmt | ast.ExceptHandler) and node.lineno <= line <= (node.end_lineno or 0)


def _handlers(around: list[ast.AST], is_in_loop: bool) -> list[ast.ExceptHandler]:
    """Innermost first. Of one `try`, the last handler is the broadest, and so comes first."""
    nodes = dropwhile(lambda node: is_in_loop and not isinstance(node, _LOOPS), around)
    tries = [node for node, inner in pairwise(nodes) if isinstance(node, ast.Try | ast.TryStar) and inner in node.body]
    return [handler for node in tries for handler in node.handlers][::-1]


def _suppresses(node: ast.AST) -> bool:
    return isinstance(node, ast.With) and any("suppress(" in ast.unparse(item) for item in node.items)


def _raises(handler: ast.ExceptHandler) -> bool:
    return any(isinstance(node, ast.Raise) for node in ast.walk(handler))


def _only_raises(handler: ast.ExceptHandler) -> bool:
    """Whether it ends by raising the same error again."""
    last = handler.body[-1]
    return isinstance(last, ast.Raise) and last.exc is None
