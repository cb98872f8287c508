"""The options that several commands share, and their meaning."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, get_args

import click

from relevo.schemas.errors import InputError, unknown
from relevo.schemas.file_kinds import STORE_SUFFIXES, FileKind, check_output, kind_of

if TYPE_CHECKING:
    from relevo.schemas.decision import Move
    from relevo.sim.scenario import Plan

_STDOUT, _STDERR = 1, 2
_OUTPUT_KINDS: dict[str, FileKind] = {"trace": "trace", "report": "report", "record": "recording", "otel": "span file"}

POLICY_HELP = "default, cost-aware, rewind, always-resume, always-fresh, age-only, or file.py:name."

target = click.argument("target")
optional_target = click.argument("target", required=False)
module = click.option("-m", "module", metavar="MODULE", help="A recorded program that is run as `python -m MODULE`.")
seed = click.option("--seed", default=0, metavar="N", show_default=True, help="The same seed gives the same run.")
policy = click.option("--policy", default="default", metavar="NAME", help=POLICY_HELP)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
faults = click.option(
    "--fault", "faults", multiple=True, metavar="SPEC", help="Inject TASK:KIND[@AT][,key=value], such as logs:hang@3."
)
events = click.option(
    "--event", "events", multiple=True, metavar="EVENT", help="Add an event: 'at: 5s, change: file:a.py'."
)
shuffle = click.option("--shuffle", is_flag=True, help="Let the seed order what happens in the same instant.")
changes = click.option(
    "--set", "changes", multiple=True, metavar="KEY=VALUE", help="Change a setting, such as policy.max_age=12h."
)
fakes = click.option(
    "--fakes", is_flag=True, help="My tools are safe to run again and again: allow their side effects."
)
jobs = click.option("--jobs", type=int, metavar="N", help="How many processes to use. [default: one for each core]")
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Send the work to a dask.distributed cluster.")


def target_or_module(target: str | None, module: str | None) -> str:
    if (target is None) == (module is None):
        raise click.UsageError("Give either a TARGET, such as app.py, or -m MODULE.")
    return f"-m {module}" if target is None else target


def refuse_given(names: Collection[str], why: str) -> None:
    """Refuses the first of these options that the user gave."""
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) != click.core.ParameterSource.DEFAULT:
            raise InputError(f"{option.opts[0]}: {why}")


def load(target: str, changes: Iterable[str] = (), faults: Iterable[str] = (), events: Iterable[str] = ()) -> Plan:
    """The plan that TARGET, --set, --fault and --event describe."""
    from relevo.sim.scenario import Document, load_plan

    plan = load_plan(target).with_settings(dict(map(parse_change, changes))).adding(faults)
    for text in events:
        try:
            plan = plan.adding(events=[Document("event", text if text.startswith("{") else f"{{{text}}}").data])
        except InputError as error:
            raise InputError(f"--event {text!r}: {error}") from None
    return plan


def parse_change(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}: write KEY=VALUE, such as model.trust_stale=0.5")
    return key.strip(), _parse_value(f"--set {key}", value)


def parse_sweeps(texts: Iterable[str]) -> dict[str, list[Any]]:
    sweeps: dict[str, list[Any]] = {}
    for text in texts:
        key, _, listed = map(str.strip, text.partition("="))
        values = [value.strip() for value in _split_outside_brackets(listed)]
        if not key or not all(values):
            raise InputError(f"--sweep {text}: write KEY=V1,V2, such as model.trust_stale=0,0.5,1")
        sweeps.setdefault(key, []).extend(_parse_value(f"--sweep {key}", value) for value in values)
    return sweeps


def _parse_value(option: str, text: str) -> Any:
    from relevo.sim.scenario import Document

    return Document(option, text).data if text.startswith(("[", "{")) else text


def _split_outside_brackets(text: str) -> Iterator[str]:
    depth = start = 0
    for place, character in enumerate(text):
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            yield text[start:place]
            start = place + 1
    yield text[start:]


def parse_force(text: str) -> tuple[tuple[str, int], Move]:
    from relevo.schemas.decision import Move

    match = re.fullmatch(r"(.+)@(\d{1,9})=(.*)", text)
    if not match:
        raise InputError(f"--force {text}: write TASK@ROUND=ACTION, such as fix@2=resume")
    action = next((action for action in get_args(Move) if action == match[3]), None)
    if action is None:
        raise InputError(f"--force {text}: {unknown('action', match[3], get_args(Move))}")
    return (match[1], int(match[2])), action


def check_outputs(
    target: str, *, recording: str | None = None, output_kind: FileKind = "report", **outputs: str | None
) -> None:
    """Refuses, before any work is done, an output that would replace the wrong file or that cannot be written.

    Each output goes by its option's name. `output_kind` is what `--output` writes.
    """
    inputs = filter(os.path.isfile, (target, target.rpartition(":")[0]))
    owners = {os.path.realpath(name): "the input" for name in inputs}
    if recording:
        owners[os.path.realpath(recording)] = "the recording"
    if kind_of(target) == "store":
        owners |= {os.path.realpath(target) + suffix: "a part of the store" for suffix in STORE_SUFFIXES[1:]}
    for option, path in outputs.items():
        if path is None:
            continue
        real = os.path.realpath(path)
        if path and real in owners:
            raise InputError(f"--{option} {path}: that would overwrite {owners[real]}; choose another file")
        if option != "store":  # A store is never replaced, and refuses other files itself.
            try:
                check_output(path, _OUTPUT_KINDS.get(option, output_kind))
            except InputError as error:
                raise InputError(f"--{option} {error}") from None
        if problem := _why_unwritable(path):
            raise InputError(f"--{option} {path}: {problem}; choose another path")
        owners[real] = f"--{option}"


def _why_unwritable(path: str) -> str | None:
    """What stands in the way of writing a file, found without touching it."""
    if not os.path.basename(path) or os.path.isdir(path):
        return "that is a folder, not a file" if path else "the name is empty"
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.exists(path) and not os.path.isdir(folder):
        return "its folder does not exist"
    written = path if os.path.exists(path) else folder
    return None if os.access(written, os.W_OK) else "you may not write there"


@contextmanager
def user_output_on_stderr() -> Iterator[None]:
    """Keeps what a user's agents print out of the result."""
    with ExitStack() as stack:
        if click.get_current_context().params.get("as_json"):  # A subprocess writes to the descriptor itself.
            stdout = os.dup(_STDOUT)
            stack.callback(os.close, stdout)
            stack.callback(os.dup2, stdout, _STDOUT)
            os.dup2(_STDERR, _STDOUT)
        with redirect_stdout(sys.stderr):
            yield
