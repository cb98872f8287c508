"""Noticing that a stored run has been started from another folder, where its relative paths mean other files."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from relevo.agents.session import FileVersions, is_file_version
from relevo.agents.state import State

if TYPE_CHECKING:
    from relevo.agents.store import StoredRun


def check_working_folder(state: State, stored: StoredRun, files: FileVersions) -> None:
    """Refuses a start that would make sources stale only because it looks for them in the wrong place."""
    setup, here = stored.hashing_setup, os.getcwd()
    if setup is None or not setup.folder or not setup.store or setup.folder == here:
        return
    has_moved_with_store = os.path.relpath(setup.store, setup.folder) == os.path.relpath(stored.database.path, here)
    if not os.path.isdir(setup.folder) or (has_moved_with_store and setup.store != stored.database.path):
        return
    there = FileVersions([stored.database.path], setup.folder)
    for name, seen in state.ledger.watched_versions().items():
        if not is_file_version(seen) or files.path(name) == there.path(name):
            continue
        version = files(name)
        if version != seen and (version == "missing" or there(name) == seen):
            raise stored.database.error(
                f"its run was in {setup.folder}, and {name} is not the same here; start it from that folder, or, if "
                "the project has moved, first flag the source with `relevo session flag --changed`"
            )
        files.warnings[f"this run was in {setup.folder}; its relative `file:` sources are now looked for in {here}"] = (
            None
        )
