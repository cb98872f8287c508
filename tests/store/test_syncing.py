"""What is on disk when, and that waiting for the disk causes no failure. A test can hold up the disk here."""

import errno
import sqlite3
import threading
from contextlib import closing

import anyio
import pytest
from kit import outcome, outcomes

import relevo
from relevo.agents.store import StoreReader, wal

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


class Disk:
    def __init__(self):
        self.synced = []
        self.threads = []
        self.is_ready = threading.Event()
        self.is_ready.set()
        self.error = None

    def sync(self, descriptor):
        with closing(sqlite3.connect("run.db")) as connection:
            written = [kind for [kind] in connection.execute("SELECT kind FROM records ORDER BY id")]
        self.threads.append(threading.current_thread())
        assert self.is_ready.wait(30)
        if self.error:
            raise self.error
        self.synced = written


@pytest.fixture
def disk(monkeypatch):
    disk = Disk()
    monkeypatch.setattr(wal, "_sync_file", disk.sync)
    return disk


async def coordinate(*bodies):
    tasks = [relevo.Task(f"t{number}", body, max_attempts=1) for number, body in enumerate(bodies)]
    return await relevo.coordinate(tasks, store="run.db")


async def nothing():
    pass


async def test_each_record_is_on_disk_before_anything_relies_on_it(disk):
    async def look():
        seen.append(disk.synced[-1:])

    async def child(ctx):
        await ctx.call("read", look)
        await ctx.call("send", look, effect=True)
        await look()
        ctx.confirm("sent")
        await look()

    async def parent(ctx):
        await ctx.delegate([relevo.Task("child", child)])
        await look()

    seen = []
    await coordinate(parent)
    assert seen == [[], ["call"], ["return"], ["claim"], ["end"]]


async def test_many_effects_share_a_few_syncs_off_the_loop(disk):
    async def body(ctx):
        await ctx.call("send", nothing, effect=True, source=f"mailbox:{ctx.task}")

    run = await coordinate(*[body] * 300)
    assert run.status == "complete" and len(disk.threads) < 100
    assert threading.current_thread() not in disk.threads


async def test_waiting_for_the_disk_does_not_use_up_a_timeout(disk):
    async def sender(ctx):
        async with anyio.create_task_group() as group:
            disk.is_ready.clear()
            group.start_soon(release)
            await ctx.call("send", nothing, effect=True, timeout=0.05)

    async def release():
        await anyio.sleep(0.1)
        disk.is_ready.set()

    assert (await coordinate(sender)).status == "complete"


async def test_a_siblings_confirm_on_a_slow_disk_does_not_use_up_a_timeout(disk):
    async def read():
        began.set()
        await confirmed.wait()

    async def reader(ctx):
        await ctx.call("read", read, timeout=0.5)

    async def confirmer(ctx):
        await began.wait()
        disk.is_ready.clear()
        threading.Timer(0.6, disk.is_ready.set).start()
        ctx.confirm("slow")
        await anyio.sleep(0.001)
        confirmed.set()

    began, confirmed = anyio.Event(), anyio.Event()
    assert (await coordinate(reader, confirmer)).status == "complete"


async def test_a_slow_tool_still_times_out(disk):
    async def body(ctx):
        await ctx.call("hang", anyio.sleep_forever, timeout=0.01)

    assert outcome(await coordinate(body), "t0").error.kind == "timeout"


async def test_an_effect_that_is_cancelled_before_its_start_is_on_disk_has_not_happened(disk):
    async def send():
        sent.append(True)

    async def body(ctx):
        async def call():
            await ctx.call("send", send, effect="mail", source="mailbox:a")

        disk.is_ready.clear()
        async with anyio.create_task_group() as group:
            group.start_soon(call)
            await anyio.wait_all_tasks_blocked()
            group.cancel_scope.cancel()
            disk.is_ready.set()
        stored = StoreReader("run.db").state
        assert (sent, stored.effects.by_key["mail"].status, stored.ledger.has_flags) == ([], "not_done", False)
        await call()

    sent = []
    run = await coordinate(body)
    assert (outcome(run, "t0").error, sent) == (None, [True])


async def test_a_second_caller_waits_for_an_effect_that_waits_for_the_disk(disk):
    async def send():
        got.append("ran")
        return "receipt"

    async def body(ctx):
        got.append(await ctx.call("send", send, effect="mail"))

    got = []
    run = await coordinate(body, body)
    assert got == ["ran", "receipt", "receipt"], outcomes(run)


async def test_syncing_does_not_queue_behind_blocking_tools(disk):
    async def body(ctx):
        limiter = anyio.to_thread.current_default_thread_limiter()
        limiter.total_tokens = 1
        await limiter.acquire_on_behalf_of("a tool")
        with anyio.fail_after(30):
            await ctx.call("send", nothing, effect=True)
        limiter.release_on_behalf_of("a tool")

    assert (await coordinate(body)).status == "complete"


async def test_no_effect_runs_once_a_sync_has_failed(disk):
    async def send():
        sent.append(True)

    async def body(ctx):
        disk.error = OSError(errno.EIO, "Input/output error")
        await ctx.call("send", send, effect=True)

    sent = []
    with pytest.raises(relevo.InputError, match="the disk failed"):
        await coordinate(body, body)
    assert not sent


def test_a_file_system_that_refuses_a_full_sync_gets_a_plain_one(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    synced = []
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "darwin")
        patch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
        patch.setattr("fcntl.fcntl", refuse)
        patch.setattr("os.fdatasync", synced.append, raising=False)
        wal._sync_file(7)
    assert synced == [7]
