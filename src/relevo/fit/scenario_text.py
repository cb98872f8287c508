"""Writes work as a scenario in YAML, with comments and one line to a step."""

import json
import math
import sys
import textwrap
from collections.abc import Iterator

import yaml

from relevo.fit.context import fit_context
from relevo.fit.rounds import Schedule
from relevo.fit.work import SeenContext, SeenStep, SeenWork
from relevo.schemas.decision import DEFAULT_CACHE
from relevo.schemas.errors import InputError
from relevo.schemas.settings import DEFAULT_MAX_ROUNDS, DEFAULT_TIMEOUT_S
from relevo.schemas.text import encodable
from relevo.schemas.world import Prefix, SessionModel
from relevo.sim.scenario.plan import MAX_FILE_BYTES
from relevo.sim.scenario.yaml_loader import MAX_NODES

_ROUNDS_FOR_A_TASK = 12
"""Its attempts, each time that it may reopen."""
_MAX_TIMEOUT_S = 50 * 365 * 86400
_MAPPING = yaml.SafeDumper.DEFAULT_MAPPING_TAG


class _OneLine(dict[str, object]):
    """A mapping that is written as `{a: 1, b: 2}`."""


class _ScenarioDumper(yaml.SafeDumper):
    """It escapes all but printable ASCII, so the file survives any terminal and any shell's redirection."""


_ScenarioDumper.add_representer(_OneLine, lambda dumper, row: dumper.represent_mapping(_MAPPING, row, True))


def write_scenario(work: SeenWork) -> str:
    schedule = Schedule(work)
    sessions, models = _fit_sessions(work, schedule)
    keys = _keys(schedule)
    tasks = []
    for stretch, name in schedule.ids.items():
        timeout = min(math.ceil(2 * sum(schedule.times[step][1] for step in stretch.steps)), _MAX_TIMEOUT_S)
        task = {
            "id": name,
            "session": sessions[stretch.context.session],
            "after": [schedule.ids[other] for other in schedule.after[stretch]],
            "timeout": timeout if timeout > DEFAULT_TIMEOUT_S else None,
            "steps": [_step(step, schedule.times[step][1], keys) for step in stretch.steps],
        }
        tasks.append({field: value for field, value in task.items() if value})
    events = [
        _OneLine({"after_round": number, kind: keys[value] if isinstance(value, SeenStep) else value})
        for number, kind, value in schedule.events
        if value in keys or not isinstance(value, SeenStep)
    ]
    body = {"max_rounds": max(DEFAULT_MAX_ROUNDS, len(tasks) * _ROUNDS_FOR_A_TASK), "tasks": tasks, "events": events}
    text = "".join([*_header(work), textwrap.indent(_dump({"sessions": models}), "  "), _dump(body)])
    if len(text) > MAX_FILE_BYTES or _nodes([body, models]) > MAX_NODES:
        raise InputError(
            f"{work.origin}: too much work for one scenario, which holds {MAX_FILE_BYTES // 2**20} MiB and "
            f"{MAX_NODES:,} nodes; fit fewer or shorter sessions at a time"
        )
    return text


def _fit_sessions(work: SeenWork, schedule: Schedule) -> tuple[dict[str, str], dict[str, _OneLine]]:
    """Each session's name, which is its first task's id, and its parameters. It also sets the steps' tokens."""
    names: dict[str, str] = {}
    contexts: dict[SeenContext, list[SeenStep]] = {}
    for stretch, name in schedule.ids.items():
        names.setdefault(stretch.context.session, name)
        contexts.setdefault(stretch.context, []).extend(stretch.steps)
    models: dict[str, SessionModel] = {}
    for context, steps in contexts.items():
        name, times = names[context.session], [schedule.times[step][0] for step in steps]
        prefix = models[name].prefix if name in models else None
        model, growth = fit_context(context, steps, times, work.prices.cache, prefix.tokens if prefix else None)
        models.setdefault(name, model)
        if context.prefix and not any(step.bill and step.bill.size for step in steps):
            work.notes.append("Where no usage was recorded, the prefix and the cache's hits are guesses.")
        for step, tokens in zip(steps, growth, strict=True):
            step.tokens = tokens
    usual = SessionModel(prefix=Prefix(), cache=DEFAULT_CACHE)
    return names, {name: _OneLine(model.model_dump()) for name, model in models.items() if model != usual}


def _keys(schedule: Schedule) -> dict[object, str]:
    """A step needs claims and not sources. So a call that others rest on gets a finding of its own."""
    needed = {need for step in schedule.times for need in step.needs}
    keyed = [step for step in schedule.times if step.key or step in needed]
    return {step: schedule.unique(step.key or f"saw {step.source or step.tool}", "key") for step in keyed}


def _step(step: SeenStep, seconds: float, keys: dict[object, str]) -> _OneLine:
    optional = {
        "source": step.source and encodable(step.source),
        "output": step.bill and step.bill.output,
        step.verb: keys.get(step),
        "needs": [keys[need] for need in step.needs],
        "effect": step.is_effect,
    }
    given = {name: value for name, value in optional.items() if value}
    return _OneLine(tool=encodable(step.tool) or "tool", takes=seconds, tokens=step.tokens, **given)


def _header(work: SeenWork) -> Iterator[str]:
    yield f"# Fitted to {work.origin}. Save it, and try: relevo compare FILE\n"
    yield "# It holds the names of tasks, tools, sources and keys, and no other text of yours.\n"
    yield "# All that is not marked as assumed was seen. These had to be assumed too:\n"
    for note in dict.fromkeys([*work.notes, "A session's prefix is its first request, and so a fork's whole history."]):
        yield textwrap.fill(note, 118, initial_indent="# - ", subsequent_indent="#   ") + "\n"
    yield "model:\n"
    yield f"  reread: {work.reread:g}  # Assumed, and fresh starts depend on it: try --sweep model.reread=0,0.5,1\n"
    yield "  trust_stale: 0.5  # Assumed.\n"
    yield f"  summary_tokens: {work.summary_tokens}  # Assumed.\n"
    yield f"  output: {{price: {work.prices.output.price:g}}}  # Assumed.\n"
    yield "  drift: 0  # Assumed: nothing changes by chance. Try --sweep model.drift=0,1,4\n"
    yield f"  # {work.failures.total():,} of {work.calls.total():,} calls failed.\n"
    if work.failures:
        rates = {tool[:200]: round(count / work.calls[tool], 4) for tool, count in work.failures.items()}
        yield "  # They are among the steps, and so are paid for. The next line would add as many again, by chance.\n"
        yield f"  # failures: {json.dumps({'tools': rates})}\n"


def _dump(value: object) -> str:
    return yaml.dump(value, Dumper=_ScenarioDumper, default_flow_style=None, sort_keys=False, width=sys.maxsize)


def _nodes(value: object) -> int:
    parts = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    return 1 + sum(map(_nodes, parts))
