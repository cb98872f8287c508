"""What goes into a contained run, and what comes out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from relevo.agents.wire import Frame

Ending = Literal["exited", "stuck", "spun", "stopped", "refused"]

Hook = Callable[[Any], Callable[[], Any]]
"""Called with the trial, in the run's process, before the program. What it returns is called when the run ends.

If it has a method `prepare`, the warm process calls that whenever it has imported more libraries.
"""


@dataclass(frozen=True)
class Program:
    """A script or a module, and the surroundings in which it was recorded."""

    target: str
    """The script's path, or the module's name."""
    folder: str
    """The working folder."""
    is_module: bool = False
    args: Sequence[str] = ()
    stdin: bytes = b""
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to this process's environment."""
    started_at: float = 0
    """Where the wall clock starts."""
    seed: int = 0
    """For `random`, as in the recorded run."""
    created: Sequence[str] = ()
    """Files and folders that are absent at the start."""
    connection: str | None = None
    """The FILE:LINE at which the recorded run held a connection of its own."""


class Raised(NamedTuple):
    """An exception that ended the program."""

    type: str
    message: str
    frames: tuple[Frame, ...]


@dataclass
class Execution:
    """One contained run. Frames are the user's own, outermost first."""

    ended: Ending
    detail: str = ""
    frames: tuple[Frame, ...] = ()
    """Where it waited, spun, was stopped or was refused."""
    exit: int | None = None
    error: Raised | None = None
    data: Any = None
    """From the hook. None if the process crashed or had to be killed."""
    seconds: float = 0
    """Virtual time."""
    cpu_seconds: float = 0
    stdout: str = ""
    stderr: str = ""
    files: dict[str, bytes] = field(default_factory=dict)
    """What it wrote. A path is relative to the working folder, if it is inside it."""
