"""Finds the last point at which a session held nothing stale or refuted.

The cut comes before the first sight of a file that has changed, even if the agent has read it again since. It comes
before the launch of a subagent that saw a changed file, before any text that repeats one, and before the first mention
of a refuted conclusion. It must not part a read from the agent's own later edit, so it moves back past such reads too.
"""

import json
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from relevo.claude_code.findings import Findings
from relevo.claude_code.remarks import may_say
from relevo.claude_code.staleness.lost_text import lost_lines, lost_values, words_in
from relevo.claude_code.transcript.rows import NOTICE, Row, as_text
from relevo.claude_code.user_words import describe

_MAX_BYTES = 32 * 2**20
"""How much of a transcript a rewind may keep, since all of that is read again to check it."""
_FILE_TOOLS = ("Read", "Edit", "MultiEdit", "Write")


class Cut(NamedTuple):
    """A row at which the history can end: the model has the results of all its calls so far."""

    position: int
    uuid: str
    tokens: int
    """The size of the next request, which is at least that of all that is kept."""


def valid_cuts(findings: Findings) -> list[Cut]:
    """In order. Each keeps at least one file that the agent saw."""
    saved = findings.saved
    # Past a broken link, the CLI's history is not the one that was checked.
    if findings.unmatched or saved.transcript.broken_links or not (saved.history.is_whole and saved.project.exists):
        return []
    stale = [file.view.first_seen for file in saved.files if file.status == "changed" or file.superseded_at]
    stale += [launch.heard_at[0] for _, launch in findings.saved.second_hand]
    # The CLI loads nothing from before a compaction.
    valid = [file.view.first_seen for file in saved.files if file.status == "same"] or [saved.activity.position + 1]
    start, end = max(saved.activity.compacted_at, min(valid)), min([*stale, saved.activity.position + 1])
    if start >= end:
        return []
    revised = [view for view in saved.activity.files.views.values() if view.revised_at]
    cuts = [cut for cut in _clean_cuts(findings, end) if cut.position >= start and cut.uuid]
    return [cut for cut in cuts if not any(view.first_seen <= cut.position < view.revised_at for view in revised)]


def already_run(findings: Findings, cut: Cut) -> list[str]:
    """The shell commands and MCP calls after a cut. The fork forgets them, but their effects remain."""
    calls = {}
    for row in islice(findings.saved.history.rows(), cut.position, None):
        calls.update({use.id: describe(use) for use in row.uses("") if use.tool.startswith(("Bash", "mcp__"))})
        calls.update(
            {each.id: f"{calls[each.id]} (failed)" for each in row.results() if each.failed and each.id in calls}
        )
    return list(calls.values())


def _clean_cuts(findings: Findings, end: int) -> Iterator[Cut]:
    """The cuts before the position `end`, and before the first row that repeats something stale or refuted."""
    lines, values = set[str](), set[str]()
    for file in [*findings.saved.changed, *(file for file, _ in findings.saved.second_hand)]:
        before, now = file.view.known, findings.saved.project.text_now(file)
        lines |= lost_lines(before, now)
        values |= lost_values(before, now)
    tools: dict[str, str] = {}
    waiting: set[str] = set()
    last_input: tuple[int, str] | None = None
    message = ""
    for position, row in enumerate(findings.saved.history.rows(), 1):
        if row.is_reply:
            # The blocks of one message can stand on both sides of a result.
            if last_input and last_input[0] < end and not waiting and row.message.get("id") != message:
                yield Cut(*last_input, row.bill.size)
            if position >= end:
                return
            last_input, message = None, as_text(row.message.get("id"))
        elif row.kind == "user" and not row.fields.get("isMeta"):
            last_input = position, row.text("uuid")
            waiting = waiting if row.blocks("tool_result") else set()
        tools.update((use.id, use.tool) for use in row.uses(""))
        waiting.update(use.id for use in row.uses(""))
        waiting.difference_update(result.id for result in row.results())
        texts = list(_texts(row, tools)) if position < end else []
        is_stale = any(line in text for text in texts for line in lines)
        is_stale |= row.is_reply and not values.isdisjoint(words_in("\n".join(row.texts)))
        if is_stale or row.offset > _MAX_BYTES or any(may_say(t, each) for t in texts for each in findings.refuted):
            end = min(end, position)


def _texts(row: Row, tools: dict[str, str]) -> Iterator[str]:
    """What a model wrote, and the output that is not compared with the disk as a file of its own."""
    if row.kind == "assistant" or row.fields.get("isCompactSummary"):
        yield from row.texts
        yield from (as_text(block.get("thinking")) for block in row.blocks("thinking"))
        yield from (as_text(use.arguments.get(name)) for use in row.uses("") for name in ("plan", "prompt"))
    else:
        yield from (text for text in [*row.texts, json.dumps(row.attachment, ensure_ascii=False)] if NOTICE in text)
    yield from (result.text for result in row.results() if tools.get(result.id) not in _FILE_TOOLS)
