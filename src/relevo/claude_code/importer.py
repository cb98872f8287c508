"""Tells the lifecycle engine what a saved session did, with the verbs that any session has.

| In the transcript | In the session |
|---|---|
| a file that the agent knows | an observation, and a finding that rests on it |
| a file that differs now, also one that only a subagent saw | a `file_changed` flag |
| a remark | a hypothesis; its sentences that may repeat a changed file are another, which rests on that file |
| a conclusion that the user refutes | a hypothesis and a `hypothesis_refuted` flag |
| an unfinished subagent | a session of its own, whose outcome has an error |
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from relevo.agents.errors import ToolError
from relevo.agents.session import Lifecycle, StandaloneSession, public
from relevo.agents.state import ClaimRecord, RunBegan, State
from relevo.claude_code.conversation import Conversation, Subagent, subagents
from relevo.claude_code.saved_session import SavedSession
from relevo.claude_code.staleness.compare import FileComparison
from relevo.claude_code.staleness.messages import Change, Remark, blank_out
from relevo.claude_code.transcript.rows import as_text
from relevo.schemas.outcome import ErrorKind, Outcome
from relevo.schemas.text import one_line

MAIN = "session"
_MAX_GOAL_CHARS = 2000
_MAX_NAME_CHARS = 60
_MAX_CHANGED_BYTES = 4 * 2**20
_MAX_ERROR_CHARS = 200
_ERROR_KINDS: dict[ErrorKind, str] = {
    "overflow": r"prompt is too long|too large|context (?:window|limit)",
    "rate_limit": r"\b(?:429|529)\b|overloaded|(?:rate|usage).limit|limit reached|hit your .*limit|extra usage",
    "denied": r"\b40[13]\b|doesn't want to proceed|denied|api key|logged in|oauth|credit balance",
    "timeout": r"timed out|timeout",
    "incomplete": r"turn limit|report was empty",
    "cancelled": r"interrupt|killed|stopped|never reported|session ended",
}


class _ChangedFile(NamedTuple):
    """A file that is no longer as a session saw it."""

    file: FileComparison
    source: str
    """Empty if the session has only a subagent's report of it."""
    seen_by: str


class ImportedSession:
    """A saved session and its unfinished subagents, as sessions of the lifecycle engine."""

    def __init__(self, saved: SavedSession, now: float, refuted: Sequence[str]) -> None:
        self.unfinished: list[Outcome] = []
        self.second_hand: list[FileComparison] = []
        """The files that have changed since a subagent saw them. The session holds only its report."""
        self.stale_launches: list[str] = []
        """The calls that started those subagents."""
        self.unmatched = dict.fromkeys(refuted)
        """The refuted conclusions that no remark was found to hold."""
        self.withheld: Counter[str] = Counter()
        """How many whole remarks, and sentences of others, are kept from the summary because they may be stale."""
        self.said_at: dict[str, int] = {}
        """The position of each of the main agent's remarks, by its key."""
        conversation = saved.conversation
        self._time = saved.transcript.modified_at if conversation.active_at is None else conversation.active_at
        self._project = saved.project
        self._refuted = refuted
        self._files = saved.files
        self._salvaged: list[ClaimRecord] = []
        self.state = State(lambda: self._time)
        first = conversation.requests.first
        self.state.write(RunBegan(MAIN, one_line(first.text if first else "", _MAX_GOAL_CHARS), "default", None))
        self._lifecycle = Lifecycle(self.state)
        self.session = StandaloneSession(self._lifecycle, MAIN)
        self._changed = _observe(self.session, saved.files)
        for subagent in subagents(saved.transcript, conversation.launches):
            self._delegate(subagent, saved.files_of(subagent))
        self.changed_under_reports = saved.changed_under_reports(self.second_hand)
        for file in self.changed_under_reports:
            self.session.observe(f"file:{file.name}")
            self.session.changed(f"file:{file.name}", f"since a subagent saw it, {file.why}")
        self._conclude(conversation)
        self._time = now

    @cached_property
    def changes(self) -> list[Change]:
        """The changes to files, the smallest first, as far as they fit in memory at once."""
        changes, size = [], 0
        for file in sorted(self._all_changed, key=lambda file: len(file.view.known)):
            change = self._change(file)
            size += len(change.before) + len(change.after)
            if size > _MAX_CHANGED_BYTES:
                break
            changes.append(change)
        return changes

    @property
    def has_every_change(self) -> bool:
        return len(self.changes) == len(self._all_changed)

    def blank_out(self, text: str) -> str:
        return blank_out(text, self.changes, self._refuted)

    def safe_sentences(self, remark: Remark) -> set[int]:
        """The sentences of any remark of the main agent that may be handed on."""
        if self.unmatched or not self.has_every_change:
            return set()
        safe = remark.everything - remark.outdated
        unchanged = _unchanged(self._files)
        for change in self.changes:
            safe -= remark.resting_on(change, unchanged)
        return safe.difference(*map(remark.saying, self._refuted))

    @property
    def _all_changed(self) -> list[FileComparison]:
        return [*(each.file for each in self._changed), *self.second_hand]

    def _delegate(self, subagent: Subagent, files: Sequence[FileComparison]) -> None:
        self.second_hand += [file for file in files if file.status == "changed"]
        if any(file.status == "changed" for file in files):
            self.stale_launches.append(subagent.launch.call_id)
        if subagent.ending.problem:
            self.unfinished.append(self._salvage(subagent, files))

    def _salvage(self, subagent: Subagent, files: Sequence[FileComparison]) -> Outcome:
        launch, ending, conversation = subagent
        agent, problem = StandaloneSession(self._lifecycle, self._free_name(launch.description)), ending.problem
        retracted = self.state.ledger.retractions
        if conversation:
            # It can also repeat what its parent told it.
            changed = [*_observe(agent, files), *self._changed]
            claims = self._suppose(agent, self._unrefuted(conversation.messages.remarks), changed, files)
            self._salvaged += [claim for claim in claims if claim not in retracted]
            if _kind(problem) in ("crash", "cancelled"):
                problem = conversation.api_error or problem
        else:
            # With no record of what it read, its report cannot be vouched for, and stays out of the summary.
            claims = self._suppose(agent, self._unrefuted([Remark(ending.report)]), [], [])
        attempted = f"working on: {one_line(launch.prompt or launch.description, _MAX_ERROR_CHARS)}"
        return _for_the_user(agent.outcome(_error(problem)), attempted, [c for c in claims if c in retracted])

    def _conclude(self, conversation: Conversation) -> None:
        main = self.session
        remarks = self._unrefuted(conversation.messages.remarks)
        # A refuted conclusion that cannot be found may be any of them, in other words.
        if not self.unmatched:
            self._lifecycle.add_to_context(self.state.sessions.by_name[MAIN], self._salvaged)
            reported = [_ChangedFile(file, "", "") for file in self.second_hand]
            self._suppose(main, remarks, [*self._changed, *reported], self._files)
        for number, text in enumerate(self._refuted, 1):
            main.suppose(f"refuted {number}", text, because=[])
            main.refute(f"refuted {number}", "the user knows it to be wrong")
        tokens = conversation.context_tokens if conversation.compacted_to is None else conversation.compacted_to
        main.spend(tokens)
        _end(main, conversation)

    def _suppose(
        self,
        agent: StandaloneSession,
        remarks: dict[Remark, set[int]],
        changed: Sequence[_ChangedFile],
        files: Sequence[FileComparison],
    ) -> list[ClaimRecord]:
        """Makes claims of the given sentences of each remark. `files` are all that the agent saw."""
        safe = {remark: set(sentences) for remark, sentences in remarks.items()}
        premises: dict[Remark, list[str]] = {remark: [] for remark in remarks}
        unchanged = _unchanged(files)
        for file, source, seen_by in changed:
            unsuspected = [remark for remark in remarks if safe[remark]]
            if not unsuspected:
                break
            change = self._change(file)
            for remark in unsuspected:
                is_first_hand = seen_by == agent.name
                suspect = remark.resting_on(change, unchanged) if is_first_hand else remark.repeating(change.removed)
                if suspect & safe[remark] and source:
                    premises[remark].append(source)
                safe[remark] -= suspect

        claims = self.state.journal.of(ClaimRecord)
        before = len(claims)
        for number, (remark, sentences) in enumerate(remarks.items(), 1):
            key = f"{'said' if agent is self.session else agent.name} {number}"
            stale = sentences - safe[remark]
            if agent is self.session:
                self.said_at[key] = remark.position
            if safe[remark]:
                agent.suppose(key, remark.only(safe[remark]), because=[])
                self.withheld += Counter(sentence=len(stale | remark.outdated))
                key += ", the rest"
            else:
                self.withheld["remark"] += 1
            if premises[remark]:
                agent.suppose(key, remark.only(stale), premises[remark])
        return claims[before:]

    def _change(self, file: FileComparison) -> Change:
        return Change(file.path, file.view.known, self._project.text_now(file))

    def _unrefuted(self, remarks: Iterable[Remark]) -> dict[Remark, set[int]]:
        """The sentences of each remark that are neither refuted nor outdated, if it has any."""
        standing = {}
        for remark in remarks:
            sentences = remark.everything - remark.outdated
            for text in self._refuted:
                if wrong := remark.saying(text):
                    self.unmatched.pop(text, None)
                    sentences -= wrong
            if sentences:
                standing[remark] = sentences
            elif remark.outdated:
                self.withheld["remark"] += 1
        return standing

    def _free_name(self, description: str) -> str:
        name = first = one_line(description.replace("/", " "), _MAX_NAME_CHARS).strip() or "subagent"
        number = 1
        while name in self.state.tasks.by_path:
            number += 1
            name = f"{first} ({number})"
        return name


def _observe(session: StandaloneSession, files: Iterable[FileComparison]) -> list[_ChangedFile]:
    """Records what a session has read. Flags the files that have changed, and returns those."""
    changed = []
    for file in files:
        # Two agents may have seen two versions of a file, and only one of them be out of date.
        source = f"file:{file.name}" if session.name == MAIN else f"file:{file.name} as {session.name} saw it"
        session.observe(source)
        if file.status != "unknown":
            session.confirm(file.name, _as_seen(file), because=[source])
        if file.status == "changed":
            session.changed(source, file.why)
            changed.append(_ChangedFile(file, source, session.name))
    return changed


def _unchanged(files: Iterable[FileComparison]) -> Callable[[str], bytes]:
    """Gives the text of a path if it is still as it was seen, and otherwise nothing."""
    views = {file.path: file.view for file in files if file.status == "same"}
    return lambda path: views[path].known if path in views else b""


def _for_the_user(outcome: Outcome, attempted: str, stale: Sequence[ClaimRecord]) -> Outcome:
    """A person can weigh a stale finding, so it is marked here, where a summary would withhold it."""
    assert outcome.error
    marked = [public(claim).model_copy(update={"text": f"(may be stale) {claim.text}"}) for claim in stale]
    changes = {
        "hypotheses": [*outcome.hypotheses, *marked],
        "pending": [key for key in outcome.pending if all(key != claim.key for claim in stale)],
        "error": outcome.error.model_copy(update={"attempted": attempted}),
    }
    return outcome.model_copy(update=changes)


def _as_seen(file: FileComparison) -> str:
    if file.view.is_written:
        return "edited, and still as it was left"
    return "read, and unchanged since" if file.view.whole is not None else "partly read, and those lines are unchanged"


def _end(session: StandaloneSession, conversation: Conversation) -> None:
    call = conversation.interrupted_call
    if conversation.api_error:
        session.outcome(_error(conversation.api_error))
    elif call:
        purpose = one_line(as_text(call.arguments.get("description")), _MAX_NAME_CHARS)
        message = "the session ended first, so it may or may not have run" + (f" ({purpose})" if purpose else "")
        session.outcome(ToolError("cancelled", message), tool=one_line(call.tool, _MAX_NAME_CHARS))


def _error(problem: str) -> ToolError:
    return ToolError(_kind(problem), one_line(problem, _MAX_ERROR_CHARS))


def _kind(problem: str) -> ErrorKind:
    return next((kind for kind, words in _ERROR_KINDS.items() if re.search(words, problem, re.IGNORECASE)), "crash")
