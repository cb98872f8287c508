"""`relevo claude hook`. Claude Code waits for it, so whatever happens it ends soon, and with status 0.

A read can block for ever, so each step runs in a daemon thread, and the main thread exits when the deadline passes.
"""

import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from relevo.schemas.text import one_line

_EVENT_DEADLINE_S = 2.0
_CHECK_DEADLINE_S = 8.0
_MAX_EVENT_BYTES = 2**20
_TOO_SLOW = {"systemMessage": "Relevo ran out of time to check this session's files. Run `relevo claude check`."}


@click.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
def hook() -> None:
    """Warn of stale files on a resume or fork, as a SessionStart hook."""
    event = _with_deadline(_EVENT_DEADLINE_S, _read_event)
    if isinstance(event, dict) and event.get("source") in ("resume", "fork"):
        _print(_with_deadline(_CHECK_DEADLINE_S, lambda: _answer(event), on_timeout=_TOO_SLOW))


def _read_event() -> object:
    """Stops at the end of the JSON, since the pipe may stay open."""
    data = b""
    while len(data) < _MAX_EVENT_BYTES and (chunk := sys.stdin.buffer.read1(_MAX_EVENT_BYTES)):  # type: ignore[union-attr]
        data += chunk
        with suppress(ValueError):
            return json.loads(data)
    return None


def _answer(event: dict[str, Any]) -> object:
    from relevo.claude_code.hook import answer

    try:
        return answer(event)
    except Exception as error:  # Silence would tell the user that nothing has changed.
        return {"systemMessage": one_line(f"Relevo could not check this session's files: {error}")}


def _with_deadline(seconds: float, work: Callable[[], object], on_timeout: object = None) -> object:
    """What `work` returns, or None if it raises. If it takes too long, prints `on_timeout` and ends the process."""
    results: list[object] = [None]

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            with suppress(OSError):
                click.echo(one_line(f"relevo claude hook: {error}"), err=True)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if thread.is_alive():
        _print(on_timeout)
        os._exit(0)  # An orderly exit would wait for the lock of a stream that the thread is stuck on.
    return results[-1]


def _print(output: object) -> None:
    try:
        if output is not None:
            click.echo(json.dumps(output))
    except OSError:
        os._exit(0)  # Nobody is listening, and flushing again at exit would change the status.
