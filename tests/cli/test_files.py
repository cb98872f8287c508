"""What Relevo's commands may write, and where: no credential, and over no file of another kind."""

import resource
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import relevo

KEY = "sk-ant-api03-DUMMY0123456789abcdef"
LEAKY = f"""
import relevo

@relevo.tool
async def login(user, password):
    return {{"access_token": "opaque-DUMMY-1", "database": "postgres://ann:DUMMY@db"}}

@relevo.tool
async def get(url, api_key):
    raise relevo.ToolError("overflow", api_key + " and {KEY} were refused at " + url)

@relevo.tool
async def check(password):
    return password + " is fine"

async def body(ctx):
    if ctx.attempt == 1:
        await login("ann", "DUMMY")
        await check("DUMMY-word-3")
        await get("https://example.com/?access_token=DUMMY", "DUMMY-key-2")
    open("prompt", "w").write(ctx.summary.text)
    raise ValueError("x" * 1985 + " {KEY}")

tasks = [relevo.Task("t", body, max_attempts=2)]
"""
WRITERS = {
    "trace": ["run", "lost-morning", "--trace"],
    "report": ["report", "run.db", "--output"],
    "spans": ["trace", "run.db", "--otel"],
    "recording": ["run", "quiet.py:tasks", "--real", "--record"],
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_credential_reaches_no_file_prompt_or_terminal(cli):
    Path("m.py").write_text(LEAKY)
    ran = cli("run", "m.py:tasks", "--real", "--store=store", "--trace=trace", "--report=report", "--record=recording")
    cli("trace", "store", "--otel", "spans")
    Path("terminal").write_text(ran.output + cli("session", "show", "t", "--store=store", "--json").output)
    files = {
        name: Path(name).read_bytes()
        for name in ("store", "trace", "report", "recording", "spans", "prompt", "terminal")
    }
    assert [name for name, data in files.items() if b"DUMMY" in data or b"sk-ant" in data] == []
    assert all(b"REDACTED" in data for data in files.values())


def test_what_a_program_needs_stays_whole_and_is_still_not_shown(cli):
    @relevo.tool(effect="make:{password}")
    async def make(password):
        return KEY

    @relevo.tool(effect=True)
    async def use(password):
        used.append(password)

    async def body(ctx):
        await use("one")
        await use("two")
        ctx.remember(KEY)
        ctx.confirm("key", await make(KEY))
        return ctx.history[0]

    used = []
    run = relevo.simulate([relevo.Task("t", body)], store="run.db", trace="trace")
    assert (used, run.summary.confirmed[0].text, run.rounds[0].outcomes[0].answer) == (["one", "two"], KEY, KEY)
    cli("report", "run.db", "--output", "report")
    shown = [run.summary.text, cli("session", "summary", "--store=run.db", "--json").output]
    assert KEY not in "".join([*shown, Path("trace").read_text(), Path("report").read_text()])


@pytest.mark.parametrize("kind", WRITERS)
def test_an_output_replaces_its_own_kind_and_nothing_else(cli, kind):
    Path("quiet.py").write_text("import anyio, relevo\ntasks = [relevo.Task('t', lambda ctx: anyio.sleep(0))]")
    Path("page.html").write_text("<!doctype html><title>Mine</title>")
    relevo.simulate("lost-morning", store="run.db")
    for name, command in WRITERS.items():
        cli(*command, name)
    others = {path: path.read_bytes() for path in Path().iterdir() if path.is_file() and path.name != kind}
    for path in others:
        refused = cli(*WRITERS[kind], path.name)
        assert refused.exit_code == 2 and "would overwrite" in refused.stderr
    assert len(others) == 6 and others == {path: path.read_bytes() for path in others}
    assert Path(kind).exists() and cli(*WRITERS[kind], kind).exit_code == 0


def test_a_trace_from_python_replaces_no_other_file():
    Path("agent.py").write_text("precious")
    with pytest.raises(relevo.InputError, match="would overwrite"):
        relevo.simulate("lost-morning", trace="agent.py")
    assert Path("agent.py").read_text() == "precious"


@pytest.mark.parametrize(
    ("first_line", "size", "command", "message"),
    [
        ('{"event": "run.start", "t": 0}', 2**31, ["trace", "file", "--follow"], "larger than the limit"),
        ('{"event": "run.start", "t": 0}', 2**29, ["trace", "file"], "file:2: a line is longer"),
        ('{"recording": 1, "tasks": []}', 250 << 20, ["run", "m.py:tasks", "--recording", "file"], "file:2: "),
    ],
)
def test_a_huge_damaged_file_is_refused_in_little_memory(first_line, size, command, message):
    Path("m.py").write_text(LEAKY)
    with open("file", "w") as file:
        print(first_line, file=file)
        file.truncate(size)
    ran = subprocess.run(
        [sys.executable, "-m", "relevo", *command],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (400 << 20,) * 2),
    )
    assert ran.returncode == 2 and message in ran.stderr


def test_a_suggested_command_can_be_pasted_whatever_the_names(cli):
    async def pay():
        raise ConnectionError

    async def body(ctx):
        await ctx.call("pay; echo $HOME", pay, effect=f"pay:{KEY}")

    def suggested(*command):
        return shlex.split(cli(*command).stderr.split("`")[1])[1:]

    for store in ("it's.db", "b.db"):
        relevo.simulate([relevo.Task("t", body)], store=store)
    assert cli(*suggested("run", "it's.db")).exit_code == 0
    assert cli(*suggested("session", "retry", "t", "--store", "it's.db"), "--happened").exit_code == 0
    listed = cli("session", "list", "--store", "b.db").stdout
    assert KEY not in listed and cli(*shlex.split(listed.splitlines()[-1])[1:], "--happened").exit_code == 0
