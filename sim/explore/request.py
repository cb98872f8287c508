"""What the user asked to explore, kept as it was given so that a replay can ask for it again."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from relevo.schemas.decision import Policy
from relevo.sim.explore.checks import Check
from relevo.sim.explore.trial import Trial, spell
from relevo.sim.scenario.plan import Target


@dataclass(frozen=True)
class Request:
    target: Target
    seed: int = 0
    policy: str | Policy = "default"
    checks: Sequence[str | Check] = ()
    settings: Mapping[str, object] = field(default_factory=dict)

    def replay(self, trial: Trial, is_plain: bool) -> str:
        """One line that shows a failure again: for the shell if all its parts have names there, or else for Python.

        A plain failure is one that any run is judged for, so its replay needs no exploration.
        """
        checks = () if is_plain else self.checks
        if isinstance(self.target, str | os.PathLike) and all(isinstance(p, str) for p in (self.policy, *checks)):
            try:
                return self._command(os.fspath(self.target), trial, is_plain)
            except TypeError:
                pass  # A setting that only Python can write.
        return self._python(trial, is_plain)

    def _command(self, target: str, trial: Trial, is_plain: bool) -> str:
        target = f"./{target}" if target.startswith("-") else target
        words = ["relevo", "run", target] if is_plain else ["relevo", "explore", target, "--replay"]
        options = [
            *(("--check", str(check)) for check in self.checks if not is_plain),
            *([("--policy", str(self.policy))] if self.policy != "default" else []),
            *(("--set", f"{key}={v if isinstance(v, str) else json.dumps(v)}") for key, v in self.settings.items()),
            *(("--fault", str(fault)) for fault in trial.faults),
            *(("--event", spell(event)) for event in trial.events),
            *([("--shuffle",)] if trial.shuffle else []),
            ("--seed", str(trial.seed)),
        ]
        return shlex.join([*words, *(word for option in options for word in option)])

    def _python(self, trial: Trial, is_plain: bool) -> str:
        trouble = {
            "faults": [str(fault) for fault in trial.faults],
            "events": [event.model_dump(exclude_defaults=True) for event in trial.events],
            "shuffle": trial.shuffle,
        }
        trouble = {key: value for key, value in trouble.items() if value}
        arguments = [_name(self.target, "scenario" if isinstance(self.target, Mapping) else "tasks")]
        if self.policy != "default":
            arguments.append(f"policy={_name(self.policy, 'policy')}")
        if self.settings:
            arguments.append(f"settings={dict(self.settings)!r}")
        if is_plain:
            arguments += [f"{key}={value!r}" for key, value in trouble.items()]
        else:
            names = [_name(check, "") for check in self.checks]
            arguments += [f"checks=[{', '.join(names)}]" if all(names) else "checks=checks"] if names else []
            arguments.append(f"replay={trouble!r}")
        return f"relevo.{'simulate' if is_plain else 'explore'}({', '.join(arguments)}, seed={trial.seed})"


def _name(part: object, fallback: str) -> str:
    if isinstance(part, str | os.PathLike):
        return repr(os.fspath(part))
    name: str = getattr(part, "__name__", "")
    return name if name.isidentifier() else fallback
