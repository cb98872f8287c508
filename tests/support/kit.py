"""Short ways to write a scenario and to read a run."""

import io
import json
from pathlib import Path

import relevo

ROOT = Path(__file__).parents[2]


def step(key, **more):
    return {"tool": f"get_{key}", "confirms": key, "text": f"Fact {key}", **more}


def task(name, *steps, **more):
    return {"id": name, "steps": [step(s) if isinstance(s, str) else s for s in steps], **more}


def keys(items):
    return {item.key for item in items}


def outcomes(run):
    """Every outcome at any depth."""
    found = [outcome for each in run.rounds for outcome in each.outcomes]
    for outcome in found:
        found += outcome.children
    return found


def outcome(run, path, attempt=1):
    return next(o for o in outcomes(run) if (o.task, o.attempt) == (path, attempt))


def decisions(run, path):
    return [(d.action, *(r.code for r in d.reasons)) for each in run.rounds for d in each.decisions if d.task == path]


def traced(target, **options):
    """A simulated run, and a function that picks its trace's events by name and task."""
    file = io.StringIO()
    run = relevo.simulate(target, trace=file, **options)
    lines = [json.loads(line) for line in file.getvalue().splitlines()]
    return run, lambda name, path=None: [e for e in lines if e["event"] == name and path in (None, e.get("task"))]
