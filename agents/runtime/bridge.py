"""What `relevo.tool` and the adapters need of a running attempt, beyond the public names of `Context`."""

import asyncio
from typing import Any

import anyio

from relevo.agents.calls import PendingCall
from relevo.agents.errors import ToolError, is_cancellation
from relevo.agents.runtime.api import Context
from relevo.agents.session import (
    MAX_ANSWER_CHARS,
    MAX_ARGUMENT_CHARS,
    MAX_RESULT_CHARS,
    excerpt,
    shortened,
    source_name,
)
from relevo.agents.state import Call, Remembered, SessionOpened, Shown
from relevo.schemas.outcome import ClaimKind
from relevo.schemas.secrets import scrub


async def invoke(ctx: Context, call: PendingCall) -> Any:
    """Makes a call, and returns its result."""
    if ctx._must_yield():
        await ctx._yield()
    call.source = call.source and source_name(call.source)
    abandoned, key = ctx._attempt.pipeline.shared.abandoned_threads, (ctx.task, call.tool)
    thread = abandoned.pop(key, None)
    if thread and not thread.is_set():
        fix = "make it async, or safe to run twice at once"
        warn(ctx, f"called {call.tool} again, though the thread of an earlier call may still be running; {fix}")
    try:
        return await _run(ctx, call)
    except BaseException as error:
        if call.thread and (is_cancellation(error) or call.was_cancelled):
            abandoned[key] = call.thread
        raise


async def _run(ctx: Context, call: PendingCall) -> Any:
    """When one tool fails, a framework cancels those beside it. That would leave an effect unknown, so it goes on."""
    attempt = ctx._attempt
    is_beside_others = attempt.scope.loop.current_task() != attempt.scope.owner_task
    if not (call.effect and is_beside_others and anyio.get_cancelled_exc_class() is asyncio.CancelledError):
        return await attempt.pipeline.run(call)
    task = asyncio.create_task(attempt.pipeline.run_in_child_scope(call))
    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # Its caller may have gone.
    await asyncio.wait([task])
    return task.result()


async def begin_call(ctx: Context, call: PendingCall) -> None:
    """Begins a call whose tool a framework runs. If it `is_answered`, the tool must not run. Otherwise `end_call`."""
    ctx._check_writable()
    call.source = call.source and source_name(call.source)
    await ctx._attempt.pipeline.begin(call)


async def end_call(ctx: Context, call: PendingCall, result: object = None, error: BaseException | None = None) -> None:
    await ctx._attempt.pipeline.end(call, result, error)


def set_answer(ctx: Context, output: object) -> None:
    """Gives the attempt's outcome an agent's final output."""
    ctx._attempt.answer = None if output is None else shortened(output, MAX_ANSWER_CHARS)


def warn(ctx: Context, what: str) -> None:
    """Adds a warning to the run. It starts with the task's path."""
    ctx._warn(what)


def stop_for_answer(ctx: Context, question: str, how: str) -> ToolError:
    """The error for an agent that has stopped to ask a person. Its session is kept, however long that takes."""
    ctx._attempt.awaits_answer = True
    return ToolError("denied", f"the agent waits for {question}; run `relevo session retry {ctx.task}`, and {how}")


def note_client_retries(ctx: Context, tries: int) -> None:
    """How often a model request has failed in a row, for a client that runs in another process."""
    ctx._attempt.calls.replies.failed = None, tries


def came_from_a_model(ctx: Context, error: BaseException) -> bool:
    """Whether a model request of this attempt has failed with that very exception."""
    return any(error is earlier and call.kind == "model" for earlier, call in ctx._attempt.calls.failed)


def has_made_calls(ctx: Context) -> bool:
    """Whether this attempt has made any call."""
    return ctx._attempt.calls.count > 0


def remembered_since_rewind(ctx: Context) -> list[Any] | None:
    """The history since the session, or one that it is a fork of, was last rewound. None if it never was."""
    items: list[Any] = []
    for record in reversed(ctx._session.log):
        if isinstance(record, SessionOpened) and record.before:
            return items[::-1]
        if isinstance(record, Remembered):
            items.append(record.item)
    return None


def finished_calls(ctx: Context) -> list[Call]:
    """The task's tool calls that gave a result, in any attempt."""
    return ctx._task.finished


def kept_calls_inside(ctx: Context, outer: Call) -> list[Call]:
    """The calls with a kept result that were made inside `outer`, at any depth."""
    found = [outer]
    for call in reversed(finished_calls(ctx)):  # A call ends after those inside it.
        if call.inside in found:
            found.append(call)
    return [call for call in found[1:] if call in ctx._state.observations.kept]


def correct_result(ctx: Context, call: Call, text: str) -> None:
    """Replaces what is kept of a call's result."""
    if call in ctx._state.observations.kept:
        ctx._state.write(Shown(call, ctx._state.secrets.scrub(excerpt(text, MAX_RESULT_CHARS))))


def is_same_call(ctx: Context, call: PendingCall, finished: Call) -> bool:
    """Whether a call has the tool of a finished one, and its arguments as far as those were kept."""
    kept = ctx._state.observations.kept.get(finished)
    arguments = excerpt(call.arguments, MAX_ARGUMENT_CHARS)
    # A store of an earlier release has them unscrubbed.
    return finished.tool == call.tool and (not kept or scrub(kept.arguments) == arguments)


def claim_for_model(ctx: Context, kind: ClaimKind, key: str, text: str, because: list[str] | None) -> None:
    """An empty `because` is taken for none, since a claim on no premises could never go stale."""
    ctx._claim(key, kind, text, because or None, _may_answer_anew(ctx, key, text), by_model=True)


def _may_answer_anew(ctx: Context, key: str, text: str) -> bool:
    """Whether the agent's own session has refuted a key, and `text` is not what was refuted."""
    state, refutations = ctx._state, ctx._refutations_here(key)
    refuter = state.tasks.by_path.get(refutations[-1].by or "") if refutations else None
    if refuter is None or refuter.spec.session != ctx.session:
        return False
    return all(claim.text != text for claim in state.ledger.refuted_claims(refutations, ctx._task))
