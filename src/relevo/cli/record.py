"""`relevo record`."""

import shlex
import sys

import click

from relevo.cli.options import check_outputs
from relevo.schemas.errors import InputError
from relevo.schemas.text import count, one_line


@click.command()
@click.option("-m", "module", metavar="MODULE", help="Run a module, as `python -m` does.")
@click.option("--output", metavar="FILE", help="Where to write the recording.  [default: app.recording.jsonl]")
@click.argument("program_and_args", metavar="app.py [-- ARGS...]", nargs=-1)
def record(module: str | None, output: str | None, program_and_args: tuple[str, ...]) -> None:
    """Run a program once, for real, and record its requests.

    `relevo explore app.py` then replays it with faults, offline and with no key. Secrets are not written.
    """
    from relevo.agents.recording import recording_path
    from relevo.sim.program.record import record_program

    if not (module or program_and_args):
        raise InputError("say which program to record, as in `relevo record app.py` or `relevo record -m MODULE`")
    program, *arguments = (module, *program_and_args) if module else program_and_args
    if not module and ".py:" in program:
        command = f"relevo run {shlex.quote(program)} --real --record FILE"
        raise InputError(f"{program}: this names tasks; record them with `{command}`")
    path = output or recording_path(program, bool(module))
    check_outputs(program, output=path, output_kind="recording")
    explore = ["relevo", "explore", *(["-m"] if module else []), program, *(["--recording", path] if output else [])]
    stderr = sys.stderr  # The program may replace it.

    def warn(message: str) -> None:
        click.echo(f"warning: {one_line(message)}", stderr)

    def on_recorded(requests: int) -> None:
        click.echo(one_line(f"Recorded {count(requests, 'request')} in {path}. Next: {shlex.join(explore)}"), stderr)

    sys.exit(record_program(program, bool(module), arguments, path, warn, on_recorded))
