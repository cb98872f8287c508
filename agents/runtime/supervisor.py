"""Running attempts so that each ends in exactly one outcome, and none takes its siblings down."""

import asyncio
import inspect
from collections.abc import Sequence
from contextlib import suppress

import anyio
import anyio.lowlevel

from relevo.agents.errors import Failure, diagnose, leaves
from relevo.agents.runtime.api import Context
from relevo.agents.runtime.attempt import Attempt
from relevo.agents.runtime.branches import run_branches, settle
from relevo.agents.session.outcomes import conclude
from relevo.agents.state.records import Ended
from relevo.schemas.duration import format_duration


async def run_side_by_side(attempts: Sequence[Attempt]) -> None:
    """Returns, or lets a cancellation through, only when every attempt has ended.

    The attempts run behind a shield and are cancelled one by one. Cancelling their common scope instead would walk all
    of them again each time that one ends.
    """
    all_ended = anyio.Event()

    async def run_all() -> None:
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as group:
                for attempt in attempts:
                    group.start_soon(_supervise, attempt, name=attempt.job.path)
        all_ended.set()

    interruption = None
    async with anyio.create_task_group() as group:
        group.start_soon(run_all, name="round")
        try:
            await all_ended.wait()
        except BaseException as error:
            interruption = error
            for attempt in attempts:
                attempt.abort()
    if interruption:
        raise interruption


async def _supervise(attempt: Attempt) -> None:
    try:
        await _run(attempt)
    except BaseException as error:  # Not the agent's failure, but the policy's, the store's, or Ctrl-C.
        attempt.coordinator.halt(error)


async def _run(attempt: Attempt) -> None:
    coordinator, job = attempt.coordinator, attempt.job
    raised = None
    with attempt.scope:
        if attempt.parent is None and (backoff_s := job.not_before - coordinator.now()) > 0:
            await anyio.sleep(backoff_s)
        if attempt.aborted:
            return
        coordinator.begin(attempt)
        attempt.host = coordinator.current_task()
        attempt.scope.deadline = attempt.deadline = coordinator.loop_time() + attempt.task.timeout
        try:
            await _work(attempt)
        except BaseException as error:
            raised = error
    attempt.is_over = True
    if isinstance(attempt.host, asyncio.Task) and attempt.host.cancelling():
        # An agent that cancels its own asyncio task and returns would have the group cancel its siblings.
        with suppress(anyio.get_cancelled_exc_class()):
            await anyio.lowlevel.checkpoint()
    if attempt.tethers:
        await attempt.reel_in()
    if job.running:
        _finish(attempt, raised)
    # A traceback holds this frame, and through it the whole run.
    attempt.failed_calls.clear()
    del raised, attempt.host


async def _work(attempt: Attempt) -> None:
    if attempt.task.body is None:
        await run_branches(attempt)
    elif inspect.isawaitable(running := attempt.task.body(Context(attempt))):
        await running
    else:
        raise TypeError("a task's body must be async; define it with `async def body(ctx)`")


def _finish(attempt: Attempt, raised: BaseException | None) -> None:
    coordinator, job, task = attempt.coordinator, attempt.job, attempt.task
    if raised and (ctrl_c := next((leaf for leaf in leaves(raised) if isinstance(leaf, KeyboardInterrupt)), None)):
        coordinator.halt(ctrl_c)
    failure = _failure(attempt, raised)
    if task.alternatives and not attempt.aborted and settle(attempt):
        failure = None
    needs_every_child = task._needs_every_subtask or not task.expects or bool(task.alternatives)
    outcome = conclude(coordinator.state, job, failure, list(attempt.children), needs_every_child=needs_every_child)
    if outcome.error and failure is None and attempt.scope.cancel_called:
        # It swallowed its cancellation and came back short.
        outcome = conclude(coordinator.state, job, _cancellation(attempt), list(attempt.children))
    coordinator.write(Ended(outcome, interrupted=attempt.aborted and attempt.parent is None))
    if attempt.parent and attempt.aborted:
        attempt.parent.cut_short += attempt.cut_short


def _failure(attempt: Attempt, raised: BaseException | None) -> Failure | None:
    if attempt.verdict:
        return diagnose(attempt.verdict, attempt.failed_calls)
    failure = diagnose(raised, attempt.failed_calls) if raised else None
    if failure is None:
        return None
    if attempt.scope.cancel_called and (failure.kind == "cancelled" or attempt.aborted):
        return _cancellation(attempt)
    return failure if failure.call else failure._replace(call=attempt.oldest_cut_short())


def _cancellation(attempt: Attempt) -> Failure:
    oldest = attempt.oldest_cut_short()
    if late := attempt.expired():
        return Failure("timeout", f"{late.job.path} ran past its limit of {format_duration(late.task.timeout)}", oldest)
    why = f"{attempt.parent.job.path} stopped waiting for it" if attempt.parent else "the run was stopped"
    return Failure("cancelled", why, oldest)
