"""A scenario from Claude Code transcripts.

A request is a step, named for the tool whose result it reads, since that result is what it adds to the context. A task
is a turn, and a session is a context. The time from each request to the next is kept, as the cache depends on it: it is
the step's `takes`, and then the time of any subagents, and then a pause.

Subtasks run after their task's steps, and hold the next task up. So a subagent goes in the first gap between its
parent's requests that is long enough, and a task ends there. For most, that is where the parent waited for it.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, count, islice, pairwise
from pathlib import Path

from relevo.fit.context import fit_context, split_contexts
from relevo.fit.draft import Draft, DraftStep, DraftTask, elapsed
from relevo.fit.requests import CHARS_PER_TOKEN, Agent, Request, RequestLog, Usage
from relevo.schemas.errors import InputError
from relevo.schemas.world import SessionModel

_RECENT_FILES = 5
_USUAL_PREFIX_TOKENS = 15_000
_LARGEST_PREFIX_TOKENS = 50_000


def fit_transcripts(paths: Sequence[Path]) -> Draft:
    log = RequestLog()
    for path in sorted(paths, key=lambda path: path.name.startswith("agent-")):  # Parents take their subagents first.
        log.read(path)
    agents = [agent for main in log.sessions for agent in (main, *main.subagents) if agent.requests]
    if not agents:
        raise InputError(f"{paths[0]}: no model request was found; give a store, or transcripts with a model's reply")
    draft = Draft("Claude Code transcripts", calls=log.calls, failures=log.failures)
    draft.note(f"A turn builds on the last {_RECENT_FILES} files read, and an edit on its file.")
    draft.note("A step is one request. Of parallel calls, it names one.")
    draft.note("The prefix is the first request without its prompt. Cache prices are the published ones.")
    if log.bad_lines:
        draft.note(f"Lines that could not be read, and were skipped: {log.bad_lines:,}.")
    _keep_billed(agents, draft)
    if len({request.model for agent in agents for request in agent.requests}) > 1:
        draft.note("Several models were used. Their tokens all count alike, and a switch counts as a cache miss.")

    sessions = [main for main in log.sessions if main.requests]
    sessions += [agent for main in log.sessions if not main.requests for agent in main.subagents if agent.requests]
    sessions.sort(key=lambda main: main.requests[0].sent_at)
    builder = _Builder(draft)
    for main, following in zip(sessions, [*sessions[1:], None], strict=True):
        builder.add_session(main)
        if following:
            builder.pause(elapsed(main.requests[-1].replied_at, following.requests[0].sent_at))
            draft.note("The sessions run one after another, and none builds on another.")
    return draft


def _keep_billed(agents: Sequence[Agent], draft: Draft) -> None:
    """Leaves out the requests with no usage. If that is all of them, it estimates their usage instead."""
    if not any(any(request.usage) for agent in agents for request in agent.requests):
        draft.note(
            f"No usage was recorded, so all tokens are guesses: one for {CHARS_PER_TOKEN} characters, "
            f"after a prefix of {_USUAL_PREFIX_TOKENS:,}."
        )
        for agent in agents:
            _estimate_usage(agent.requests)
    for agent in agents:
        billed = [request for request in agent.requests if any(request.usage)]
        if len(billed) < len(agent.requests):
            draft.note("Replies with no usage were not billed, and are left out.")
        agent.requests = billed


def _estimate_usage(requests: Sequence[Request]) -> None:
    size = 0
    for request in requests:
        if request.follows_compaction:
            size = 0
        added = (request.prompt_chars + request.result_chars + request.reply_chars) // CHARS_PER_TOKEN
        if not size:
            added += _USUAL_PREFIX_TOKENS
        request.usage = Usage(output=request.reply_chars // CHARS_PER_TOKEN, written=added, read=size)
        size += added


class _Builder:
    """Adds sessions to a draft, as one chain of tasks with a round for each."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._step_numbers = count(1)
        self._agent_numbers = count(1)

    def pause(self, seconds: float) -> None:
        if seconds >= 0.001:
            self._draft.events.append({"after_round": len(self._draft.tasks), "pause": round(seconds, 3)})

    def add_session(self, main: Agent) -> None:
        tasks, subagents = self._draft.tasks, _place_subagents(main)
        following = dict(pairwise(main.requests))
        for model, requests, steps in self._contexts(main):
            session = f"turn-{len(tasks) + 1}"
            self._draft.sessions[session] = model
            task, reads = None, _Reads()
            for request, step in zip(requests, steps, strict=True):
                reads.add(step, request, begins_task=task is None)
                if task is None:
                    task = DraftTask(f"turn-{len(tasks) + 1}", session, after=[before.id for before in tasks[-1:]])
                    tasks.append(task)
                task.steps.append(step)
                for agent in subagents.get(request, ()):
                    self._add_subagent(task, agent)
                ends_turn = request in following and not following[request].results
                if request in following and request in subagents:
                    step.takes = max(0.0, step.takes - max(map(_duration, subagents[request])))
                if ends_turn:
                    replying = min(step.takes, elapsed(request.sent_at, request.replied_at))
                    self.pause(step.takes - replying)
                    step.takes = replying
                if ends_turn or task.children:
                    task = None

    def _add_subagent(self, parent: DraftTask, agent: Agent) -> None:
        after: list[str] = []
        for model, requests, steps in self._contexts(agent):
            task, reads = DraftTask(f"agent-{next(self._agent_numbers)}", after=after, steps=steps), _Reads()
            for request, step in zip(requests, steps, strict=True):
                reads.add(step, request, begins_task=False)
            self._draft.sessions[f"{parent.id}/{task.id}"] = model
            parent.children.append(task)
            after = [task.id]

    def _contexts(self, agent: Agent) -> Iterator[tuple[SessionModel, list[Request], list[DraftStep]]]:
        gaps, first_prefix = iter(_gaps(agent.requests)), None
        for requests in split_contexts(agent.requests):
            fitted = fit_context(requests, first_prefix)
            if first_prefix is None:
                first_prefix = fitted.prefix_tokens
            else:
                self._draft.note("A new session begins where a context was compacted or cut back, under any policy.")
            if fitted.prefix_tokens > _LARGEST_PREFIX_TOKENS:
                self._draft.note(
                    f"A prefix above {_LARGEST_PREFIX_TOKENS:,} tokens may hold history that the session began with, "
                    "as a fork does. Fresh starts keep it here, and so cost more than they would."
                )
            steps = [
                DraftStep("prompt", None, next(gaps), tokens, request.usage.output, key=f"s{next(self._step_numbers)}")
                for request, tokens in zip(requests, fitted.growth, strict=True)
            ]
            yield fitted.model, requests, steps


class _Reads:
    """The files that one context has read. It gives each step its tool, its source and its premises."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}
        """The key of the latest read of each file, oldest first."""

    def add(self, step: DraftStep, request: Request, *, begins_task: bool) -> None:
        needs = [self._keys[call.file] for call in request.results if call.tool != "Read" and call.file in self._keys]
        if begins_task:
            needs += islice(reversed(self._keys.values()), _RECENT_FILES)
        step.needs = list(dict.fromkeys(needs))
        files = [call.file for call in request.results if call.tool == "Read" and call.file]
        if files and step.key:
            step.tool, step.source = "Read", f"file:{files[0]}"
            for file in files:
                self._keys.pop(file, None)
                self._keys[file] = step.key
        elif request.results:
            step.tool = request.results[0].tool


def _gaps(requests: Sequence[Request]) -> list[float]:
    """The time from each request to the next, and from the last to its reply."""
    times = [request.sent_at for request in requests] + [requests[-1].replied_at]
    return [elapsed(start, end) if start else 0.0 for start, end in pairwise(times)]


def _duration(agent: Agent) -> float:
    return sum(_gaps(agent.requests))


def _place_subagents(main: Agent) -> dict[Request, list[Agent]]:
    """The subagents that run after each request."""
    gaps = _gaps(main.requests)
    times = list(accumulate((request.sent_at for request in main.requests), max))
    placed: dict[Request, list[Agent]] = {}
    for agent in main.subagents:
        if agent.requests:
            place, seconds = max(0, bisect_right(times, agent.requests[0].sent_at) - 1), _duration(agent)
            while place + 1 < len(gaps) and gaps[place] < seconds:
                place += 1
            placed.setdefault(main.requests[place], []).append(agent)
    return placed
