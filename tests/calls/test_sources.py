"""Real files and folders as sources."""

import hashlib
import os
import threading
import time
from functools import partial
from pathlib import Path

import anyio
import pytest
from kit import keys, outcomes

import relevo
from relevo import Task
from relevo.agents.session import FileVersions, file_version, files


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("src/deep/a.py", "src/b.py", ".git/HEAD"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("one")


@pytest.fixture
def hashed(monkeypatch):
    """The thread of each hash that is taken."""
    threads, digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *args: threads.append(threading.get_ident()) or digest(*args))
    return threads


def go(tasks, **options):
    return anyio.run(partial(relevo.coordinate, tasks, **options))


def reader(source):
    async def body(ctx):
        await ctx.call("grep", anyio.sleep, 0, source=source)
        ctx.confirm(ctx.task)

    return body


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        (lambda: Path("src/deep/a.py").write_text("two"), True),
        (lambda: Path("src/deep/a.py").rename("src/a.py"), True),
        (lambda: Path("src/deep/new").mkdir(), True),
        (lambda: Path("src/b.py").write_text("one"), False),
        (lambda: Path(".git/HEAD").write_text("two"), False),
        (lambda: Path("src/__pycache__").mkdir(), False),
    ],
)
def test_a_folder_covers_its_contents_but_not_the_runs_own_files(cli, change, counts):
    Path("src/loop").symlink_to(Path("src").resolve())
    day = partial(go, [Task("t", reader("file:."))], store="run.db", trace="trace.jsonl")
    assert len(day().rounds) == 1
    change()
    assert ("fresh_summary" in cli("session", "decide", "t", "--store", "run.db").stdout) == counts
    assert len(day().rounds) == 1 + counts


@pytest.mark.anyio
@pytest.mark.parametrize("source", ["file:src", "file:./src/b.py"])
async def test_an_edit_spares_its_sessions_view_of_an_overlapping_source_until_someone_else_changes_it(source):
    async def fix(ctx):
        await ctx.call("edit", anyio.Path("src/b.py").write_text, "two", source="file:src/b.py", effect=True)
        ctx.confirm("fixed")

    tasks = [
        Task("look", reader(source)),
        Task("other", reader(source)),
        Task("fix", fix, session="look", after=["look"]),
    ]
    run = await relevo.coordinate(tasks, store="run.db")
    assert [outcome.task for outcome in outcomes(run)] == ["look", "other", "fix", "other"]
    Path("src/b.py").write_text("three")
    assert {"look", "other"} <= {o.task for o in outcomes(await relevo.coordinate(tasks, store="run.db"))[4:]}


def test_a_read_during_an_edit_does_not_turn_the_edit_against_its_own_session():
    async def body(ctx):
        async def write():
            Path("src/b.py").write_text("two")
            await ctx.call("peek", anyio.sleep, 0, source="file:src/b.py")

        await reader("file:src/b.py")(ctx)
        await ctx.call("edit", write, source="file:src/b.py", effect=True)

    assert len(go([Task("t", body)]).rounds) == 1


def test_a_file_that_has_been_still_is_hashed_once_and_a_quick_edit_of_the_same_size_is_seen(monkeypatch, hashed):
    versions, file, now = FileVersions(), Path("src/b.py"), time.time_ns()
    monkeypatch.setattr(files, "_signature", lambda status: status.st_size)  # As if the times were too coarse to tell.
    monkeypatch.setattr(time, "time_ns", lambda: now)
    first = versions("file:src/b.py")
    file.write_text("two")
    assert versions("file:src/b.py") != first
    monkeypatch.setattr(time, "time_ns", lambda: now + 10**12)
    assert versions("file:src/b.py") == versions("file:src/b.py") and len(hashed) == 3


def test_an_edit_that_puts_the_old_time_back_is_seen(monkeypatch):
    versions, file, now = FileVersions(), Path("src/b.py"), time.time_ns()
    monkeypatch.setattr(time, "time_ns", lambda: now + 10**12)
    before, first = file.stat(), versions("file:src/b.py")
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("two")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert first != versions("file:src/b.py") == file_version("file:src/b.py")


@pytest.mark.anyio
@pytest.mark.parametrize("source", ["file:large", "file:src"])
async def test_a_large_file_or_a_folder_is_hashed_off_the_event_loop(source, hashed):
    Path("large").write_bytes(bytes(2**20))
    await relevo.coordinate([Task("t", reader(source))])
    assert hashed and threading.get_ident() not in hashed


def test_a_tool_that_changes_folder_does_not_make_earlier_sources_stale():
    async def body(ctx):
        await reader("file:src/b.py")(ctx)
        os.chdir("src")

    assert keys(go([Task("t", body)], max_rounds=1).summary.confirmed) == {"t"}


@pytest.mark.parametrize("fails_at", [0, 1, 2])
def test_a_versions_that_raises_stops_the_run_and_no_agent_is_blamed_or_can_catch_it(fails_at):
    asked, ran = iter(range(99)), []

    async def body(ctx):
        try:
            await ctx.call("edit", anyio.to_thread.run_sync, ran.append, 1, source="db", effect="once")
        except Exception:
            ran.append("caught")

    with pytest.raises(relevo.InputError, match=r"test_sources.py:\d+: `versions` failed for db; fix this Zero"):
        go([Task("t", body, max_attempts=1)], versions=lambda _: 1 / (next(asked) != fails_at), store="run.db")
    assert (go([Task("t", body, max_attempts=1)], versions=lambda _: 1.0, store="run.db").status, ran) == (
        "complete",
        [1],
    )


def test_a_source_that_keeps_changing_is_named():
    count = iter(range(99))
    run = go([Task("t", reader("log"))], versions=lambda _: next(count))
    assert run.status == "failed" and "reopened 3 times" in run.warnings[0] and "log, which changed" in run.warnings[0]


def editor(text, claims=True):
    async def body(ctx):
        await ctx.call("write", anyio.Path("src/b.py").write_text, text, source="file:src/b.py", effect=True)
        if claims:
            ctx.confirm("fixed", text)

    return body


def test_an_edit_that_another_session_has_overwritten_or_undone_is_not_replayed_in_silence():
    run = go([Task("fix", editor("two")), Task("undo", editor("one", claims=False), after=["fix"])])
    assert (run.status, run.summary.last_error.kind) == ("partial", "stale_effect")
    run = go([Task("fix", editor("two")), Task("redo", editor("three", claims=False), after=["fix"])])
    assert "may have been overwritten" in run.summary.last_error.message


def test_an_undone_edit_stops_its_task_though_that_claimed_nothing():
    tasks = [Task("fix", editor("two", claims=False))]
    assert go(tasks, store="run.db").status == "complete"
    Path("src/b.py").write_text("one")
    assert go(tasks, store="run.db").summary.last_error.kind == "stale_effect"
