"""Noticing that a source is no longer as it was seen."""

import inspect
import os
from collections.abc import Callable

from relevo.agents.session.files import UNCHECKED
from relevo.agents.state import Flag, Returned, State
from relevo.agents.user_code import blamed
from relevo.schemas.errors import InputError
from relevo.schemas.secrets import scrub_text
from relevo.schemas.text import encodable

Versions = Callable[[str], object]


def source_name(source: object) -> str:
    """A source as text. A path is a `file:` source, and a URL loses its credentials."""
    if type(source) is str and source.isascii() and "://" not in source:
        return source
    if isinstance(source, os.PathLike):
        return f"file:{encodable(os.fspath(source))}"
    name = encodable(source)
    return scrub_text(name) if "://" in name else name


def version_of(versions: Versions, source: str) -> str | None:
    with blamed("versions", f"`versions` failed for {source}"):
        found = versions(source)
    if inspect.iscoroutine(found):
        found.close()
        raise InputError("`versions` is async, but is asked between awaits; make it a plain function")
    return None if found is None else encodable(found)


def check_version(state: State, source: str, version: str | None) -> None:
    """Flags a source if `version`, which it has now, is not the version that was last seen."""
    if version is not None and state.ledger.watched_version(source) not in (None, version):
        state.write(Flag("file_changed", source))


def distrust_unchecked(state: State) -> None:
    """For a later process: flags each file that was read with success though Relevo could not read it there.

    The tool may have looked for it in another folder, so nothing would show that it has changed.
    """
    for returned in state.journal.of(Returned):
        call = returned.call
        was_read = call.source is not None and call.effect is None and returned.error is None
        if was_read and call.version in UNCHECKED and call not in state.ledger.retractions:
            why = "it may have, as it was not there to check; give its whole path"
            state.write(Flag("file_changed", str(call.source), why))
