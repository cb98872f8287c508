"""What a session and its subagents found, sorted into what may be handed on and what may not.

Every text that leaves here has been through `shown`, which takes credentials out before it shortens anything.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from relevo.claude_code.activity import Activity
from relevo.claude_code.remarks import Remark, may_say, quotes, resting_on
from relevo.claude_code.saved_session import SavedSession
from relevo.claude_code.staleness.compare import FileComparison
from relevo.claude_code.transcript.rows import as_text
from relevo.claude_code.transcript.subagents import (
    PLACEHOLDERS,
    SUBAGENT_TOOLS,
    Launch,
    Problem,
    problem_in,
)
from relevo.schemas.outcome import Claim, Error, Outcome, Where
from relevo.schemas.secrets import scrub_text
from relevo.schemas.text import encodable, one_line

_MAX_NAME_CHARS = 60
_MAX_ERROR_CHARS = 200
_MAX_REMARK_CHARS = 8000


def shown(text: str, limit: int) -> str:
    """A text on one line, without credentials. If it is too long, its middle is left out."""
    text = " ".join(scrub_text(text).split())
    if len(text) > limit:
        head = limit * 2 // 3
        text = f"{text[:head]} [{len(text) - limit:,} characters not shown] {text[head - limit :]}"
    return one_line(text)


class Findings:
    """`refuted` are the conclusions that the user knows to be wrong."""

    def __init__(self, saved: SavedSession, refuted: Sequence[str]) -> None:
        self.saved = saved
        self.refuted = refuted
        self.unfinished: list[Outcome] = []
        self.salvaged: list[Claim] = []
        """What unfinished subagents said, as far as it may be handed on."""
        self.unmatched = list(refuted)
        """The refuted conclusions that no remark holds. Any remark may then say one in other words."""
        self.withheld = 0
        """How many remarks may be stale."""
        for launch, activity, files in saved.subagents:
            if problem := _problem(launch, activity):
                self._salvage(launch, activity, files, problem)
        own = saved.activity.remarks
        remarks = self._unrefuted(own.kept)
        stale = self.stale(remarks)
        self.withheld += len(stale)
        numbered = enumerate(own.kept, own.total - len(own.kept) + 1)
        self.remarks = {each: _hypothesis(f"said {number}", each) for number, each in numbered if each in remarks}
        """The main agent's remarks that may be handed on."""
        for remark in remarks if self.unmatched else stale:
            del self.remarks[remark]
        if self.unmatched:
            self.salvaged.clear()

    def stale(self, remarks: Sequence[Remark]) -> set[Remark]:
        """Those of the main agent's remarks that may rest on a change, to its own files or to a subagent's."""
        sources = [(file, file.view.read_at) for file in self.saved.files]
        sources += [(file, launch.heard_at) for file, launch in self.saved.second_hand]
        return self._stale(remarks, sources)

    @cached_property
    def last_error(self) -> Error | None:
        activity = self.saved.activity
        if activity.api_error:
            return _error(problem_in(activity.api_error), "asking the model", Where(task="session"))
        for call in activity.running.values():
            if call.tool not in SUBAGENT_TOOLS:
                tool, purpose = one_line(call.tool, _MAX_NAME_CHARS), as_text(call.arguments.get("description"))
                message = "the session ended first, so it may or may not have run" + (
                    f" ({purpose})" if purpose else ""
                )
                return _error(Problem("cancelled", message), f"calling {tool}", Where(task="session", tool=tool))
        return None

    def _salvage(
        self, launch: Launch, activity: Activity | None, files: list[FileComparison], problem: Problem
    ) -> None:
        name = self._free_name(as_text(launch.use.arguments.get("description")) or launch.prompt)
        remarks = self._unrefuted(activity.remarks.kept if activity else [Remark(launch.partial, 0, 0)])
        # It can also repeat what its parent told it.
        sources = [(file, file.view.read_at) for file in files] + [(file, []) for file in self.saved.changed]
        stale = self._stale(remarks, sources)
        claims = {remark: _hypothesis(f"{name} {number}", remark, name) for number, remark in enumerate(remarks, 1)}
        if activity:  # With no record of what it read, its words cannot be vouched for.
            self.salvaged += [claim for remark, claim in claims.items() if remark not in stale]
            self.withheld += len(stale)
        for remark in stale:  # A person can weigh a stale finding, so here it is only marked.
            claims[remark] = claims[remark].model_copy(update={"text": f"(may be stale) {claims[remark].text}"})
        confirmed = [as_claim(file) for file in files if file.status == "same"]
        outcome = Outcome(
            task=name,
            attempt=1,
            status="partial" if confirmed or claims else "failed",
            confirmed=confirmed,
            hypotheses=list(claims.values()),
            pending=[encodable(file.name) for file in files if file.status == "changed"],
            error=_error(problem, f"working on: {shown(launch.prompt, _MAX_ERROR_CHARS)}", Where(task=name)),
            children=[],
        )
        self.unfinished.append(outcome)

    def _stale(self, remarks: Sequence[Remark], sources: Iterable[tuple[FileComparison, list[int]]]) -> set[Remark]:
        stale: set[Remark] = set()
        for file, read_at in sources:
            stale |= resting_on(file, self.saved.project, [each for each in remarks if each not in stale], read_at)
        return stale

    def _unrefuted(self, remarks: Iterable[Remark]) -> list[Remark]:
        remarks = [remark for remark in remarks if remark.text]
        self.unmatched = [text for text in self.unmatched if not any(quotes(each.text, text) for each in remarks)]
        return [remark for remark in remarks if not any(may_say(remark.text, text) for text in self.refuted)]

    def _free_name(self, description: str) -> str:
        name = first = one_line(scrub_text(description).replace("/", " "), _MAX_NAME_CHARS).strip() or "subagent"
        taken, number = {outcome.task for outcome in self.unfinished}, 1
        while name in taken:
            number += 1
            name = f"{first} ({number})"
        return name


def as_claim(file: FileComparison) -> Claim:
    """That a file is still as the agent saw it."""
    text = "read, and unchanged since" if file.view.whole is not None else "partly read, and those lines are unchanged"
    text = "edited, and still as it was left" if file.view.is_written else text
    return Claim(key=encodable(file.name), kind="finding", text=text)


def _problem(launch: Launch, activity: Activity | None) -> Problem | None:
    """Where a subagent's own rows survive, they settle whether its report is the model's words or an error."""
    problem = launch.problem
    if activity is None:
        return problem
    if activity.api_error:
        is_vague = problem is not None and problem.kind in ("crash", "cancelled")
        return problem_in(activity.api_error) if is_vague or launch.report == activity.api_error.strip() else problem
    last = activity.remarks.latest
    has_answered = last and last.position == activity.remarks.answered_at and last.message not in PLACEHOLDERS
    # Some versions leave the report out of a notice.
    return None if last and has_answered and launch.report in ("", last.message) else problem


def _hypothesis(key: str, remark: Remark, task: str = "") -> Claim:
    return Claim(key=key, kind="hypothesis", text=shown(remark.text, _MAX_REMARK_CHARS), task=task)


def _error(problem: Problem, attempted: str, where: Where) -> Error:
    message = shown(problem.message, _MAX_ERROR_CHARS)
    return Error(
        kind=problem.kind, message=message, attempted=attempted, where=where, retryable=problem.kind != "denied"
    )
