"""A progress bar for long work."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from relevo.schemas.text import one_line


@contextmanager
def progress(total: int | None, label: str) -> Iterator[Callable[[int], None]]:
    """Yields a function that moves the bar on by so many. The bar is on stderr, and only if that is a terminal."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(one_line(label, 30), total=total)
        yield lambda done: bar.advance(task, done)
