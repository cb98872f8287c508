"""Builds small Claude Code transcripts, in the shapes that the real CLI writes."""

import itertools
import json
import uuid
from pathlib import Path

from click.testing import CliRunner

from relevo.claude_code.transcript.locate import folder_key, projects_folder
from relevo.cli import main
from relevo.schemas.claude import SessionCheck

THEN = "2026-03-01T09:00:00.000Z"
AN_HOUR_LATER = "2026-03-01T10:00:00Z"
_ids = itertools.count(1)


def tool_use(tool, /, **arguments):
    return {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": tool, "input": arguments}


def read_details(text, first=1, lines=None):
    every = text.split("\n")
    shown = every[first - 1 :][:lines]
    file = {"content": "\n".join(shown), "startLine": first, "numLines": len(shown), "totalLines": len(every)}
    return {"type": "text", "file": file}


def notification(call, status, result="", agent="a1"):
    return (
        f"<task-notification>\n<task-id>{agent}</task-id>\n<tool-use-id>{call['id']}</tool-use-id>\n"
        f"<status>{status}</status>\n<summary>Agent {status}</summary>\n<result>{result}</result>\n</task-notification>"
    )


class Chat:
    """A session in `project`. Each row is a child of `leaf`, which a test may move to make a branch."""

    def __init__(self, project, goal="Find the bug", **common):
        self.project = Path(project)
        self.project.mkdir(parents=True, exist_ok=True)
        self.id = str(uuid.UUID(int=next(_ids) << 96 | 7, version=4))
        self.path = projects_folder() / folder_key(str(project)) / f"{self.id}.jsonl"
        self.common = {"cwd": str(project), "sessionId": self.id, "isSidechain": False, "timestamp": THEN, **common}
        self.rows = []
        self.leaf = None
        self.user(goal)

    def add(self, kind, **fields):
        self.rows.append({"type": kind, "uuid": f"u{next(_ids)}", "parentUuid": self.leaf, **self.common, **fields})
        self.leaf = self.rows[-1]["uuid"]
        return self.leaf

    def user(self, content, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def assistant(self, block, message=None, tokens=1000, model="scripted", **fields):
        usage = {"input_tokens": tokens - 300, "cache_creation_input_tokens": 100, "cache_read_input_tokens": 200}
        body = {"id": message or f"msg_{next(_ids)}", "model": model, "content": [block], "usage": usage}
        return self.add("assistant", message=body, **fields)

    def say(self, text, **fields):
        return self.assistant({"type": "text", "text": text}, **fields)

    def api_error(self, text):
        return self.say(text, model="<synthetic>", isApiErrorMessage=True)

    def result(self, call, text="", details=None, failed=False):
        block = {"type": "tool_result", "tool_use_id": call["id"], "content": text, "is_error": failed}
        return self.user([block], toolUseResult=details)

    def start(self, tool, /, **arguments):
        self.assistant(call := tool_use(tool, **arguments))
        return call

    def call(self, tool, /, text="", details=None, failed=False, **arguments):
        self.result(call := self.start(tool, **arguments), text, details, failed)
        return call

    def put(self, name, content):
        """Someone else writes a file."""
        (self.project / name).parent.mkdir(parents=True, exist_ok=True)
        (self.project / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name, text, first=1, lines=None):
        """The file holds `text`, and the agent reads it."""
        self.put(name, text)
        details = read_details(text, first, lines)
        numbered = "\n".join(f"{n}\t{line}" for n, line in enumerate(details["file"]["content"].split("\n"), first))
        window = {"offset": first, "limit": lines} if lines else {}
        details = None if self.common["isSidechain"] else details
        self.call("Read", numbered, details, file_path=str(self.project / name), **window)

    def edit(self, name, old, new, everywhere=False, notes_original=True):
        before = (self.project / name).read_text()
        cut = old + "\n" if not new and not old.endswith("\n") and old + "\n" in before else old
        self.put(name, before.replace(cut, new, -1 if everywhere else 1))
        details = {"oldString": old, "newString": new, "originalFile": before if notes_original else None}
        arguments = {"old_string": old, "new_string": new, "replace_all": everywhere}
        self.call("Edit", details=details, file_path=str(self.project / name), **arguments)

    def bash(self, command, output="", **details):
        self.call("Bash", output, {"stdout": output, **details}, command=command)

    def launch(self, description="Audit", prompt="Audit the code", tool="Agent"):
        """A call that is yet to return, and the subagent's own chat."""
        call = self.start(tool, description=description, prompt=prompt)
        return call, Chat(self.project, prompt, isSidechain=True, sessionId=self.id)

    def file_subagent(self, call, subagent, agent="a1"):
        path = subagent.save(self.path.with_suffix("") / "subagents" / f"agent-{agent}.jsonl")
        path.with_suffix(".meta.json").write_text(json.dumps({"toolUseId": call["id"]}))

    def save(self, path=None):
        path = path or self.path
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = [row if isinstance(row, bytes) else json.dumps(row, ensure_ascii=False).encode() for row in self.rows]
        path.write_bytes(b"\n".join(lines) + b"\n")
        return path

    def check(self, moved_to=None, refuted=(), lines=30):
        options = [f"--cwd={moved_to}"] * bool(moved_to) + [f"--refuted={text}" for text in refuted]
        return check(self.save(), f"--lines={lines}", *options)

    def hook(self):
        """What the hook prints when the session is resumed, or None."""
        event = json.dumps({"source": "resume", "transcript_path": str(self.save())})
        return json.loads(CliRunner().invoke(main, ["claude", "hook"], input=event).stdout or "null")


def check(transcript, *options):
    arguments = ["claude", "check", str(transcript), "--json", f"--now={AN_HOUR_LATER}", *options]
    return SessionCheck.model_validate_json(CliRunner().invoke(main, arguments, catch_exceptions=False).stdout)
