"""`relevo record`. It takes over its process, so each recording starts one, and one program shows many things."""

import json
import os
import pty
import random
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from mock_providers import MockProvider, fail, say
from wire_kit import BINARY, site

from relevo import InputError
from relevo.agents.recording import load_program, load_recording, replayed_subprocesses
from relevo.agents.wire import reply_of

KEY = "an0ther-5hape-0f-key-123456"
RECORD = [sys.executable, "-m", "relevo", "record"]
ASK = """
import json, os, urllib.request

def ask(text):
    body = {"model": os.environ["MODEL"], "messages": [{"role": "user", "content": text}]}
    request = urllib.request.Request(os.environ["BASE_URL"] + "/chat/completions", json.dumps(body).encode())
    request.add_header("Authorization", "Bearer " + os.environ["MY_API_KEY"])
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
CHILDREN = """
import asyncio, os, subprocess, sys, tempfile

def children():
    told = [subprocess.run(["tr", "a-z", "A-Z"], input=word, capture_output=True, text=True).stdout for word in "ab"]
    told.append(subprocess.run("printf '\\\\377'; exit 3", shell=True, stdout=subprocess.PIPE).__dict__)
    told += [subprocess.call(["false"]), os.system("exit 2")]
    with tempfile.NamedTemporaryFile(prefix="code_", suffix=".py") as file:
        told.append(subprocess.check_output([sys.executable, "-S", file.name]))
    for command in (["no-such-program"], ["sleep", "5"]):
        try:
            subprocess.run(command, timeout=0.05, capture_output=True)
        except (OSError, subprocess.TimeoutExpired) as error:
            told.append(type(error).__name__)

    async def main():
        child = await asyncio.create_subprocess_exec("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        told.extend([await child.communicate(b"async"), child.returncode])
        told.append(await (await asyncio.create_subprocess_shell("exit 4")).wait())

    asyncio.run(main())
    return told
"""


def environment(url):
    return os.environ | {"BASE_URL": url + "/v1", "MODEL": "my-model", "MY_API_KEY": KEY}


def record(folder, source, *args, replies=(), stdin="", **variables):
    (folder / "app.py").write_text(source)
    with MockProvider(*replies) as api:
        env = environment(api.url) | variables
        done = subprocess.run(
            [*RECORD, *args], cwd=folder, env=env, input=stdin, capture_output=True, text=True, timeout=60
        )
    done.url = api.url
    return done


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    (folder / "helper.py").write_text(ASK + CHILDREN)
    (folder / "old.txt").write_text("")
    source = """
import atexit, os, random, sqlite3, subprocess, sys, threading, time, urllib.request
from helper import ask, children
print(random.random(), __name__, sys.argv, ask(input()), sep="\\n")
print(children())
subprocess.run("echo $MY_API_KEY; touch by_child", shell=True, capture_output=True)
urllib.request.urlopen(os.environ["SITE"] + "/binary").read()
os.getenv("ROUNDS"), os.getenv("PRIVATE")
os.makedirs("out/deep"), open("out/deep/a", "w"), open("old.txt", "a"), sqlite3.connect("notes.db")
os.chdir("out")
threading.Thread(target=lambda: time.sleep(0.05) or ask("from a thread")).start()
atexit.register(ask, "at exit")
"""
    arguments = ["app.py", "--", "--password", "hunter2", "-m", KEY]
    variables = {"ROUNDS": "3", "PRIVATE": "my diary", "UNREAD": "1", "LOCAL_API_KEY": "ollama"}
    with site() as server:
        options = {"replies": [say(f"Your key is {KEY}")], "stdin": f"I have {KEY}\n", "SITE": server.url}
        done = record(folder, source, *arguments, **options, **variables)
    assert done.stderr == "Recorded 4 requests in app.recording.jsonl. Next: relevo explore app.py\n"
    return done, load_program(folder / "app.recording.jsonl")


def test_the_program_runs_as_it_would_under_python(everything):
    done, recording = everything
    chance, name, argv, answer, _ = done.stdout.splitlines()
    assert (name, argv) == ("__main__", str(["app.py", "--password", "hunter2", "-m", KEY]))
    assert answer == f"Your key is {KEY}" and done.returncode == 0
    assert float(chance) == random.Random(recording.header.seed).random()


def test_requests_are_kept_until_the_process_ends(everything):
    first, binary, in_thread, at_exit = everything[1].exchanges()
    assert [str(frame) for frame in first.origin.stack] == ["helper.py:8", "app.py:4"]
    assert binary.response.body == BINARY
    assert (
        b"from a thread" in in_thread.request.body and in_thread.origin.lineage and b"at exit" in at_exit.request.body
    )


def test_no_secret_is_written(everything):
    _, recording = everything
    text = Path(recording.path).read_text()
    assert not any(secret in text for secret in (KEY, "hunter2", "my diary", "ollama"))
    assert stat.S_IMODE(os.stat(recording.path).st_mode) == 0o600
    placeholder, first = recording.end.environment["MY_API_KEY"], recording.exchanges()[0]
    assert recording.end.stdin == f"I have {placeholder}\n".encode()
    assert recording.header.arguments == ["--password", "REDACTED", "-m", placeholder]
    assert reply_of(first.request, first.response).text == f"Your key is {placeholder}"


def test_a_replay_is_left_the_variables_and_told_of_the_new_files(everything):
    done, recording = everything
    ours = {"BASE_URL": done.url + "/v1", "MODEL": "my-model", "ROUNDS": "3", "LOCAL_API_KEY": "REDACTED"}
    assert recording.end.environment.items() >= ours.items()
    assert recording.end.environment.keys().isdisjoint({"PRIVATE", "UNREAD", "HOME", "PATH"})
    assert recording.end.created == ["notes.db", "out"]


def test_subprocesses_are_answered_as_they_ran(everything, monkeypatch):
    done, recording = everything
    monkeypatch.setenv("PATH", "")
    names = {}
    exec(CHILDREN, names)
    with replayed_subprocesses(recording.subprocesses, pytest.fail):
        assert str(names["children"]()) == done.stdout.splitlines()[-1]
        for options in ({"args": ["rm", "x"]}, {"args": ["tr", "a-z", "A-Z"], "input": b"c"}):
            with pytest.raises(pytest.fail.Exception, match=options["args"][0]):
                subprocess.run(**options)


def test_a_key_that_the_user_types_is_asked_for_again_and_not_written(tmp_path):
    source = (
        ASK
        + """
import subprocess
os.environ["OTHER_API_KEY"] = os.environ["MY_API_KEY"] = input()
ask(input())
os.environ.pop("MY_API_KEY"), subprocess.Popen(["true"], stdout=subprocess.PIPE).wait()
"""
    )
    record(tmp_path, source, "app.py", stdin="typ3dByHand42\nWhy?\n")
    recording = load_program(tmp_path / "app.recording.jsonl")
    assert recording.end.stdin == b"REDACTED\nWhy?\n" and "OTHER_API_KEY" not in recording.end.environment
    assert not recording.unreplayable and recording.subprocesses[-1].command == "true"


def test_what_cannot_be_replayed_is_named_with_its_line(tmp_path):
    source = """import asyncio, ctypes, multiprocessing, os, socket, struct, subprocess, time, urllib.request
socket.create_connection(("localhost", int(os.environ["RAW"]))).close()
subprocess.Popen(["echo"], stdout=subprocess.PIPE).stdout.read()
multiprocessing.get_context("fork").Process(target=int).start()
urllib.request.urlopen(urllib.request.Request(os.environ["SITE"] + "/echo", headers={"Upgrade": "websocket"}))
async def main(): (await asyncio.create_subprocess_exec("true", stdin=subprocess.PIPE)).stdin.close()
asyncio.new_event_loop().run_until_complete(main())
subprocess.Popen(["true"])
c = ctypes.CDLL(None); address = struct.pack("=H", 2) + struct.pack("!H4B8x", int(os.environ["DRIVER"]), 127, 0, 0, 1)
c.connect(c.socket(2, 1, 0), address, 16); time.sleep(1)
"""
    with site() as server, socket.create_server(("127.0.0.1", 0)) as raw, socket.create_server(("127.0.0.1", 0)) as c:
        ports = {"RAW": str(raw.getsockname()[1]), "DRIVER": str(c.getsockname()[1])}
        done = record(tmp_path, source, "app.py", SITE=server.url, **ports)
    named = {each.where: each for each in load_program(tmp_path / "app.recording.jsonl").unreplayable}
    expected = {
        2: "of its own",
        3: "open pipes",
        4: "forks",
        5: "websocket",
        6: "open pipes",
        8: "not wait",
        10: "C code",
    }
    assert named.keys() == {f"app.py:{line}" for line in expected}
    for line, words in expected.items():
        assert words in named[f"app.py:{line}"].what and f"warning: app.py:{line}: " in done.stderr


def test_a_run_that_falls_short_keeps_the_good_recording(tmp_path, everything):
    path = tmp_path / "app.recording.jsonl"
    path.write_bytes(good := Path(everything[1].path).read_bytes())
    crashed = record(tmp_path, ASK + "ask('Hi')\n1 / 0", "app.py")
    assert crashed.returncode == 1 and crashed.stderr.startswith(
        'Traceback (most recent call last):\n  File "' + str(tmp_path)
    )
    swallowed = record(tmp_path, ASK + "try: ask('Hi')\nexcept OSError: pass", "app.py", replies=[fail(401)])
    assert swallowed.returncode == 0 and "every request to a model failed" in swallowed.stderr
    assert path.read_bytes() == good


def test_a_module_is_recorded_at_a_terminal_and_exits_as_it_likes(tmp_path):
    (tmp_path / "crew").mkdir()
    (tmp_path / "crew/model.py").write_text(ASK)
    (tmp_path / "crew/__main__.py").write_text(
        "import os\nfrom .model import ask\nask(input()), ask(input())\nos._exit(0)"
    )
    ours, theirs = pty.openpty()
    os.write(ours, b"one\ntwo\n")
    with MockProvider() as api:
        options = {"cwd": tmp_path, "env": environment(api.url), "stdin": theirs, "stdout": theirs, "stderr": theirs}
        subprocess.run([*RECORD, "-m", "crew"], check=True, timeout=60, **options)
    os.close(ours), os.close(theirs)
    recording = load_program(tmp_path / "crew.recording.jsonl")
    assert (recording.header.program, recording.header.is_module, recording.end.stdin) == ("crew", True, b"one\ntwo\n")


@pytest.mark.parametrize(
    "args, words",
    [
        ([], "say which program"),
        (["absent.py"], "absent.py: cannot read it"),
        (["-m", "absent.main"], "no such module"),
        (["app.py:tasks"], "--real --record"),
        (["app.py", "--output", "app.py"], "would overwrite"),
    ],
)
def test_bad_input_runs_nothing(cli, args, words, monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("app.py").write_text("open('ran', 'w')")
    done = cli("record", *args)
    assert done.exit_code == 2 and words in done.stderr and os.listdir() == ["app.py"]


def _changed(line, **fields):
    return json.dumps(json.loads(line) | fields) + "\n"


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda lines: [], "is empty.*relevo record app.py"),
        (lambda lines: ["hello"], "not a recording"),
        (lambda lines: lines[:-1], "stops short"),
        (lambda lines: [*lines[:-1], lines[-1][:9]], "stops short"),
        (lambda lines: [lines[0], "{\n", *lines[1:]], ":2: the recording is damaged"),
        (lambda lines: [lines[0], _changed(lines[1], started=-1), *lines[2:]], ":2: .*started"),
        (lambda lines: [lines[0], _changed(lines[1], body={"base64": "?"}), *lines[2:]], ":2: .*body"),
        (lambda lines: [lines[0], _changed(lines[1], response={}), *lines[2:]], ":2: .*no status"),
        (lambda lines: [*lines, lines[1]], "after its end"),
        (lambda lines: [lines[0], lines[-1]], "no HTTP requests"),
        (lambda lines: [*lines[:-1], _changed(lines[-1], exit=3)], "exit status 3"),
        (lambda lines: [_changed(lines[0], recording=3), *lines[1:]], "upgrade Relevo"),
        (lambda lines: ['{"recording": 1, "tasks": ["a"]}\n'], "recording of tasks"),
    ],
)
def test_a_recording_that_cannot_be_replayed_says_why(everything, tmp_path, damage, words):
    with open(everything[1].path) as file:
        (tmp_path / "r.jsonl").write_text("".join(damage(file.readlines())))
    with pytest.raises(InputError, match=words):
        load_program(tmp_path / "r.jsonl", "app.py")


def test_tasks_are_not_replayed_from_a_programs_recording(everything):
    with pytest.raises(InputError, match="a program's recording"):
        load_recording(everything[1].path)


def test_a_token_that_a_child_prints_is_known_by_its_later_use(tmp_path):
    (tmp_path / "token").write_text("opaque-0123456789")
    source = (
        ASK
        + """
import subprocess
token = subprocess.check_output(["cat", "token"], text=True)
urllib.request.Request.add_header = lambda self, name, _: self.headers.update({name: f"Bearer {token}"})
ask("Hello")
"""
    )
    assert record(tmp_path, source, "app.py", replies=[say("Hi")]).returncode == 0
    recording = (tmp_path / "app.recording.jsonl").read_text()
    assert "cat token" in recording and "opaque" not in recording
