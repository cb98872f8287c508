"""The CLI that claude-agent-sdk bundles, against a scripted API. What counts is what the model is sent."""

import json
import shlex
import subprocess
import uuid

import pytest
from mock_claude import MockAPI, enter, fail, isolated_environment, say, use

OLD, NEW = "TOKEN_TTL = 31337\n", "TOKEN_TTL = 90\n"
WARNING = "no longer as they appear"


class Developer:
    def __init__(self, folder, api, cli, monkeypatch):
        self.folder, self.api, self.cli = folder, api, cli
        self.env = isolated_environment(folder, api)
        enter(self.env, monkeypatch)
        self.project = folder / "it's a $(touch pwned) shop 😀"
        self.project.mkdir()
        monkeypatch.chdir(self.project)
        self.id = str(uuid.uuid4())

    def run(self, command, cwd=None):
        """Pastes a command into a shell, and returns what the model was last sent."""
        options = {"env": self.env, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run(["/bin/sh", "-c", command], cwd=cwd or self.folder, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return self.api.last_request_text()

    def work(self, *replies, prompt="Why do tokens expire?"):
        self.api.script(*replies)
        tools = "--permission-mode acceptEdits --allowedTools Bash,Read,Edit,Write"
        self.run(f"claude -p {shlex.quote(prompt)} --session-id {self.id} {tools}", self.project)

    def read_auth(self):
        (self.project / "auth.py").write_text(OLD)
        self.work(use("Read", file_path="auth.py"), say("Tokens live for 31337 seconds."))

    def check(self, *args):
        return json.loads(self.cli("claude", "check", *args, "--json").stdout)


@pytest.fixture
def dev(tmp_path, cli, monkeypatch):
    with MockAPI() as api:
        yield Developer(tmp_path, api, cli, monkeypatch)


def test_a_plain_resume_carries_stale_text_and_the_printed_command_does_not(dev):
    dev.read_auth()
    (dev.project / "auth.py").write_text(NEW)
    found = dev.check()
    assert found["changed"] == ["auth.py"]
    sent = dev.run(f"{found['command']} -p 'Go on'")
    assert "31337" not in sent
    assert "Goal: Why do tokens expire?" in sent and "Pending [auth.py]" in sent
    sent = dev.run(f"claude --resume {dev.id} -p 'Go on'", dev.project)
    assert OLD.strip() in sent and NEW.strip() not in sent
    assert not list(dev.folder.rglob("pwned"))


def test_the_printed_command_carries_refutations_a_moved_folder_and_a_hostile_path(dev):
    dev.read_auth()
    moved = dev.project.rename(dev.folder / "-new\x1b `place`!\n")
    transcript = next(dev.folder.glob("config/projects/*/*.jsonl")).rename(dev.folder / "$(touch pwned); 'x.jsonl")
    refuted = '--tokens live for "$(touch pwned)" seconds, don\'t they'
    command = dev.check(transcript, "--cwd", moved, f"--refuted={refuted}")["command"]
    assert command.isprintable()
    sent = dev.run(f"{command} -p 'Go on'")
    assert "Confirmed [auth.py]" in sent and json.dumps(refuted)[1:-1] in sent
    assert "31337" not in sent
    assert OLD.strip() in dev.run(f"{dev.check(transcript, '--cwd', moved)['command']} -p 'Go on'")
    assert not list(dev.folder.rglob("pwned"))


def test_the_rewind_keeps_what_was_valid_and_is_told_what_came_after(dev):
    for name, text in {"auth.py": OLD, "a.py": "FIRST_FILE", "b.py": "SECOND_FILE", "pool.py": "POOL = 777\n"}.items():
        (dev.project / name).write_text(text)
    dev.work(
        use("Read", file_path="a.py") + use("Read", file_path="b.py"),
        use("Read", file_path="pool.py"),
        use("Read", file_path="auth.py"),
        use("Edit", file_path="pool.py", old_string="POOL = 777", new_string="POOL = 8"),
        say("Tokens live for 31337 seconds. The pool is smaller now."),
    )
    dev.run(f"claude --resume {dev.id} -p 'Never touch the ledger'", dev.project)
    (dev.project / "auth.py").write_text(NEW)
    [original] = dev.folder.glob("config/projects/*/*.jsonl")
    before, requests = original.read_bytes(), len(dev.api.requests)
    sent = dev.run(f"{dev.check()['rewind_command']} -p")
    assert len(dev.api.requests) == requests + 1 and original.read_bytes() == before
    assert "FIRST_FILE" in sent and "SECOND_FILE" in sent
    assert "TOKEN_TTL" not in sent and "31337 seconds" not in sent and "POOL = 777" not in sent
    assert "Never touch the ledger" in sent and "Withheld: 1 remark" in sent and "[pool.py] edited" in sent
    fork = dev.check()
    assert (fork["id"] != dev.id, fork["decision"]["action"]) == (True, "resume")
    assert "Latest request: Never touch the ledger\n" in fork["summary"]["text"]
    assert "[pool.py]" not in fork["summary"]["text"]


def test_a_slash_command_is_handed_on_and_a_local_one_is_not(dev):
    (dev.project / ".claude/commands").mkdir(parents=True)
    (dev.project / ".claude/commands/fix.md").write_text("Mend $ARGUMENTS")
    dev.work(say("Mended."), prompt="/fix a < b")
    dev.run(f"claude --resume {dev.id} -p '/rename tax'", dev.project)
    assert dev.check()["summary"]["text"].splitlines()[:-1] == ["Goal: /fix a < b", "Unverified [said 1] Mended."]


def test_a_fork_leaves_the_original_alone_and_a_resume_goes_on_in_it(dev):
    dev.read_auth()
    [original] = dev.folder.glob("config/projects/*/*.jsonl")
    before = original.read_bytes()
    assert OLD.strip() in dev.run(f"{dev.check('--alternatives', 2)['command']} -p 'Try a cache'")
    assert original.read_bytes() == before
    sent = dev.run(f"{dev.check(dev.id)['command']} -p 'Go on'")
    assert OLD.strip() in sent and "Try a cache" not in sent
    assert original.read_bytes() != before


def test_a_fork_of_a_compacted_session_rests_on_what_its_parent_read(dev):
    (dev.project / "auth.py").write_text(OLD)
    edit = use("Edit", file_path="auth.py", old_string="31337", new_string="31337 * 2")
    dev.work(use("Read", file_path="auth.py"), edit, say("Doubled."))
    [parent] = dev.folder.glob("config/projects/*/*.jsonl")
    dev.run(f"claude --resume {dev.id} -p /compact && claude --resume {dev.id} --fork-session -p 'Go on'", dev.project)
    fork = dev.check()
    assert fork["id"] != dev.id
    assert (fork["unchanged"], fork["summary"]["goal"]) == (["auth.py"], "Why do tokens expire?")
    (dev.project / "auth.py").write_text(NEW)
    assert dev.check()["changed"] == ["auth.py"]
    parent.unlink()
    assert "before its compaction" in dev.check()["not_verified"][0]


@pytest.mark.parametrize("how", ["--resume {id}", "--resume {id} --fork-session"])
def test_the_hooks_warning_reaches_the_model_only_when_a_file_is_stale(dev, how):
    dev.read_auth()
    hooks = {
        "SessionStart": [{"matcher": "resume|fork", "hooks": [{"type": "command", "command": "relevo claude hook"}]}]
    }
    (dev.folder / "config/settings.json").write_text(json.dumps({"hooks": hooks}))
    command = f"claude {how.format(id=dev.id)} -p 'Go on'"
    assert WARNING not in dev.run(command, dev.project)
    (dev.project / "auth.py").write_text(NEW)
    assert WARNING in dev.run(command, dev.project)


def test_nothing_that_the_real_tools_do_is_a_false_alarm_even_in_a_fork(dev):
    files = {"crlf.txt": "a\r\nb\r\n", "quotes.txt": "say “hi”\n", "named.txt": "1\n2\n3\n", "sub/c.txt": "\n c \n"}
    (dev.project / "sub").mkdir()
    for name, text in files.items():
        (dev.project / name).write_bytes(text.encode())
    dev.work(
        use("Read", file_path="crlf.txt") + use("Read", file_path="quotes.txt"),
        use("Edit", file_path="crlf.txt", old_string="a", new_string=""),
        use("Edit", file_path="quotes.txt", old_string='say "hi"', new_string='tell "them"'),
        use("Write", file_path="new.txt", content="\tmade  \n"),
        use("Bash", command="cd sub"),
        use("Bash", command="cat c.txt"),
        prompt="Look at @named.txt#L2-3",
    )
    dev.run(f"claude --resume {dev.id} --fork-session -p 'Go on'", dev.project)
    assert "them" in (dev.project / "quotes.txt").read_text()
    everything = sorted({*files, "new.txt"} - {"quotes.txt"})
    assert dev.check()["not_verified"][-1].startswith("quotes.txt: the CLI restyled")
    assert dev.check(dev.id)["unchanged"] == dev.check()["unchanged"] == everything
    for name in everything:
        (dev.project / name).write_text("other")
    assert dev.check()["changed"] == everything


def test_a_subagent_that_died_is_reported_with_what_it_found(dev):
    (dev.project / "auth.py").write_text(OLD)
    dev.api.script(say("Nothing renews a token.") + use("Read", file_path="auth.py"), fail(500), when="AUDIT")
    dev.work(use("Agent", description="Audit auth", prompt="AUDIT", run_in_background=False))
    [outcome] = dev.check()["unfinished_subagents"]
    assert (outcome["task"], outcome["status"], outcome["confirmed"][0]["key"]) == ("Audit auth", "partial", "auth.py")
    assert outcome["hypotheses"][0]["text"] == "Nothing renews a token."
