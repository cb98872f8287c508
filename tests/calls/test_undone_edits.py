"""An effect on a source is replayed as done only while its edit is still there."""

import json
from functools import partial
from pathlib import Path

import anyio
import pytest

import relevo

FILE = Path("f")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def day(texts, written, attempts=9):
    """Writes each text in turn. The first attempt fails after that."""

    async def write(text):
        written.append(text)
        FILE.write_text(text)

    async def body(ctx):
        for place, text in enumerate(texts):
            await ctx.call("edit", write, text, source="file:f", effect=f"edit-{place}")
        if ctx.attempt == 1:
            raise relevo.ToolError("timeout", retry_after=0)

    return anyio.run(partial(relevo.coordinate, [relevo.Task("t", body, max_attempts=attempts)], store="run.db"))


def edit_and_then_find(texts, found):
    FILE.write_text("0")
    day(texts, [], attempts=1)
    FILE.write_text(found)


def unsettled(cli):
    listed = json.loads(cli("session", "list", "--store", "run.db", "--json").stdout)
    return [(effect["key"], effect["status"]) for effect in listed["unsettled"]]


@pytest.mark.parametrize(
    ("texts", "found", "stale"),
    [
        ("1", "1", None),
        ("1", "0", "edit-0"),
        ("1", "x", "edit-0"),
        ("123", "3", None),
        ("123", "2", "edit-2"),
        ("123", "1", "edit-1"),
        ("123", "0", "edit-0"),
        ("10", "0", None),
        ("10", "1", "edit-1"),
        ("0", "0", None),
        ("0", "x", "edit-0"),
        ("011", "1", None),
    ],
)
def test_a_repeat_looks_at_the_source(cli, texts, found, stale):
    edit_and_then_find(texts, found)
    written = []
    run = day(texts, written)
    error = run.rounds[-1].outcomes[0].error
    assert written == []
    if stale:
        assert (error.kind, unsettled(cli)) == ("stale_effect", [(stale, "stale")])
    else:
        assert (error, unsettled(cli)) == (None, [])


@pytest.mark.parametrize(("answer", "expected"), [("--happened", []), ("--not-happened", ["1", "2"])])
def test_each_undone_edit_is_settled_either_way(cli, answer, expected):
    edit_and_then_find("12", "0")
    written = []
    for key in ("edit-0", "edit-1"):
        assert day("12", written).status == "failed"
        cli("session", "resolve", key, answer, "--store", "run.db")
    run = day("12", written)
    assert (run.status, run.warnings, written, unsettled(cli)) == ("complete", [], expected, [])


def test_an_edit_of_a_file_explains_the_change_in_its_folder():
    async def body(ctx):
        await ctx.call("generate", anyio.Path("src/a").write_text, "1", source="file:src", effect=True)
        await ctx.call("edit", anyio.Path("src/a").write_text, "2", source="file:src/a", effect=True)
        if ctx.attempt == 1:
            raise relevo.ToolError("timeout", retry_after=0)

    Path("src").mkdir()
    run = anyio.run(relevo.coordinate, [relevo.Task("t", body)])
    assert (run.status, run.warnings, Path("src/a").read_text()) == ("complete", [], "2")
