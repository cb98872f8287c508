"""All that a program took from outside in one real run."""

from dataclasses import dataclass, field

from relevo.agents.wire.exchange import Exchange


@dataclass(frozen=True)
class Subprocess:
    """A child process that ran to its end."""

    command: list[str]
    stdin: bytes = b""
    stdout: bytes | None = None
    """None if the program did not capture it."""
    stderr: bytes | None = None
    exit: int = 0
    seconds: float = 0


@dataclass(frozen=True)
class Unreplayable:
    """Something that the program did and a replay cannot, such as opening a raw socket."""

    kind: str
    """One of socket, websocket, grpc and process."""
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
    exchanges: list[Exchange] = field(default_factory=list)
    """In the order in which they started."""
    subprocesses: list[Subprocess] = field(default_factory=list)
    unreplayable: list[Unreplayable] = field(default_factory=list)
    stdin: bytes = b""
    exit: int = 0
    environment: dict[str, str] = field(default_factory=dict)
    """Variables for a replay to set: base URLs and settings as they were, and a placeholder for each secret."""
    created: list[str] = field(default_factory=list)
    """Files and folders that the run made, relative to its working folder."""
    modules: list[str] = field(default_factory=list)
    """The installed and standard modules that it imported, in order. None is the user's own."""
