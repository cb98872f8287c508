"""Random asyncio and anyio programs do the same things in the same order on both clocks.

A program is a tree of steps. It leaves out all that the real clock does not repeat: races between timers or threads,
and the order in which a task group cancels several tasks. So each group has one.
"""

import asyncio
import random
from contextlib import suppress

import anyio
import pytest

import relevo

LEAVES = ["pause", "callback", "due_timer", "signal", "fail", "cancel_waiters", "cancel_scopes", "drop_stream"]
BRANCHES = ["gather", "task_group", "anyio_group", "wait", "as_completed", "locked", "timeout", "cancel", "shield"]
ALONE = ["sleep", "thread", "thread_and_back"]
"""Steps that take real time, and so run only while nothing else does."""


def draw(rng, depth):
    steps = []
    for _ in range(rng.randint(1, 3)):
        if depth and rng.random() < 0.6:
            steps.append((rng.choice(BRANCHES), [draw(rng, depth - 1) for _ in range(rng.randint(1, 3))]))
        else:
            steps.append((rng.choice(LEAVES), rng.randint(1, 4)))
    return steps


class Program:
    """Runs steps, and logs each one with its result."""

    def __init__(self):
        self.log = []
        self.loop = asyncio.get_running_loop()

    async def run(self, steps, path=""):
        for index, (name, argument) in enumerate(steps):
            here = f"{path}/{index}{name}"
            try:
                self.log.append((here, await getattr(self, name)(argument, here)))
            except Exception as error:
                self.log.append((here, type(error).__name__))
            except asyncio.CancelledError:
                self.log.append((here, "cancelled"))
                raise
        return path

    def start(self, children, here):
        return [asyncio.create_task(self.run(steps, f"{here}.{n}")) for n, steps in enumerate(children)]

    async def pause(self, times, here):
        for _ in range(times):
            await asyncio.sleep(0)

    async def callback(self, _, here):
        self.loop.call_soon(self.log.append, here)

    async def due_timer(self, _, here):
        self.loop.call_at(0, self.log.append, "timer")

    async def signal(self, _, here):
        event = anyio.Event()
        self.loop.call_soon_threadsafe(event.set)
        await event.wait()

    async def fail(self, _, here):
        future = self.loop.create_future()
        future.set_exception(ValueError())
        await future

    async def wait_to_be_cancelled(self, name, scope):
        try:
            with scope:
                await self.loop.create_future()
        finally:
            self.log.append(name)

    async def cancel_waiters(self, count, here, *, by_scope=False):
        scopes = [anyio.CancelScope() for _ in range(count)]
        tasks = [asyncio.create_task(self.wait_to_be_cancelled((here, n), s)) for n, s in enumerate(scopes)]
        try:
            await asyncio.sleep(0)
        finally:
            for each in reversed(scopes if by_scope else tasks):
                each.cancel()
                self.loop.call_soon(self.log.append, here)
        await asyncio.wait(tasks)

    async def cancel_scopes(self, count, here):
        await self.cancel_waiters(count, here, by_scope=True)

    async def drop_stream(self, _, here):
        async def stream():
            try:
                yield here
            finally:
                self.log.append((here, "closed"))

        return await anext(stream())

    async def gather(self, children, here):
        return await asyncio.gather(*self.start(children, here))

    async def task_group(self, children, here):
        async with asyncio.TaskGroup() as group:
            group.create_task(self.run(children[0], here))

    async def anyio_group(self, children, here):
        async with anyio.create_task_group() as group:
            group.start_soon(self.run, children[0], here)

    async def wait(self, children, here):
        done, pending = await asyncio.wait(self.start(children, here), return_when=asyncio.FIRST_COMPLETED)
        return sorted(task.result() for task in done), len(pending)

    async def as_completed(self, children, here):
        return [await each for each in asyncio.as_completed(self.start(children, here))]

    async def locked(self, children, here):
        lock = asyncio.Lock()

        async def hold(number, steps):
            async with lock:
                return await self.run(steps, f"{here}.{number}")

        return await asyncio.gather(*(hold(*each) for each in enumerate(children)))

    async def timeout(self, children, here):
        async with asyncio.timeout(0 if len(children) == 1 else 1000):
            return await self.run(children[0], here)

    async def cancel(self, children, here):
        tasks = self.start(children, here)
        await self.pause(len(children), here)
        return [task.cancel() for task in reversed(tasks)]

    async def shield(self, children, here):
        return await asyncio.shield(self.run(children[0], here))

    async def sleep(self, _, here):
        return await asyncio.sleep(0.001, here)

    async def thread(self, _, here):
        return await asyncio.to_thread(str.upper, here)

    async def thread_and_back(self, _, here):
        return await anyio.to_thread.run_sync(anyio.from_thread.run, self.sleep, None, here)


async def log_of(seed):
    rng, program = random.Random(seed), Program()
    await program.run([(rng.choice(ALONE), None)])
    before = asyncio.all_tasks()
    with suppress(asyncio.CancelledError):
        await asyncio.create_task(program.run(draw(rng, depth=3)))
    while asyncio.all_tasks() - before:
        await asyncio.sleep(0)
    await program.pause(5, "")
    return program.log


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program_does_the_same_on_both_clocks(seed):
    logs = []

    async def body(ctx):
        logs.append(await log_of(seed))

    run = relevo.simulate([relevo.Task("a", body, timeout=None, max_attempts=1)])
    assert (logs, run.warnings) == ([asyncio.run(log_of(seed))], [])
