"""Writing a draft as YAML, with comments and one line to a step. No name from the user's data is written raw."""

import math
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from functools import lru_cache

import yaml

from relevo.fit.draft import ASSUMED_TRUST_STALE, Draft, DraftStep, DraftTask
from relevo.schemas.errors import InputError
from relevo.schemas.settings import DEFAULT_MAX_ROUNDS, DEFAULT_TIMEOUT_S
from relevo.schemas.text import encodable
from relevo.sim.scenario.plan import MAX_FILE_BYTES
from relevo.sim.scenario.yaml_loader import MAX_NODES

_PLAIN = re.compile(r"(?!(?:null|true|false|yes|no|on|off|y|n)\Z)[a-z_][\w./-]*", re.ASCII | re.IGNORECASE)
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_ROUNDS_FOR_A_TASK = 12
"""Its attempts, each time that it may reopen."""
_MAX_TIMEOUT_S = 50 * 365 * 86400


def write_scenario(draft: Draft) -> str:
    body = [*_model(draft), *_work(draft)]
    text = "\n".join([*_header(draft), *body]) + "\n"
    if len(text) > MAX_FILE_BYTES or sum(map(_most_nodes, body)) > MAX_NODES:
        raise InputError(
            f"{draft.origin}: too much work for one scenario, which holds {MAX_FILE_BYTES // 2**20} MiB and "
            f"{MAX_NODES:,} nodes; fit fewer or shorter sessions at a time"
        )
    return text


def _most_nodes(line: str) -> int:
    """Each node of a line but its first comes after one of these marks."""
    return 1 + sum(map(_QUOTED.sub("", line).count, ":,[{"))


def _header(draft: Draft) -> Iterator[str]:
    yield f"# Fitted to {draft.origin}. Save it, and try: relevo compare FILE"
    yield "# It holds the names of tasks, tools, sources and keys, and no other text of yours."
    yield "# All that is not marked as assumed was seen. These had to be assumed too:"
    for note in draft.notes:
        yield from textwrap.wrap(note, 118, initial_indent="# - ", subsequent_indent="#   ")


def _model(draft: Draft) -> Iterator[str]:
    yield "model:"
    yield f"  reread: {draft.reread:g}  # Assumed, and fresh starts depend on it: try --sweep model.reread=0,0.5,1"
    yield f"  trust_stale: {ASSUMED_TRUST_STALE}  # Assumed."
    yield f"  summary_tokens: {draft.summary_tokens}  # Assumed."
    yield "  output: {price: 5}  # Assumed."
    yield "  drift: 0  # Assumed: nothing changes by chance. Try --sweep model.drift=0,1,4"
    yield f"  # {draft.failures.total():,} of {draft.calls.total():,} calls failed."
    if draft.failures:
        rates = {tool[:200]: round(count / draft.calls[tool], 4) for tool, count in draft.failures.items()}
        yield "  # They are among the steps, and so are paid for. The next line would add as many again, by chance."
        yield f"  # failures: {_flow({'tools': rates})}"
    if draft.sessions:
        yield "  sessions:"
    for name, model in draft.sessions.items():
        key = _flow(name)
        if len(key) > 1000:  # YAML's limit for a key that shares its value's line.
            key = f"? {key}\n    "
        yield f"    {key}: {_flow(model.model_dump(exclude_unset=True))}"


def _work(draft: Draft) -> Iterator[str]:
    if len(draft.tasks) * _ROUNDS_FOR_A_TASK > DEFAULT_MAX_ROUNDS:
        yield f"max_rounds: {len(draft.tasks) * _ROUNDS_FOR_A_TASK}"
    yield "tasks:"
    for task in draft.tasks:
        yield from _task(task, "  ")
    if draft.events:
        yield "events:"
    for event in draft.events:
        yield f"  - {_flow(event)}"


def _task(task: DraftTask, indent: str) -> Iterator[str]:
    yield f"{indent}- id: {_flow(task.id)}"
    indent += "  "
    if task.session and task.session != task.id:
        yield f"{indent}session: {_flow(task.session)}"
    if task.after:
        yield f"{indent}after: {_flow(list(dict.fromkeys(task.after)))}"
    if task.score:
        yield f"{indent}score: {_flow(task.score)}"
    timeout = min(math.ceil(2 * task.seconds_in_series()), _MAX_TIMEOUT_S)
    if timeout > DEFAULT_TIMEOUT_S:
        yield f"{indent}timeout: {timeout}"
    if task.steps:
        yield f"{indent}steps:"
    for step in task.steps:
        yield f"{indent}  - {_flow(_fields(step))}"
    if task.children:
        yield f"{indent}{'alternatives' if task.compete else 'subtasks'}:"
    for child in task.children:
        yield from _task(child, indent + "  ")


def _fields(step: DraftStep) -> dict[str, object]:
    optional = {"source": step.source, "output": step.output, step.verb: step.key, "needs": step.needs}
    given = {name: value for name, value in {**optional, "effect": step.effect}.items() if value}
    return {"tool": step.tool or "tool", "takes": round(step.takes, 3), "tokens": step.tokens, **given}


def _flow(value: object) -> str:
    match value:
        case str():
            return _scalar(value)
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.6f}".rstrip("0").removesuffix(".")
        case list():
            return "[" + ", ".join(map(_flow, value)) + "]"
        case Mapping():
            return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    return str(value)


@lru_cache(maxsize=4096)
def _scalar(text: str) -> str:
    """All but printable ASCII is escaped, so the file survives any terminal and any shell's redirection."""
    if _PLAIN.fullmatch(text):
        return text
    return yaml.safe_dump(encodable(text), default_style='"', width=sys.maxsize).rstrip("\n")
