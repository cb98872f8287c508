"""Reads Claude Code transcripts as work. A stretch is a turn, and a step is a request.

A bill counts every request, so an abandoned branch counts too. A request is known by its message's id, which repeats
on each block of the reply and in each fork of the session. A step is named for the tool whose result it reads, since
that result is what it adds to the context.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from relevo.claude_code.transcript.reader import TranscriptFile, subagent_files
from relevo.claude_code.transcript.rows import Bill, Row, ToolUse, as_text
from relevo.fit.work import SeenContext, SeenStep, SeenWork, Stretch
from relevo.schemas.errors import InputError

_CHARS_PER_TOKEN = 4
_RECENT_FILES = 5
_USUAL_PREFIX_TOKENS = 15_000
_LEAST_KEPT = 0.7
"""A context that falls below this share of its size has been replaced."""


def read_transcripts(paths: Sequence[Path]) -> SeenWork:
    reader = _TranscriptReader()
    work = reader.work
    for path in dict.fromkeys(file.resolve() for each in paths for file in [each, *subagent_files(each)]):
        try:
            transcript = TranscriptFile(path)
            for links in [transcript.main, *(links for _, links in transcript.sidechains)]:
                reader.add_agent(transcript.rows(links))
        except OSError as error:
            raise InputError(f"{path}: cannot read it ({error.strerror}); give a store or transcripts") from None
        if transcript.bad_lines:
            work.notes.append("Some lines could not be read, and were skipped.")
    if not work.timeline:
        raise InputError(f"{paths[0]}: no model request was found; give a store, or transcripts with a model's reply")
    work.timeline.sort(key=lambda stretch: stretch.start)
    work.notes += [
        f"A turn builds on the last {_RECENT_FILES} files read, and an edit on its file.",
        "A step is one request. Of parallel calls, it names one. All models' tokens count alike.",
        "A new session begins where a context was compacted or cut back, under any policy.",
    ]
    return work


class _TranscriptReader:
    """Reads agents one after another, and keeps each request once."""

    def __init__(self) -> None:
        self.work = SeenWork("Claude Code transcripts")
        self._known: dict[str, tuple[Stretch, SeenStep]] = {}
        self._last: dict[SeenContext, SeenStep] = {}
        self._reads: dict[SeenContext, dict[str, SeenStep]] = {}
        """The latest read of each file, oldest first."""
        self._turns = count(1)

    def add_agent(self, rows: Iterable[Row]) -> None:
        stretch: Stretch | None = None
        calls: dict[str, ToolUse] = {}
        results: list[tuple[ToolUse, bool]] = []
        sent_at, chars = 0.0, 0
        for row in rows:
            if row.is_compaction or row.fields.get("isCompactSummary"):
                stretch = None
            if row.kind == "user":
                sent_at = row.time or sent_at
                chars += sum(map(len, row.texts)) + sum(len(result.text) for result in row.results())
                results += [(calls[result.id], result.failed) for result in row.results() if result.id in calls]
            if not (row.is_reply or (row.kind == "assistant" and row.bill.size)):
                continue
            name = as_text(row.message.get("id")) or row.text("requestId") or row.text("uuid")
            if not name or name not in self._known:
                at = min(sent_at or row.time or 0, row.time or sent_at)
                step = SeenStep("prompt", at, tokens=chars // _CHARS_PER_TOKEN, bill=row.bill)
                step.key = f"s{len(self._known) + 1}"
                self._known[name] = self._add(step, results, stretch), step
                results, chars = [], 0
            elif self._known[name][0] is not stretch or self._known[name][1] is not stretch.steps[-1]:
                results, chars = [], 0  # A fork's copy of what has been read already.
            stretch, step = self._known[name]
            if step.bill and row.bill.size and row.bill.output >= step.bill.output:
                step.bill = row.bill
            stretch.end = max(stretch.end, row.time or 0)
            calls.update((use.id, use) for use in row.uses(row.cwd))
            if not row.bill.size:  # With no bill, the reply's own length is guessed too.
                chars += len(json.dumps(row.message.get("content")))
            # A transcript that goes on from the middle of another is a fork, with a context of its own.
            stretch = stretch if self._last[stretch.context] is step else None

    def _add(self, step: SeenStep, results: list[tuple[ToolUse, bool]], stretch: Stretch | None) -> Stretch:
        size_before = (stretch.steps[-1].bill or Bill()).size if stretch else 0
        is_replaced = 0 < (step.bill or Bill()).size < _LEAST_KEPT * size_before
        if stretch is None or is_replaced or not results:
            name = f"turn-{next(self._turns)}"
            context = stretch.context if stretch and not is_replaced else SeenContext(name, _USUAL_PREFIX_TOKENS)
            stretch = Stretch(name, context, step.at, step.at)
            self.work.timeline.append(stretch)
            step.needs = list(self._reads.setdefault(context, {}).values())[-_RECENT_FILES:]
        reads = self._reads[stretch.context]
        for use, has_failed in reversed(results):
            self.work.calls[use.tool] += 1
            self.work.failures.update([use.tool] * has_failed)
            file = "" if has_failed else use.file.removeprefix(f"{use.cwd}/")
            if use.tool == "Read" and file:
                step.tool, step.source = use.tool, f"file:{file}"
                reads.pop(file, None)
                reads[file] = step
            elif not step.source:
                step.tool = use.tool
            if file in reads and reads[file] is not step:
                step.needs.append(reads[file])
        stretch.steps.append(step)
        self._last[stretch.context] = step
        return stretch
