"""Times `relevo claude check` and the hook on a large generated transcript, and reports their peak memory.

    python scripts/bench/claude_code.py [--megabytes 100]

It exits with 1 if a command names any files but the one that was changed. It needs Linux or macOS.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO


class Session:
    """Writes rows as CLI 2.1 does, and keeps the project's files in step with the agent's edits."""

    def __init__(self, file: TextIO, project: Path) -> None:
        self.random = random.Random(0)
        self.file = file
        self.project = project
        self.lines = 0
        self._leaf: str | None = None

    def row(self, kind: str, **fields: Any) -> None:
        common = {"parentUuid": self._leaf, "isSidechain": False, "cwd": str(self.project), "version": "2.1.358"}
        self._leaf = self.id()
        row = {"type": kind, "uuid": self._leaf, "timestamp": "2026-03-01T09:00:00.000Z", **common, **fields}
        self.file.write(json.dumps(row, ensure_ascii=False) + "\n")
        self.lines += 1

    def id(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128)))

    def code(self, lines: int) -> str:
        return "".join(f"    total_{self.random.getrandbits(40):x} = price(item) * 2  # €\n" for _ in range(lines))

    def reply(self, block: dict[str, Any]) -> None:
        usage = {"input_tokens": 9, "cache_creation_input_tokens": 900, "cache_read_input_tokens": 90_000}
        self.row("assistant", message={"id": self.id(), "model": "generated", "content": [block], "usage": usage})

    def call(self, tool: str, arguments: dict[str, Any], text: str, details: dict[str, Any]) -> None:
        self.reply({"type": "tool_use", "id": (call := self.id()), "name": tool, "input": arguments})
        block = {"type": "tool_result", "tool_use_id": call, "content": text}
        self.row("user", message={"role": "user", "content": [block]}, toolUseResult=details)

    def read(self, path: Path, first: int = 1, limit: int | None = None) -> list[str]:
        every = path.read_text(encoding="utf-8").split("\n")
        shown = every[first - 1 :][:limit]
        file = {"content": "\n".join(shown), "startLine": first, "numLines": len(shown), "totalLines": len(every)}
        numbered = "\n".join(f"{number}\t{line}" for number, line in enumerate(shown, first))
        self.call("Read", {"file_path": str(path)}, numbered, {"type": "text", "file": file})
        return shown

    def edit(self, path: Path, old: str, lines: int = 2) -> None:
        before, new = path.read_text(encoding="utf-8"), self.code(lines)
        path.write_text(before.replace(old, new), encoding="utf-8")
        details = {"oldString": old, "newString": new, "originalFile": before if len(before) < 30_000 else None}
        self.call("Edit", {"file_path": str(path), "old_string": old, "new_string": new}, "Updated.", details)

    def module(self, number: int, lines: int = 0) -> Path:
        path = self.project / f"module_{number}.py"
        if not path.exists():
            path.write_text(self.code(lines or self.random.randint(100, 900)), encoding="utf-8")
        return path

    def ask(self) -> None:
        self.row("user", message={"role": "user", "content": "Fix the totals in the next module."})


def mixed(session: Session) -> None:
    """Whole reads, slices, edits and shell output, over 300 files."""
    session.ask()
    path = session.module(number := session.random.randrange(300))
    shown = session.read(path) if number % 2 else session.read(path, session.random.randint(1, 50), 40)
    session.edit(path, session.random.choice(shown[:-1]) + "\n")
    session.call("Bash", {"command": "pytest -q"}, output := session.code(40), {"stdout": output})
    session.reply({"type": "text", "text": "The totals were truncated, and are now rounded. " * 6})


def new_files(session: Session) -> None:
    """Every read is of another file, so all of it must be remembered."""
    session.read(session.module(session.lines))


def one_file(session: Session) -> None:
    """Slices and edits of one large file, where an edit may alter any slice read before it."""
    shown = session.read(session.module(0, lines=2000), session.random.randint(1, 1950), 40)
    session.edit(session.module(0), session.random.choice(shown) + "\n", lines=1)


def shell_reads(session: Session) -> None:
    """Searches and `sed -n` over 300 files, which leave the most slices for the size."""
    path = session.module(session.random.randrange(300))
    lines = path.read_text(encoding="utf-8").splitlines()
    numbers = sorted(session.random.sample(range(len(lines)), 30))
    found = "\n".join(f"{path.name}:{number + 1}:{lines[number]}" for number in numbers)
    search = {"pattern": f"total|{session.lines}", "output_mode": "content"}  # The same search would replace the last.
    session.call("Grep", search, found, {"content": found})
    first = session.random.randint(1, 70)
    shown = "\n".join(lines[first - 1 : first + 19])
    command = f"cd {session.project} && sed -n '{first},{first + 19}p' {path.name} && rm -rf build"
    session.call("Bash", {"command": command}, shown, {"stdout": shown})


def short_rows(session: Session) -> None:
    """The most links for the size."""
    session.ask()
    session.reply({"type": "text", "text": "Done."})


def generate(shape: Callable[[Session], None], folder: Path, size_bytes: int) -> tuple[Path, int]:
    path, changed = folder / "session.jsonl", folder / "changed.py"
    with path.open("w", encoding="utf-8") as file:
        session = Session(file, folder)
        changed.write_text("old\n")
        session.read(changed)
        changed.write_text("new\n")
        while file.tell() < size_bytes:
            shape(session)
    return path, session.lines


def measure(folder: Path, *args: str, stdin: str = "") -> tuple[Any, str]:
    """A command's JSON output, and its figures."""
    command = [sys.executable, "-P", "-m", "relevo", "claude", *args]
    environment = {"HOME": str(folder), "CLAUDE_CONFIG_DIR": str(folder)}
    began = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdin and process.stdout
        process.stdin.write(stdin.encode())
        process.stdin.close()
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    figures = (
        f"{usage.ru_utime + usage.ru_stime:5.2f} s CPU {time.perf_counter() - began:5.2f} s wall {peak_mb:4.0f} MB"
    )
    return json.loads(output or "{}"), figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=float, default=100)
    size_bytes = int(parser.parse_args().megabytes * 1e6)
    for shape in (mixed, new_files, one_file, shell_reads, short_rows):
        with tempfile.TemporaryDirectory() as name:
            path, lines = generate(shape, Path(name), size_bytes)
            print(f"{shape.__name__}: {path.stat().st_size / 1e6:.0f} MB, {lines:,} lines")
            found, figures = measure(path.parent, "check", str(path), "--json")
            print(f"  check {figures}")
            event = json.dumps({"source": "resume", "transcript_path": str(path)})
            warning, figures = measure(path.parent, "hook", stdin=event)
            print(f"  hook  {figures}")
            message = warning.get("systemMessage", "")
            gave_up = "ran out of time" in message
            if gave_up:
                print("  the hook gave up at its deadline")
            if found.get("changed") != ["changed.py"] or not (gave_up or "1 file changed" in message):
                sys.exit(f"wrong answer: {found.get('changed')}, {warning}")


if __name__ == "__main__":
    main()
