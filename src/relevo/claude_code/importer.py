"""Tells the lifecycle engine what a saved session did, with the verbs that any session has.

| In the transcript | In the session |
|---|---|
| a file that the agent knows | an observation, and a finding that rests on it |
| a file that differs now | a `file_changed` flag |
| a remark | a hypothesis, resting on the changed files that it may repeat |
| a conclusion that the user refutes | a hypothesis and a `hypothesis_refuted` flag |
| an unfinished subagent | a session of its own, whose outcome has an error |
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from relevo.agents.errors import ToolError
from relevo.agents.session import Lifecycle, StandaloneSession, public
from relevo.agents.state import ClaimRecord, RunBegan, State
from relevo.claude_code.conversation import Conversation, Subagent, subagents
from relevo.claude_code.saved_session import SavedSession
from relevo.claude_code.staleness.compare import FileComparison
from relevo.claude_code.staleness.messages import Remark, RemovedText, as_remark
from relevo.claude_code.transcript.rows import as_text
from relevo.schemas.outcome import ErrorKind, Outcome
from relevo.schemas.text import one_line

MAIN = "session"
_MAX_GOAL_CHARS = 2000
_MAX_NAME_CHARS = 60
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
    seen_by: str


class ImportedSession:
    """A saved session and its unfinished subagents, as sessions of the lifecycle engine."""

    def __init__(self, saved: SavedSession, now: float, refuted: Sequence[str]) -> None:
        self.unfinished: list[Outcome] = []
        self.second_hand: list[FileComparison] = []
        """The files that have changed since a subagent saw them. The session holds only its report."""
        self.unmatched = dict.fromkeys(refuted)
        """The refuted conclusions that no remark was found to hold."""
        self.withheld = 0
        """How many remarks are kept from the summary because they may be stale."""
        conversation = saved.conversation
        self._time = saved.transcript.modified_at if conversation.active_at is None else conversation.active_at
        self._project = saved.project
        self._refuted = refuted
        self._salvaged: list[ClaimRecord] = []
        self.state = State(lambda: self._time)
        self.state.write(RunBegan(MAIN, one_line(conversation.first_request, _MAX_GOAL_CHARS), "default", None))
        self._lifecycle = Lifecycle(self.state)
        self.session = StandaloneSession(self._lifecycle, MAIN)
        self._changed = _observe(self.session, saved.files)
        for subagent in subagents(saved.transcript, conversation.launches):
            self._delegate(subagent)
        self._conclude(conversation)
        self._time = now

    def _delegate(self, subagent: Subagent) -> None:
        files = list(self._project.compare(subagent.conversation.observations.files if subagent.conversation else {}))
        self.second_hand += [file for file in files if file.status == "changed"]
        if subagent.ending.problem:
            self.unfinished.append(self._salvage(subagent, files))

    def _salvage(self, subagent: Subagent, files: Sequence[FileComparison]) -> Outcome:
        launch, ending, conversation = subagent
        agent, problem = StandaloneSession(self._lifecycle, self._free_name(launch.description)), ending.problem
        retracted = self.state.ledger.retractions
        if conversation:
            # It can also repeat what its parent told it.
            changed = [*_observe(agent, files), *self._changed]
            claims = self._suppose(agent, agent.name, conversation.messages.remarks, changed)
            self._salvaged += [claim for claim in claims if claim not in retracted]
            if _kind(problem) in ("crash", "cancelled"):
                problem = conversation.api_error or problem
        else:
            # With no record of what it read, its report cannot be vouched for, and stays out of the summary.
            claims = self._suppose(agent, agent.name, filter(None, [as_remark(ending.report)]), [])
        attempted = f"working on: {one_line(launch.prompt or launch.description, _MAX_ERROR_CHARS)}"
        return _for_the_user(agent.outcome(_error(problem)), attempted, [c for c in claims if c in retracted])

    def _conclude(self, conversation: Conversation) -> None:
        main = self.session
        remarks = [remark for remark in conversation.messages.remarks if not self._is_refuted(remark)]
        for file in self.second_hand:
            echoes = self._echoes(file, remarks, is_first_hand=False)
            self.withheld += len(echoes)
            remarks = [remark for remark in remarks if remark not in echoes]
        # A refuted conclusion that cannot be found may be any of them, in other words.
        if not self.unmatched:
            self._lifecycle.add_to_context(self.state.sessions.by_name[MAIN], self._salvaged)
            self._suppose(main, "said", remarks, self._changed)
        for number, text in enumerate(self._refuted, 1):
            main.suppose(f"refuted {number}", text, because=[])
            main.refute(f"refuted {number}", "the user knows it to be wrong")
        tokens = conversation.context_tokens if conversation.compacted_to is None else conversation.compacted_to
        main.spend(tokens)
        _end(main, conversation)

    def _suppose(
        self, agent: StandaloneSession, label: str, remarks: Iterable[Remark], changed: Sequence[_ChangedFile]
    ) -> list[ClaimRecord]:
        premises: dict[Remark, list[str]] = {remark: [] for remark in remarks if not self._is_refuted(remark)}
        for file, source, seen_by in changed:
            unsuspected = [remark for remark, because in premises.items() if not because]
            for remark in self._echoes(file, unsuspected, is_first_hand=seen_by == agent.name):
                premises[remark].append(source)
                self.withheld += 1
        claims = self.state.journal.of(ClaimRecord)
        before = len(claims)
        for number, (remark, because) in enumerate(premises.items(), 1):
            agent.suppose(f"{label} {number}", remark.text, because)
        return claims[before:]

    def _echoes(self, file: FileComparison, remarks: Sequence[Remark], *, is_first_hand: bool) -> list[Remark]:
        """The remarks that may repeat what a changed file used to hold."""
        if not remarks:
            return []
        removed = RemovedText(file.view.known, self._project.text_now(file))
        return [
            each for each in remarks if (is_first_hand and each.concerns(file.path)) or removed.is_repeated_by(each)
        ]

    def _is_refuted(self, remark: Remark) -> bool:
        matches = [text for text in self._refuted if remark.says(text)]
        for text in matches:
            self.unmatched.pop(text, None)
        return bool(matches)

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
