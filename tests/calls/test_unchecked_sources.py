"""Every file that a tool has read can go stale, or is not trusted."""

import os
from functools import partial
from pathlib import Path

import anyio
import pytest

import relevo
from relevo.agents.session import files

pytestmark = pytest.mark.usefixtures("cli")


@pytest.mark.parametrize(
    ("source", "path", "reads_if_unchanged"),
    [
        ("file:{path}", "~/ws/a.py", 1),
        ("{path}", "ws/a.py", 1),
        ("file:{path}", "a.py", 2),
        ("{path}", "a.py", 2),
    ],
)
def test_a_change_is_seen_however_the_path_is_written(source, path, reads_if_unchanged, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    file, reads = Path("ws/a.py"), []
    file.parent.mkdir()

    @relevo.tool(source=source)
    async def read(path):
        reads.append(path)
        return file.read_text()

    async def body(ctx):
        if not ctx.knows("ttl"):
            ctx.confirm("ttl", await read(path))

    for text in ("30", "30", "900"):
        file.write_text(text)
        run = anyio.run(partial(relevo.coordinate, [relevo.Task("t", body)], store="run.db"))
        assert (run.status, run.summary.confirmed[0].text) == ("complete", text)
    assert len(reads) == reads_if_unchanged + 1


@pytest.mark.parametrize(("source", "action"), [("file:gone", "fresh_summary"), ("url:gone", "resume")])
def test_a_later_process_does_not_trust_a_file_that_was_not_there(cli, source, action):
    with relevo.Session("s", store="run.db") as session:
        session.observe(source)
        assert session.decision().action == "resume"
    assert cli("session", "decide", "s", "--store", "run.db").stdout.startswith(action)
    with relevo.Session("s", store="run.db") as session:
        assert session.decision().action == action


@pytest.mark.parametrize("changed", ["p/z/deep/a.py", "elsewhere/a.py"])
def test_a_folder_covers_its_deepest_files_and_those_behind_a_link(changed, monkeypatch):
    monkeypatch.setattr(files, "_MAX_HASHED_FILES", 2)
    for folder in ("p/z/deep", "elsewhere"):
        os.makedirs(folder)
        Path(folder, "a.py").write_text("30")
    os.symlink("../elsewhere", "p/link")
    os.symlink("../p", "elsewhere/back")
    session = relevo.Session("s")
    session.observe("file:p")
    assert session.decision().action == "resume"
    Path(changed).write_text("900")
    assert session.decision().action == "fresh_summary"


def test_a_folder_too_large_to_check_is_refused(monkeypatch):
    monkeypatch.setattr(files, "_MAX_FILES", 1)
    os.makedirs("p/a/b")
    with pytest.raises(relevo.InputError, match="name smaller folders"):
        relevo.Session("s").observe("file:p")


@pytest.mark.parametrize("url", ["https://shop.test/a?access_token=hunter2hunter2", "postgres://ann:hunter2@db/shop"])
def test_a_url_is_a_source_without_its_credentials(url):
    @relevo.tool(source="url:{url}")
    async def fetch(url):
        return "rows"

    async def body(ctx):
        ctx.confirm("rows", await fetch(url), because=[f"url:{url}"])
        ctx.changed(f"url:{url}")

    run = anyio.run(partial(relevo.coordinate, [relevo.Task("t", body)], store="run.db", max_rounds=1))
    assert [item.key for item in run.summary.pending] == ["rows"] and b"hunter2" not in Path("run.db").read_bytes()


def test_the_last_look_covers_every_file_however_quick_the_rounds():
    async def body(ctx):
        if ctx.task == "59":
            Path("0").write_text("new")
        ctx.confirm(ctx.task, await ctx.call("read", anyio.Path(ctx.task).read_text, source=f"file:{ctx.task}"))

    for n in range(60):
        Path(str(n)).write_text("old")
    run = anyio.run(relevo.coordinate, [relevo.Task(str(n), body, after=[str(n - 1)][:n]) for n in range(60)])
    assert {claim.key: claim.text for claim in run.summary.confirmed}["0"] == "new"
