"""A store as seen from outside its run: what its sessions hold and are worth now, and ways to tell it news."""

import os
import shlex
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from relevo.agents.session import (
    FileVersions,
    Summarizer,
    abandon,
    check_version,
    distrust_unchecked,
    is_file_version,
    path_in,
    summarize_run,
)
from relevo.agents.state import Constraint, EffectState, Flag, Reopened, Resolved, SessionState, State, TaskState
from relevo.agents.store import lock
from relevo.agents.store.database import Database, StorePath
from relevo.agents.store.format import encode
from relevo.agents.store.recovery import StoredRun, apply_request
from relevo.schemas.decision import FlagKind
from relevo.schemas.errors import unknown
from relevo.schemas.summary import Summary
from relevo.schemas.text import encodable, one_line

T = TypeVar("T")

_OUTSIDER = "/outside"
"""Who raised a flag, if no task did. No task's path starts with a slash."""


class StoreReader:
    """The state that the next coordinator would start from. Only `request` changes the file.

    With `stop_clock`, no time has passed since the last record.
    """

    def __init__(self, path: StorePath, *, stop_clock: bool = False) -> None:
        self._database = database = Database(path)
        if not os.path.exists(database.path):
            raise database.error("there is no such store; check the path, or start a run with this store first")
        self.is_running = lock.is_held(database.path)
        stored = StoredRun(database, database.read())
        setup = stored.setup
        if setup is None:
            raise database.error("the store holds no run yet; start one with it first")
        self.setup = setup
        self._hashing_setup = stored.hashing_setup
        self._seen = len(stored.tables.records)
        self.began_at: float | None = stored.tables.records[0][2] if self._seen else None
        """The wall time of the first record, in seconds since 1970."""
        now = stored.last_time if stop_clock else stored.time_now()
        self.state = state = State(lambda: now)
        stored.restore(state)
        if not self.is_running:
            abandon(state, "crash", "its process died")
        for request in stored.tables.requests[stored.taken :]:
            apply_request(state, request)
        self.unsettled = [effect for effect in state.effects.by_key.values() if state.effects.is_unsettled(effect)]
        self.tasks_in: defaultdict[str, list[TaskState]] = defaultdict(list)
        """By session's name, the tasks that have run in it."""
        for task in state.tasks.by_path.values():
            if task.attempts or task.claims:
                self.tasks_in[task.spec.session].append(task)

    def look_at_files(self, folder: str | None = None) -> None:
        """Flags the `file:` sources that have changed, if the run hashed them.

        A relative path is looked for in `folder`, or else where the run was. If the store has moved, it raises.
        """
        setup = self._hashing_setup
        if setup is None or setup.folder is None:
            return
        if folder is None and setup.store == self._database.path and os.path.isdir(setup.folder):
            folder = setup.folder
        being_edited = {e.call.source for e in self.state.effects.by_key.values() if e.status == "running"}
        paths = {
            name: os.path.join(folder or "", path)
            for name, version in self.state.ledger.watched_versions().items()
            if is_file_version(version) and name not in being_edited
            if (path := path_in(name)) is not None
        }
        files = FileVersions([self._database.path, *setup.own_files])
        if not all(map(os.path.isabs, paths.values())):
            problem = "its files cannot be checked, as the store or its run's folder has moved"
            raise self._database.error(f"{problem}; say where that folder is now with --cwd")
        for name, path in paths.items():
            check_version(self.state, name, files(f"file:{path}"))
        if not self.is_running:
            distrust_unchecked(self.state)

    def session(self, name: str) -> SessionState:
        sessions, task = self.state.sessions.by_name, self.state.tasks.by_path.get(name)
        if name not in sessions and task and task.spec.session in sessions:
            raise self._database.error(f"{name!r} is a task; name its session, which is {task.spec.session!r}")
        return self._named("session", name, sessions)

    def summary(self, session: SessionState | None) -> Summary:
        """A session's summary, or the whole run's."""
        if session:
            return Summarizer(self.state).summarize(session, self.tasks_in[session.name])
        return summarize_run(self.state, self.state.tasks.top_level())

    def flag(self, kind: FlagKind, target: str, why: str) -> Flag:
        """A flag to request. Its target must be known, or a slip of the keyboard would retract nothing in silence."""
        ledger, target = self.state.ledger, encodable(target)
        if kind == "file_changed":
            if target not in ledger.sources and f"file:{target}" in ledger.sources:
                target = f"file:{target}"
            self._named("source", target, ledger.sources)
        else:
            expected = [key for task in self.state.tasks.by_path.values() for key in task.spec.expects]
            self._named("key", target, dict.fromkeys([*ledger.claims, *expected]))
        return Flag(kind, target, encodable(why), by=_OUTSIDER)

    def withdrawal(self, text: str) -> Constraint:
        """A request to withdraw the constraint with this text."""
        self._named("constraint", encodable(text), self.state.constraints)
        return Constraint(encodable(text), withdrawn=True)

    def unsettled_effect(self, name: str) -> EffectState:
        """The effect with this key or, failing that, the only unsettled one of this tool or that is shown so."""
        effects = self.state.effects.by_key
        of_tool = [effect for effect in effects.values() if name in (effect.call.tool, one_line(effect.key))]
        named = [effects[name]] if name in effects else of_tool
        if not named:
            known = [each for e in self.unsettled or effects.values() for each in (e.key, e.call.tool)]
            raise self._database.error(unknown("effect", name, dict.fromkeys(known)))
        match [effect for effect in named if self.state.effects.is_unsettled(effect)]:
            case [effect]:
                return effect
            case []:
                status = named[-1].status.replace("_", " ")
                raise self._database.error(f"the effect {name} is {status}; only an unknown or stale one is resolved")
            case several:
                keys = ", ".join(effect.key for effect in several[:12])
                raise self._database.error(f"several effects of {name} are unsettled; name one by its key: {keys}")

    def retry(self, path: str) -> list[Reopened]:
        """Requests that let a task go again, and each of its subtasks that fell short."""
        task = self._named("task", path, self.state.tasks.by_path)
        if task.is_complete:
            raise self._database.error(f"{path} is complete; to have it run again, flag what has changed")
        if task.is_on_lost_branch:
            raise self._database.error(f"{path} is on a branch that lost, so it does not run again")
        if unknown_effects := self.state.tasks.unknown_effects(task):
            tool = unknown_effects[0].call.tool
            resolve = shlex.join(["relevo", "session", "resolve", tool, "--store", self._database.name])
            raise self._database.error(
                f"nobody knows whether {tool} took effect; "
                f"`{resolve}`, with --happened or --not-happened, lets {path} go on"
            )
        if task.running or task.outcome is None:
            raise self._database.error(f"{path} has not ended yet, so there is nothing to retry")
        short = [each for each in task.subtree(open_branches=True) if each.outcome and not each.is_complete]
        return [Reopened(each.path, "someone asked for a retry") for each in short]

    def request(self, records: Sequence[Flag | Resolved | Reopened | Constraint]) -> None:
        """Leaves records for the coordinator to write, whether it is running now or starts tomorrow."""
        rows = [(None, time.time(), self._seen, *encode(record, set())) for record in records]
        self._database.add_requests(rows)
        for record in records:
            self.state.write(record)

    def _named(self, what: str, name: str, known: Mapping[str, T]) -> T:
        if name not in known:
            raise self._database.error(unknown(what, name, known))
        return known[name]
