import json
import os
import subprocess
import sys

import pytest
from transcript_kit import Chat

from relevo.claude_code.transcript.locate import folder_key, projects_folder
from relevo.claude_code.transcript.reader import MAX_TRANSCRIPT_BYTES

NOW = ("--now", "2026-03-01T10:00:00Z")


@pytest.fixture
def claude(cli, chat, monkeypatch):
    monkeypatch.chdir(chat.project)
    return lambda *args, **options: cli("claude", *args, **options)


@pytest.fixture
def stale(chat):
    chat.read("a.py", "old\n")
    chat.put("a.py", "new\n")
    chat.rows.append({"type": "custom-title", "customTitle": "tax \x1b[31mbug"})
    chat.save()
    return chat


def checked(claude, *args):
    return json.loads(claude("check", *NOW, "--json", *args).stdout)


def test_a_session_is_found_by_id_prefix_name_or_path_and_by_default_is_the_latest(claude, stale):
    latest = Chat(stale.project, timestamp="2026-03-01T09:30:00Z")
    os.utime(latest.save(), (0, 0))
    latest.path.with_name("empty.jsonl").touch()
    assert checked(claude)["id"] == latest.id
    for session in (stale.id, stale.id[:8], "tax \x1b[31mbug", stale.path):
        assert checked(claude, session)["id"] == stale.id


def test_a_folder_with_a_very_long_name_has_its_own_sessions(claude, tmp_path):
    chats = [Chat(tmp_path / ("x" * 200) / name) for name in ("one", "two")]
    for chat in chats:
        chat.save(projects_folder() / f"{folder_key(str(chat.project))[:200]}-{chat.id[:8]}" / chat.path.name)
    listed = json.loads(claude("list", "--cwd", chats[0].project, "--json").stdout)["sessions"]
    assert [each["id"] for each in listed] == [chats[0].id]


def test_the_list_gives_name_age_size_and_verdict(claude, stale):
    Chat(stale.project, "Write the docs").save()
    assert [line.split(None, 1)[1] for line in claude("list", *NOW).stdout.splitlines()] == [
        "AGE     TOKENS  VERDICT        NAME",
        "1h          0  resume         Write the docs",
        r"1h      1,000  fresh_summary  tax \x1b[31mbug",
        "file changed",
    ]


def test_check_names_the_file_ends_with_the_command_and_writes_nothing(claude, stale, tmp_path):
    def snapshot():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before = snapshot()
    lines = claude("check", *NOW).stdout.splitlines()
    assert "  a.py  its contents differ" in lines
    assert lines[-1] == checked(claude)["command"]
    assert snapshot() == before


@pytest.mark.parametrize(
    ("options", "action"),
    [
        ((), "resume"),
        (("--alternatives", 2), "fork"),
        (("--max-age", "30m"), "fresh_summary"),
        (("--max-context-tokens", 999), "fresh_summary"),
        (("--alternatives", 2, "--refuted", "It is the cache"), "fresh_summary"),
    ],
)
def test_the_engine_decides(claude, chat, options, action):
    chat.say("Hello")
    assert checked(claude, chat.save(), *options)["decision"]["action"] == action


def test_lines_lengthens_the_handover_and_is_carried_into_the_command(claude, stale):
    for number in range(60):
        stale.user(f"Fix bug {number}")
    stale.save()
    assert len(claude("summary").stdout.splitlines()) == 30
    assert "Not shown" not in claude("summary", "--lines", 70).stdout
    assert "--lines 70)" in checked(claude, "--lines", 70)["command"]


def test_a_missing_project_folder_is_explained(claude, stale, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stale.project.rename("moved")
    assert "--cwd" in checked(claude, stale.id)["warnings"][0]


def test_a_subagents_transcript_is_not_offered_for_resuming(claude, chat):
    found = checked(claude, chat.launch()[1].save())
    assert (found["decision"]["action"], "--resume" in found["command"]) == ("fresh_summary", False)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((), "no Claude Code sessions"),
        (("nothing",), "unknown session 'nothing'"),
        (("../*",), "unknown session"),
        (("gone.jsonl",), "No such file"),
        (("empty.jsonl",), "is empty"),
        (("prose.jsonl",), "holds no conversation"),
        (("pipe.jsonl",), "not a regular file"),
        (("huge.jsonl",), "larger than the limit"),
        (("--now", "yesterday"), "ISO 8601"),
        (("--cwd", "nowhere"), "no such folder"),
        (("--refuted", " "), "empty"),
        (("--lines", "2"), "--lines"),
        (("--max-age", "soon"), "not a duration"),
    ],
)
def test_bad_input_gets_a_clear_message(claude, chat, args, message):
    for name, text in {"empty": "", "huge": "", "prose": "Dear diary"}.items():
        chat.put(f"{name}.jsonl", text)
    os.truncate("huge.jsonl", MAX_TRANSCRIPT_BYTES + 1)
    os.mkfifo("pipe.jsonl")
    result = claude("check", *args)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def event(chat, **fields):
    return json.dumps({"source": "resume", "transcript_path": str(chat.path), "cwd": str(chat.project), **fields})


def test_the_hook_tells_the_model_and_the_user(claude, stale):
    output = json.loads(claude("hook", input=event(stale)).stdout)
    assert "a.py" in output["systemMessage"]
    assert '"a.py": its contents differ' in output["hookSpecificOutput"]["additionalContext"]


def test_the_hook_is_silent_at_a_startup_and_when_nothing_is_stale(claude, stale):
    assert claude("hook", input=event(stale, source="startup")).output == ""
    stale.put("a.py", "old\n")
    assert claude("hook", input=event(stale)).output == ""


@pytest.mark.parametrize(("tokens", "says"), [(1000, "changed since"), (4000, ""), (7, "cannot tell")])
def test_the_hook_tells_a_forks_parent_by_its_last_reply(claude, stale, tokens, says):
    other = Chat(stale.project)
    other.say("Hello", tokens=4000)
    other.save()
    fork = {"source": "fork", "transcript_path": str(stale.path.with_name("unwritten.jsonl"))}
    result = claude("hook", input=event(stale, **fork, context_tokens=tokens, seconds_since_last_response=5))
    assert says in result.stdout and bool(result.stdout) == bool(says)


@pytest.mark.parametrize(
    "stdin",
    [b"", b"\xff", b"[]", b"[" * 100_000, b'{"source": []}', b'{"source": "resume", "transcript_path": "\\u0000"}'],
    ids=range(6),
)
def test_the_hook_shrugs_off_bad_input_and_arguments(claude, stdin):
    result = claude("hook", "--nonsense", "extra", input=stdin)
    assert (result.exit_code, result.stdout) == (0, "")


@pytest.mark.parametrize("is_sent", [True, False])
def test_the_hook_does_not_wait_for_a_pipe_that_stays_open(stale, is_sent):
    command = [sys.executable, "-P", "-m", "relevo", "claude", "hook"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as hook:
        hook.stdin.write(event(stale).encode() if is_sent else b"{")
        assert hook.wait(60) == 0
        assert (b"a.py" in hook.stdout.read()) == is_sent
