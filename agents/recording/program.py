"""All that a program took from outside in one real run."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from relevo.agents.wire import Exchange


@dataclass(frozen=True)
class Subprocess:
    """A child process that ran to its end."""

    command: str
    """With the parts that change from run to run taken out, such as a temporary file's name."""
    stdin: bytes = b""
    stdout: bytes | None = None
    """None if the program did not capture it."""
    stderr: bytes | None = None
    exit: int = 0
    seconds: float = 0
    errno: int | None = None
    """Why it could not be started, if it could not."""


@dataclass(frozen=True)
class Unreplayable:
    """Something that the program did and a replay cannot, such as opening a raw socket."""

    kind: Literal["socket", "process"]
    what: str
    where: str
    """The user's FILE:LINE."""


@dataclass
class ProgramRecording:
    """A loaded recording of a program. Its secrets have been scrubbed."""

    path: str
    program: str
    """The script's file name, or the module's name."""
    is_module: bool = False
    arguments: list[str] = field(default_factory=list)
    started_at: float = 0
    """The wall clock when the run began, as `time.time()` gives it."""
    seed: int = 0
    """What `random` was seeded with."""
    exchanges: list[Exchange] = field(default_factory=list)
    """In the order in which they started."""
    subprocesses: list[Subprocess] = field(default_factory=list)
    unreplayable: list[Unreplayable] = field(default_factory=list)
    stdin: bytes = b""
    environment: dict[str, str] = field(default_factory=dict)
    """Variables for a replay to set: base URLs and settings as they were, and a placeholder for each secret."""
    created: list[str] = field(default_factory=list)
    """Files and folders that the run made. A path is relative to the working folder, if it is inside it."""


def recording_path(program: str, is_module: bool = False) -> str:
    """Where a program's recording is by default: beside a script, or in the working folder for a module."""
    return f"{program if is_module else os.fspath(Path(program).with_suffix(''))}.recording.jsonl"
