"""A session that goes on from a fresh summary or a rewind gets its stale read-only calls made again."""

import json
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

import relevo
from relevo import Task


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Repo:
    """A loop reads some files, `auth` changes, and the loop runs again."""

    def __init__(self, second_read=None, **terms):
        self.reads, self.summaries = [], []

        async def read(path, api_key=None, client=None):
            self.reads.append(path)
            if self.reads.count(path) == 1:
                return f"old {path}"
            return await second_read() if second_read else f"new {path}"

        self.read = relevo.tool(read, source="file:{path}", **{"read_only": True, **terms})

    def run(self, paths=("readme", "auth"), changed=("auth",), arguments=(), **options):
        async def body(ctx):
            self.summaries.append(ctx.summary)
            for path in paths:
                if ctx.attempt == 1:
                    await self.read(path, *arguments)
                if not ctx.knows(path):
                    ctx.confirm(path, "checked", because=[f"file:{path}"] if ctx.attempt == 1 else [])

        events = [{"after_round": 1, "change": f"file:{path}"} for path in changed]
        run = relevo.simulate([Task("a", body, expects=paths)], events=events, **options)
        assert run.status == "complete"
        assert not run.summary.failed_calls and len(self.summaries) == 2
        return self.summaries[-1]


@pytest.mark.parametrize("policy", ["default", "rewind", "cost-aware", "always-fresh"])
def test_the_summary_ends_with_the_new_read(policy):
    repo = Repo()
    summary = repo.run(policy=policy)
    assert repo.reads == ["readme", "auth", "auth"]
    assert summary.text.endswith('"new auth"') and "old auth" not in summary.text
    assert summary.observations[-1].result == "new auth"
    assert summary.pending[0].text == "check again: use the new contents of file:auth, which are shown"


def test_a_tool_that_is_not_read_only_is_never_run_unasked():
    repo = Repo(read_only=False)
    assert "read file:auth again" in repo.run().text
    assert repo.reads == ["readme", "auth"]


async def crash():
    raise OSError("gone")


async def stray_cancellation():
    raise anyio.get_cancelled_exc_class()


async def too_much():
    return "x" * 24_001


async def hidden_effect():
    return await relevo.tool(lambda: pytest.fail("it ran"), name="pay", effect=True)()


@pytest.mark.parametrize("second_read", [crash, anyio.sleep_forever, stray_cancellation, too_much, hidden_effect])
def test_a_refresh_that_goes_wrong_leaves_the_item_pending(second_read):
    repo = Repo(second_read)
    summary = repo.run()
    assert repo.reads.count("auth") == 2 and "read file:auth again" in summary.text
    assert [seen.result for seen in summary.observations] == ["old readme"]


def test_a_long_result_that_fits_is_whole():
    async def long():
        return "x" * 20_000 + "END"

    assert Repo(long).run().text.endswith('xEND"')


def test_only_the_latest_ten_are_refreshed_and_the_summary_shows_them_all():
    repo, paths = Repo(), [f"f{number}" for number in range(40)]
    summary = repo.run(paths, paths)
    assert sorted(repo.reads[40:]) == paths[30:]
    assert all(f'"new {path}"' in summary.text for path in paths[30:]) and len(summary.text.splitlines()) <= 30


@pytest.mark.parametrize("arguments", [["hunter2hunter2"], [None, object()], [None, "x" * 5000]])
def test_arguments_that_cannot_be_stored_whole_and_safely_are_not_refreshed(arguments):
    repo = Repo()
    repo.run(arguments=arguments, store="run.db")
    assert repo.reads == ["readme", "auth"]
    assert not any(b"hunter2" in path.read_bytes() for path in Path().glob("run.db*"))


def test_of_two_closures_with_one_name_the_one_that_made_the_call_is_run():
    other, repo, another = Repo(), Repo(), Repo()
    repo.run()
    assert (other.reads, repo.reads, another.reads) == ([], ["readme", "auth", "auth"], [])


def test_the_trace_marks_a_refresh():
    Repo().run(trace="trace.jsonl")
    events = map(json.loads, Path("trace.jsonl").read_text().splitlines())
    assert [event.get("refresh") for event in events if event["event"] == "tool.call"] == [None, None, True]


PROGRAM = """
import pathlib, sys, anyio, relevo

def make_tool():
    return relevo.tool(lambda path: pathlib.Path(path).read_text(), name="read", source="{path}", read_only=True)

tools = [make_tool() for _ in range(int(sys.argv[2]))]

async def body(ctx):
    print(ctx.summary.text if ctx.action else await tools[0]("auth.py"))

anyio.run(lambda: relevo.coordinate([relevo.Task(sys.argv[1], body, session="work")], store="run.db"))
"""


def test_a_later_process_refreshes_only_if_it_can_tell_which_tool_is_meant():
    def day(name, tools, contents):
        Path("auth.py").write_text(contents)
        return subprocess.check_output([sys.executable, "-c", PROGRAM, name, str(tools)], text=True, timeout=60)

    day("monday", 1, "TTL = 30")
    assert "TTL = 900" in day("tuesday", 1, "TTL = 900")
    assert "TTL" not in day("wednesday", 2, "TTL = 5")


def test_a_tool_cannot_be_read_only_and_an_effect():
    with pytest.raises(relevo.InputError, match="both read-only and an effect"):
        relevo.tool(crash, read_only=True, effect=True)


def scripted(read_only, **options):
    steps = [
        {"tool": "read", "source": "file:auth", "tokens": 1000, "read_only": read_only},
        {"tool": "read", "source": "file:db", "tokens": 2000, "read_only": read_only, "confirms": "db"},
    ]
    tasks = [
        {"id": "a", "steps": steps[:1]},
        {"id": "b", "after": ["a"], "session": "a", "steps": steps[1:]},
        {"id": "c", "after": ["b"], "session": "a", "steps": [{"tool": "write"}]},
    ]
    Path("s.json").write_text(json.dumps({"name": "s", "tasks": tasks, "events": [options.pop("event")]}))
    return relevo.simulate("s.json", **options).metrics


@pytest.mark.parametrize("policy", ["default", "always-fresh"])
def test_the_simulator_bills_a_refresh_that_nothing_needs(policy):
    event = {"after_round": 1, "change": "file:auth"}
    without, refreshed = (scripted(read_only, event=event, policy=policy) for read_only in (False, True))
    assert (refreshed.tool_calls, refreshed.tokens) == (without.tool_calls + 1, without.tokens + 1000)
    assert refreshed.cost >= without.cost + 1250


def test_a_scripted_step_uses_its_refresh_and_saves_no_request():
    without, refreshed = (scripted(each, event={"after_round": 2, "change": "file:db"}) for each in (False, True))
    assert (refreshed.tool_calls, refreshed.tokens, refreshed.correct) == (without.tool_calls, without.tokens, True)
    assert refreshed.cost == pytest.approx(without.cost + 2000 * 0.1)


def test_a_source_is_still_to_be_read_if_only_some_of_its_reads_were_repeated():
    async def look(path):
        return "something"

    size = relevo.tool(look, name="size", source="file:{path}", read_only=True)
    read = relevo.tool(look, name="read", source="file:{path}")
    pending = []

    async def body(ctx):
        pending.extend(item.text for item in ctx.summary.pending)
        await size("a")
        ctx.confirm("ttl", await read("a"))

    relevo.simulate([Task("t", body)], events=[{"after_round": 1, "change": "file:a"}])
    assert "read file:a again" in pending[0]
