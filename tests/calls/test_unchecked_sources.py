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
