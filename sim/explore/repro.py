"""Writes the line that reproduces a failure, as a shell command or a Python call."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from relevo.schemas.decision import Policy
from relevo.schemas.settings import Event
from relevo.sim.checks.user_checks import Check
from relevo.sim.explore.trial import Trial
from relevo.sim.program.recorded import is_program
from relevo.sim.scenario import Target


@dataclass(frozen=True)
class ExploreRequest:
    """What the user asked to explore, kept as it was given so that a replay can ask for it again."""

    target: Target
    seed: int = 0
    policy: str | Policy = "default"
    checks: Sequence[str | Check] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    recording: str | os.PathLike[str] | None = None
    ignore: Sequence[str] = ()
    fakes: bool = False

    def replay(self, trial: Trial, is_plain: bool) -> str:
        """Returns a shell command if the target, policy and checks all have names there, or else a Python call.

        `is_plain` means that every run checks the broken invariant, so `run` reproduces it without `explore`.
        """
        checks = () if is_plain else self.checks
        if isinstance(self.target, str | os.PathLike) and all(isinstance(p, str) for p in (self.policy, *checks)):
            try:
                return self._command(os.fspath(self.target), trial, is_plain)
            except TypeError:
                pass  # A setting that only Python can write.
        return self._python(trial, is_plain)

    def _command(self, target: str, trial: Trial, is_plain: bool) -> str:
        named = target.split(maxsplit=1) if target.startswith("-m ") else [re.sub("^-", "./-", target)]
        if is_plain:
            words = ["relevo", "run", *named]
        else:
            words = ["relevo", "explore", *named, "--replay"]
            for check in self.checks:
                words += ["--check", str(check)]
        if self.recording is not None:
            words += ["--recording", os.fspath(self.recording)]
        if self.fakes:
            words.append("--fakes")
        if self.policy != "default":
            words += ["--policy", str(self.policy)]
        for key, value in self.settings.items():
            text = value if isinstance(value, str) else json.dumps(value)
            words += ["--set", f"{key}={text}"]
        for fault in trial.faults:
            words += ["--fault", str(fault)]
        for event in trial.events:
            words += ["--event", format_event(event)]
        if trial.shuffle:
            words.append("--shuffle")
        return shlex.join(words if is_program(target) else [*words, "--seed", str(trial.seed)])

    def _python(self, trial: Trial, is_plain: bool) -> str:
        added = {
            "faults": [str(fault) for fault in trial.faults],
            "events": [event.model_dump(exclude_defaults=True) for event in trial.events],
            "shuffle": trial.shuffle,
        }
        added = {key: value for key, value in added.items() if value}
        arguments = [_name(self.target, "scenario" if isinstance(self.target, Mapping) else "tasks")]
        if self.recording is not None:
            arguments.append(f"recording={os.fspath(self.recording)!r}")
        if self.fakes:
            arguments.append("fakes=True")
        if self.policy != "default":
            arguments.append(f"policy={_name(self.policy, 'policy')}")
        if self.settings:
            arguments.append(f"settings={dict(self.settings)!r}")
        if is_plain:
            arguments += [f"{key}={value!r}" for key, value in added.items()]
            return f"relevo.simulate({', '.join(arguments)}, seed={trial.seed})"
        names = [_name(check, "") for check in self.checks]
        if not all(names):
            arguments.append("checks=checks")
        elif names:
            arguments.append(f"checks=[{', '.join(names)}]")
        return f"relevo.explore({', '.join(arguments)}, replay={added!r}, seed={trial.seed})"


def format_event(event: Event) -> str:
    """Formats an event as `--event` takes it."""
    return ", ".join(f"{key}: {_scalar(value)}" for key, value in event.model_dump(exclude_defaults=True).items())


def _scalar(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value).removesuffix(".0")
    is_plain = re.fullmatch(r"[A-Za-z][\w./-]*(:[\w./-]+)*", value, re.ASCII) and value.lower() != "null"
    return value if is_plain else json.dumps(value, ensure_ascii=not value.isprintable())


def _name(part: object, fallback: str) -> str:
    if isinstance(part, str | os.PathLike):
        return repr(os.fspath(part))
    name: str = getattr(part, "__name__", "")
    return name if name.isidentifier() else fallback
