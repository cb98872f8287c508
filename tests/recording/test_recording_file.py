"""The recording as a file: what it holds, and what is said of a bad one."""

import subprocess
import sys
from pathlib import Path

import pytest
from kit import outcome

import relevo
from relevo import Task
from relevo.agents.recording import file as recording_file
from relevo.agents.recording import loading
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
        ('"recording": 1', '"recording": 3', "rec.jsonl:1: format 3 is newer"),
        ('"recording": 1, ', "", "not a recording"),
        ('"seconds": 2.5', '"seconds": -1', r"rec.jsonl:3: the recording is damaged \(call.seconds"),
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
        file.truncate(recording_file.MAX_BYTES + 1)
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


def test_a_failed_run_keeps_the_good_recording_and_a_good_one_replaces_it(record):
    def tasks(answer):
        async def say():
            return answer or 1 / 0

        return [Task("t", lambda ctx: ctx.call("say", say), max_attempts=1)]

    record(tasks("first"))
    good, draft = FILE.read_text(), Path("rec.jsonl.partial")
    assert "mv -- rec.jsonl.partial rec.jsonl" in record(tasks(None)).warnings[0]
    assert FILE.read_text() == good and "ZeroDivisionError" in draft.read_text()
    assert FILE.stat().st_mode & 0o777 == draft.stat().st_mode & 0o777 == 0o600
    assert record(tasks("second")).warnings == []
    assert "second" in FILE.read_text() and not draft.exists()


def test_a_run_that_goes_on_from_its_store_finishes_its_draft(record, replay):
    async def body(ctx):
        if not ctx.knows("a"):
            ctx.confirm("a", await read("a"))
            raise relevo.ToolError("timeout", retry_after=0)
        ctx.confirm("b", await read("b"))

    FILE.write_text(FORMAT_1)
    record([Task("t", body, max_attempts=1)], store="run.db")
    assert FILE.read_text() == FORMAT_1
    record([Task("t", body)], store="run.db")
    assert [claim.text for claim in replay([Task("t", body)]).summary.confirmed] == ["a", "b"]


def test_a_recording_stops_at_the_limit_and_says_so(record, replay, monkeypatch):
    monkeypatch.setattr(recording_file, "MAX_BYTES", 200)
    assert "stops short, as it has reached the limit" in record(TASKS).warnings[0]
    assert "off the recording" in outcome(replay(TASKS), "t").error.message


def test_a_long_line_is_loaded_unless_it_is_plainly_damaged(replay, monkeypatch):
    monkeypatch.setattr(loading, "_PIECE_BYTES", 40)
    FILE.write_text(FORMAT_1)
    assert outcome(replay(TASKS), "t").answer == "Bad"
    FILE.write_text(FORMAT_1[:-20])
    assert "torn" in replay(TASKS).warnings[0]
    FILE.write_text(FORMAT_1 + "\0" * 100)
    with pytest.raises(relevo.InputError, match=r"rec\.jsonl:5: the recording is damaged"):
        replay(TASKS)


def test_a_token_from_a_result_is_not_written_wherever_it_is_passed_and_the_run_replays(record, replay):
    pages = {"": "a1" * 10, "a1" * 10: "b2" * 10, "b2" * 10: None}

    @relevo.tool
    async def login():
        return {"access_token": "opaque-12345", "file": b"password=opaque-12345", "column_headers": {"a": "Age"}}

    @relevo.tool
    async def page(session, token):
        return {"token": pages[token]}

    async def body(ctx):
        reply, token, count = await login(), "", 0
        while token is not None:
            token, count = (await page(reply["access_token"], token))["token"], count + 1
        return f"{count} pages of {reply['column_headers']}, {reply['file']}"

    record([Task("t", body)])
    assert "opaque" not in FILE.read_text() and "a1a1" not in FILE.read_text()
    assert outcome(replay([Task("t", body)]), "t").answer == "3 pages of {'a': 'Age'}, b'password=REDACTED'"


def test_calls_that_differ_only_in_a_credential_get_their_own_answers(record, replay):
    @relevo.tool
    async def get(url):
        return url[-1]

    def tasks(order):
        async def body(ctx):
            return "".join([await get(f"https://example.com/?access_token={letter * 20}") for letter in order])

        return [Task("t", body)]

    record(tasks("ab"))
    assert "aaa" not in FILE.read_text() and outcome(replay(tasks("ba")), "t").answer == "ba"
