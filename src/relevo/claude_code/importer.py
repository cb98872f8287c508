"""Writes a recorded session into a journal, as though the coordinator had run it.

| In the transcript | In the journal |
|---|---|
| a file that the agent knows | a call with a source, and a finding that rests on it |
| a file that differs now | a `file_changed` flag |
| a remark | a hypothesis, resting on the changed files that it may repeat |
| a conclusion that the user refutes | a hypothesis and a `hypothesis_refuted` flag |
| an unfinished subagent | a task with its own session, whose attempt ends in an error |
"""

import re
from collections.abc import Iterable, Sequence

from relevo.agents.errors import Failure
from relevo.agents.session.outcomes import conclude
from relevo.agents.state.ledger import public
from relevo.agents.state.records import (
    Call,
    Claim,
    Declared,
    Ended,
    Entry,
    Flag,
    Returned,
    RunBegan,
    Session,
    Spent,
    Started,
)
from relevo.agents.state.state import State
from relevo.claude_code.conversation import Conversation, Subagent, subagents
from relevo.claude_code.saved_session import SavedSession
from relevo.claude_code.staleness.compare import FileComparison
from relevo.claude_code.staleness.messages import Remark, RemovedText, as_remark
from relevo.claude_code.transcript.rows import as_text
from relevo.schemas.outcome import ClaimKind, ErrorKind, Outcome
from relevo.schemas.text import encodable, one_line

MAIN = "session"
_MAX_GOAL_CHARS = 2000
_MAX_NAME_CHARS = 60
_MAX_ERROR_CHARS = 200
_ERROR_KINDS: dict[ErrorKind, str] = {
    "overflow": r"prompt is too long|context (?:window|limit)",
    "rate_limit": r"\b(?:429|529)\b|overloaded|(?:rate|usage).limit",
    "denied": r"\b40[13]\b|doesn't want to proceed|denied",
    "timeout": r"timed out|timeout",
    "incomplete": r"turn limit",
    "cancelled": r"interrupt|killed|stopped|never reported|session ended",
}


class _Agent:
    """Writes the records of one agent's only attempt."""

    def __init__(self, state: State, task: str) -> None:
        self.task = task
        self._state = state
        self._write = state.journal.write
        self._calls = 0
        self._write(Declared(task, task))
        self.session: Session = state.sessions.open(task)
        self._write(Started(task, 1, self.session))

    def call(self, tool: str, source: str | None = None, error: ErrorKind | None = None) -> Call:
        self._calls += 1
        call = self._write(Call(self.task, 1, self.session, self._calls, tool, source))
        self._write(Returned(call, error))
        return call

    def claim(self, key: str, kind: ClaimKind, text: str, because: Sequence[Entry] = ()) -> Claim:
        return self._write(Claim(self.task, 1, self.session, "", key, kind, text, because))

    def observe(self, files: Iterable[FileComparison]) -> list[tuple[FileComparison, Call]]:
        """Flags the files that have changed, and returns them with their observations."""
        changed = []
        for file in files:
            # Two agents may have seen two versions of a file, and only one of them be out of date.
            name = encodable(file.name)
            source = f"file:{name}" if self.task == MAIN else f"file:{name} as {self.task} saw it"
            call = self.call("Read", source)
            if file.status != "unknown":
                self.claim(name, "finding", _as_seen(file), [call])
            if file.status == "changed":
                self._write(Flag("file_changed", source, file.why))
                changed.append((file, call))
        return changed

    def end(self, failure: Failure | None) -> Outcome:
        outcome = conclude(self._state, self._state.progress.jobs[self.task], failure, [])
        self._write(Ended(outcome))
        return outcome


class Journaled:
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
        self._salvaged: list[Claim] = []
        self.state = State(lambda: self._time)
        self.state.journal.write(RunBegan(MAIN, one_line(conversation.first_request, _MAX_GOAL_CHARS), "default", None))
        self._main = _Agent(self.state, MAIN)
        self.session = self._main.session
        self._changed = self._main.observe(saved.files)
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
        agent, problem = _Agent(self.state, self._free_name(launch.description)), ending.problem
        if conversation:
            # It can also repeat what its parent told it.
            changed = [*agent.observe(files), *self._changed]
            claims = self._suppose(agent, agent.task, conversation.messages.remarks, changed)
            self._salvaged += [claim for claim in claims if not claim.retractions]
            if _kind(problem) in ("crash", "cancelled"):
                problem = conversation.api_error or problem
        else:
            # With no record of what it read, its report cannot be vouched for, and stays out of the summary.
            claims = self._suppose(agent, agent.task, filter(None, [as_remark(ending.report)]), [])
        attempted = f"working on: {one_line(launch.prompt or launch.description, _MAX_ERROR_CHARS)}"
        return _for_the_user(agent.end(_failure(problem)), attempted, [c for c in claims if c.retractions])

    def _conclude(self, conversation: Conversation) -> None:
        main, write = self._main, self.state.journal.write
        remarks = [remark for remark in conversation.messages.remarks if not self._is_refuted(remark)]
        for file in self.second_hand:
            echoes = self._echoes(file, remarks, is_first_hand=False)
            self.withheld += len(echoes)
            remarks = [remark for remark in remarks if remark not in echoes]
        # A refuted conclusion that cannot be found may be any of them, in other words.
        if not self.unmatched:
            self.state.sessions.brief(self.session, self._salvaged)
            self._suppose(main, "said", remarks, self._changed)
        for number, text in enumerate(self._refuted, 1):
            claim = main.claim(f"refuted {number}", "hypothesis", text)
            write(Flag("hypothesis_refuted", claim.key, "the user knows it to be wrong"))
        tokens = conversation.context_tokens if conversation.compacted_to is None else conversation.compacted_to
        write(Spent(main.session, tokens))
        main.end(_last_failure(main, conversation))

    def _suppose(
        self, agent: _Agent, label: str, remarks: Iterable[Remark], changed: Sequence[tuple[FileComparison, Call]]
    ) -> list[Claim]:
        premises: dict[Remark, list[Entry]] = {remark: [] for remark in remarks if not self._is_refuted(remark)}
        for file, call in changed:
            unsuspected = [remark for remark, because in premises.items() if not because]
            for remark in self._echoes(file, unsuspected, is_first_hand=call.task == agent.task):
                premises[remark].append(call)
                self.withheld += 1
        numbered = enumerate(premises.items(), 1)
        return [agent.claim(f"{label} {n}", "hypothesis", remark.text, because) for n, (remark, because) in numbered]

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
        while name in self.state.progress.jobs:
            number += 1
            name = f"{first} ({number})"
        return name


def _for_the_user(outcome: Outcome, attempted: str, stale: Sequence[Claim]) -> Outcome:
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


def _last_failure(agent: _Agent, conversation: Conversation) -> Failure | None:
    if conversation.api_error:
        return _failure(conversation.api_error)
    if use := conversation.interrupted_call:
        purpose = one_line(as_text(use.arguments.get("description")), _MAX_NAME_CHARS)
        message = f"the session ended first, so it may or may not have run{f' ({purpose})' if purpose else ''}"
        return Failure("cancelled", message, agent.call(one_line(use.tool, _MAX_NAME_CHARS), error="cancelled"))
    return None


def _failure(problem: str) -> Failure:
    return Failure(_kind(problem), one_line(problem, _MAX_ERROR_CHARS))


def _kind(problem: str) -> ErrorKind:
    return next((kind for kind, words in _ERROR_KINDS.items() if re.search(words, problem, re.IGNORECASE)), "crash")
