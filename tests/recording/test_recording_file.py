"""The recording as a file: what it holds, and what is said of a bad one."""

import subprocess
import sys
from pathlib import Path

import pytest
from kit import outcome

import relevo
from relevo import Task
from relevo.agents.recording import format
from relevo.agents.user_code import load_object

FILE = Path("rec.jsonl")

FORMAT_1 = """\
{"recording": 1, "tasks": ["t"]}
{"source": "log:web", "version": "7"}
{"task": "t", "tool": "read", "source": "log:web", "arguments": {"name": "web"}, "seconds": 2.5, "result": "wéb"}
{"task": "t", "tool": "model", "request": {"adds": ["text: Sum up wéb"], "holds": "0"}, "seconds": 1, "result": "Bad"}
"""


@relevo.tool(source="log:{name}")
async def read(name):
    return name


@relevo.tool(name="model")
async def ask(prompt):
    return "Fine"


async def body(ctx):
    return await ask(f"Sum up {await read('web')}")


TASKS = [Task("t", body)]


@pytest.mark.parametrize("saved", [FORMAT_1, "\ufeff" + FORMAT_1.replace("\n", "\r\n") + "\r\n", FORMAT_1.rstrip()])
def test_format_1_replays_however_an_editor_saved_it(replay, saved):
    FILE.write_bytes(saved.encode())
    run = replay(TASKS)
    assert (outcome(run, "t").answer, run.metrics.seconds, run.warnings) == ("Bad", 3.5, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"recording": 1', '"recording": 2', "rec.jsonl:1: format 2 is newer"),
        ('"recording": 1, ', "", "not a recording"),
        ('"seconds": 2.5', '"seconds": -1', r"rec.jsonl:3: the recording is damaged \(seconds"),
        ('"seconds": 2.5', '"sec', "rec.jsonl:3: the recording is damaged"),
        ('"holds": "0"', '"holds": "0-999999999"', "an earlier request is missing"),
        ('["t"]', '["other"]', r"made by other tasks \(other\)"),
    ],
)
def test_a_bad_recording_is_refused_with_its_place(replay, old, new, message):
    FILE.write_text(FORMAT_1.replace(old, new))
    with pytest.raises(relevo.InputError, match=message):
        replay(TASKS)


def test_a_torn_last_line_is_left_out_with_a_warning(replay):
    FILE.write_text(FORMAT_1[:-20])
    assert "rec.jsonl:4: the last line is torn" in replay(TASKS).warnings[0]


def test_a_recording_past_the_limit_is_refused(replay):
    FILE.write_text(FORMAT_1)
    with FILE.open("a") as file:
        file.truncate(format.MAX_BYTES + 1)
    with pytest.raises(relevo.InputError, match="256 MiB"):
        replay(TASKS)


def test_loading_imports_nothing(replay):
    FILE.write_text(FORMAT_1.replace('"Bad"', '{"$": "object", "class": "this:Zen", "is": {}}'))
    assert "this:Zen" in outcome(replay(TASKS), "t").error.message and "this" not in sys.modules


def test_another_file_is_never_replaced(record):
    FILE.write_text("my notes")
    with pytest.raises(relevo.InputError, match="not a recording"):
        record(TASKS)
    assert FILE.read_text() == "my notes"


def test_no_header_or_key_is_written_and_a_replay_needs_none(record, replay):
    def tasks(key):
        class Client:
            def __repr__(self):
                return f"Client({key})"

        @relevo.tool
        async def get(url, client, **options):
            if url == "/bad":
                raise PermissionError(f"Incorrect API key provided: {key}")
            return {"headers": {"set-cookie": key}, "table": {"headers": ["a"]}}

        async def body(ctx):
            await relevo.tool(lambda **_: "Hi", name="model")(prompt="Hi", api_key=key, extra_headers={"x": key})
            page = await get("/", Client(), headers={"x-key": key}, config={"access_token": key})
            ctx.confirm("columns", str(page["table"]))
            await get("/bad", Client())

        return [Task("t", body, max_attempts=1)]

    record(tasks("sk-very-secret"))
    assert "secret" not in FILE.read_text()
    assert outcome(replay(tasks("sk-another")), "t").confirmed[0].text == "{'headers': ['a']}"


def test_a_killed_run_goes_on_recording_and_a_scripts_classes_replay_under_its_name():
    Path("other").mkdir()
    Path("other/mine.py").write_text("tasks = []\n")
    load_object("other/mine.py:tasks")
    Path("mine.py").write_text(
        "import dataclasses, os, signal, anyio, relevo\n"
        "@dataclasses.dataclass\n"
        "class Row:\n    name: str\n"
        "@relevo.tool\n"
        "async def read(name):\n"
        "    if name == 'b' and relevo.current().attempt == 1:\n        os.kill(os.getpid(), signal.SIGKILL)\n"
        "    return Row(name)\n"
        "async def body(ctx):\n"
        "    for name in 'ab':\n"
        "        if not ctx.knows(name):\n            ctx.confirm(name, 'row ' + (await read(name)).name)\n"
        "tasks = [relevo.Task('t', body)]\n"
        "if __name__ == '__main__':\n"
        "    anyio.run(lambda: relevo.coordinate(tasks, store='run.db', record='rec.jsonl'))\n"
    )
    assert [subprocess.run([sys.executable, "mine.py"]).returncode for _ in range(2)] == [-9, 0]
    run = relevo.simulate("mine.py:tasks", recording=FILE)
    assert [claim.text for claim in run.summary.confirmed] == ["row a", "row b"]
