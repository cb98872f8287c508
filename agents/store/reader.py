"""A store as seen from outside its run: what its sessions hold and are worth now, and ways to tell it news."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from relevo.agents.policy.builtin import ask
from relevo.agents.session.lifecycle import with_causes
from relevo.agents.session.outcomes import abandon
from relevo.agents.session.sources import file_version, look
from relevo.agents.session.summary import summarize_run, summarize_session
from relevo.agents.state.effects import Effect
from relevo.agents.state.records import Flag, Resolved, Session
from relevo.agents.state.state import State
from relevo.agents.state.tasks import Job
from relevo.agents.store import lock
from relevo.agents.store.database import Database, StorePath
from relevo.agents.store.format import encode
from relevo.agents.store.recovery import Stored, is_unsettled, take_request
from relevo.schemas.decision import Decision, FlagKind, Policy
from relevo.schemas.errors import unknown
from relevo.schemas.summary import Summary
from relevo.schemas.text import encodable

T = TypeVar("T")

_OUTSIDER = "/outside"
"""Who raised a flag, if no task did. No task's path starts with a slash."""


class Snapshot:
    """The state that the next coordinator would start from. Only `request` changes the file."""

    def __init__(self, path: StorePath) -> None:
        self._database = database = Database(path)
        if not os.path.exists(database.path):
            raise database.error("there is no such store; check the path, or start a run with this store first")
        self.is_running = lock.is_held(database.path)
        stored = Stored(database, database.read())
        if (host := stored.host) is None:
            raise database.error("the store holds no run yet; start one with it first")
        self.host = host
        self._seen = len(stored.tables.records)
        now = stored.time_now()
        self.state = state = State(lambda: now)
        stored.restore(state)
        if not self.is_running:
            abandon(state, "crash", "its process died")
        for request in stored.tables.requests[stored.taken :]:
            take_request(state, request)
        self.unsettled = [effect for effect in state.effects.by_key.values() if is_unsettled(effect)]
        self.jobs_in: defaultdict[str, list[Job]] = defaultdict(list)
        """By session's name, the tasks that have run in it."""
        for job in state.progress.jobs.values():
            if job.attempts:
                self.jobs_in[job.terms.session].append(job)

    def look_at_files(self, folder: str | None = None) -> list[str]:
        """Flags the `file:` sources that have changed, if the run hashed them. Returns warnings.

        A relative path is looked for in `folder`, or else where the run was. If the store has moved, that is unknown.
        """
        if self.host.folder is None:
            return []
        if folder is None and self.host.store == self._database.path and os.path.isdir(self.host.folder):
            folder = self.host.folder
        being_edited = {e.call.source for e in self.state.effects.by_key.values() if e.status == "running"}
        paths = {
            name: os.path.join(folder or "", name.removeprefix("file:"))
            for name, source in self.state.ledger.versioned.items()
            if source.watching and name.startswith("file:") and name not in being_edited
        }
        found = {name: file_version(f"file:{path}") for name, path in paths.items() if os.path.isabs(path)}
        for name in found:
            look(self.state, found.get, name)
        if len(found) < len(paths):
            return ["files were not checked, as the store or its run's folder has moved; give that folder with --cwd"]
        return []

    def session(self, name: str) -> Session:
        sessions, job = self.state.sessions.by_name, self.state.progress.jobs.get(name)
        if name not in sessions and job and job.terms.session in sessions:
            raise self._database.error(f"{name!r} is a task; name its session, which is {job.terms.session!r}")
        return self._named("session", name, sessions)

    def decide(self, session: Session, policy: Policy, alternatives: int = 0) -> Decision:
        answer = ask(policy, self.state.sessions.signals(session, alternatives))
        reasons = with_causes(answer.reasons, session.retractions)
        return Decision(task=session.name, action=answer.action, reasons=reasons)

    def summary(self, session: Session | None) -> Summary:
        """A session's summary, or the whole run's."""
        if session:
            return summarize_session(self.state, session, self.jobs_in[session.name])
        return summarize_run(self.state, [job for job in self.state.progress.jobs.values() if not job.parent])

    def flag(self, kind: FlagKind, target: str, why: str) -> Flag:
        """A flag to request. Its target must be known, or a slip of the keyboard would retract nothing in silence."""
        ledger, target = self.state.ledger, encodable(target)
        if kind == "file_changed":
            if target not in ledger.sources and f"file:{target}" in ledger.sources:
                target = f"file:{target}"
            self._named("source", target, ledger.sources)
        else:
            expected = [key for job in self.state.progress.jobs.values() for key in job.terms.expects]
            self._named("key", target, dict.fromkeys([*ledger.claims, *expected]))
        return Flag(kind, target, encodable(why), by=_OUTSIDER)

    def unsettled_effect(self, name: str) -> Effect:
        """The effect with this key or, failing that, the only unsettled one of this tool."""
        effects = self.state.effects.by_key
        of_tool = [effect for effect in effects.values() if effect.call.tool == name]
        named = [effects[name]] if name in effects else of_tool
        if not named:
            known = [each for e in self.unsettled or effects.values() for each in (e.key, e.call.tool)]
            raise self._database.error(unknown("effect", name, dict.fromkeys(known)))
        match [effect for effect in named if is_unsettled(effect)]:
            case [effect]:
                return effect
            case []:
                status = named[-1].status.replace("_", " ")
                raise self._database.error(f"the effect {name} is {status}; only an unknown or stale one is resolved")
            case several:
                keys = ", ".join(effect.key for effect in several[:12])
                raise self._database.error(f"several effects of {name} are unsettled; name one by its key: {keys}")

    def request(self, records: Sequence[Flag | Resolved]) -> None:
        """Leaves records for the coordinator to write, whether it is running now or starts tomorrow."""
        rows = [(None, time.time(), self._seen, *encode(record, set())) for record in records]
        with self._database.explained(), self._database.connect() as connection:
            self._database.append(connection, requests=rows)
        for record in records:
            self.state.journal.write(record)

    def _named(self, what: str, name: str, known: Mapping[str, T]) -> T:
        if name not in known:
            raise self._database.error(unknown(what, name, known))
        return known[name]
