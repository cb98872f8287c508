"""The search itself: the clean run, every single fault, and then combinations."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Literal, TypeVar

from relevo.agents.calls.faults import check_faults
from relevo.agents.policy.builtin import policy_name
from relevo.agents.state.records import Declared
from relevo.schemas.errors import InputError
from relevo.schemas.exploration import Exploration, Failure
from relevo.schemas.run import Run, Violation
from relevo.schemas.settings import Event
from relevo.schemas.text import encodable
from relevo.sim.explore.checks import load_checks
from relevo.sim.explore.draw import FAULT_KINDS, Combinations, single_faults
from relevo.sim.explore.findings import REPEATS, Finding, Findings
from relevo.sim.explore.recovery import Recovery, why_not_judged
from relevo.sim.explore.repeatability import difference, reworded
from relevo.sim.explore.request import Request
from relevo.sim.explore.subject import Subject
from relevo.sim.explore.tally import MAX_STUCK, Tally, try_combinations, try_single_faults
from relevo.sim.explore.terrain import survey
from relevo.sim.explore.trial import Trial, spell
from relevo.sim.parallel.batches import anchored, check_workers, portable_plan, portable_policy, run_batches, run_here
from relevo.sim.run import Options, Simulated, run_plan
from relevo.sim.scenario.plan import load_plan

B = TypeVar("B")

_CALLS_PER_BATCH = 2000
_MAX_BATCH = 50


class Search:
    """Making one does the clean run, which is where bad input shows. `result` may be asked at any time after."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._plan = load_plan(request.target).with_settings(request.settings)
        checks = [anchored(check) if isinstance(check, str) else check for check in request.checks]
        self._subject = Subject(portable_plan(self._plan, request.target), portable_policy(request.policy), checks)
        self._checked = ["repeatable", *load_checks(request.checks)]
        self._clean = self._run_clean()
        self._sites = survey(self._clean.history).sites
        self._findings = Findings(request.seed)
        self._unshrunk: list[Finding] = []
        self._tally = Tally()
        self._done = {"single": 0, "seeded": 0}
        self._avoided: set[tuple[str, str]] = set()
        self._stopped: Literal["interrupted", "stuck"] | None = None
        self._warnings: list[str] = []

    @property
    def single_faults(self) -> int:
        return len(self._sites) * len(FAULT_KINDS)

    def run(
        self, runs: int, jobs: int | None, scheduler: str | None, advance: Callable[[int], None] = lambda _: None
    ) -> None:
        """Tries every single fault and then `runs` seeds, telling `advance` how many have been done."""
        if type(runs) is not int or runs < 0:
            raise InputError(f"runs: {runs!r} is no number of runs; give a whole number from 0")
        check_workers(jobs, scheduler)
        size = max(1, min(_MAX_BATCH, _CALLS_PER_BATCH // (len(self._sites) + 1)))

        def spread(stage: str, work: Callable[[B], Tally], batches: Iterable[B]) -> None:
            with closing(run_batches(work, batches, jobs=jobs, scheduler=scheduler)) as tallies:
                while not self._stopped and (tally := next(tallies, None)):
                    self._done[stage] += tally.runs
                    run_here(self._take, tally)
                    advance(tally.runs)

        try:
            run_here(self._judge_clean_run, Trial(self._request.seed))
            singles = single_faults(self._sites, self._request.seed)
            spread("single", partial(try_single_faults, self._subject), _chunks(singles, size))
            combinations = Combinations(self._tally.terrain, frozenset(self._avoided), self._request.seed)
            numbers = (range(start, min(start + size, runs)) for start in range(0, runs, size))
            spread("seeded", partial(try_combinations, self._subject, combinations), numbers)
        except KeyboardInterrupt:
            self._stopped = "interrupted"
            raise

    def replay(
        self, faults: Iterable[str] = (), events: Iterable[Mapping[str, Any] | Event] = (), shuffle: bool = False
    ) -> Run | None:
        """Judges one trial as it stands. Returns its run, with all that it broke, unless it raised."""
        added = self._plan.with_settings({"faults": (), "events": ()}).adding(faults, events).settings
        check_faults(added.faults, {terms.task: True for terms in self._clean.history.of(Declared)})
        trial = Trial(self._request.seed, added.faults, added.events, shuffle)
        parted = self._compare_clean_runs()
        verdict = self._subject.judge(trial, REPEATS)
        broken = verdict.broken | ({"repeatable": parted} if parted else {})
        self._tally.count(self._subject, trial, verdict)
        self._unshrunk = [Finding(name, detail, trial, count=1) for name, detail in broken.items()]
        if verdict.simulated is None:
            return None
        violations = [Violation(invariant=name, detail=detail) for name, detail in broken.items()]
        return verdict.simulated.run.model_copy(
            update={"violations": violations, "policy": policy_name(self._request.policy)}
        )

    def result(self) -> Exploration:
        return Exploration(
            name=self._plan.settings.name,
            policy=policy_name(self._request.policy),
            seed=self._request.seed,
            runs=self._tally.runs,
            single_faults=self._done["single"],
            seeded_runs=self._done["seeded"],
            stopped=self._stopped,
            checked=(["recovers"] if self._subject.recovery else []) + self._checked,
            failures=[self._failure(finding) for finding in (*self._unshrunk, *self._findings)],
            coverage=self._tally.coverage(),
            warnings=self._warnings,
        )

    def _run_clean(self) -> Simulated:
        return run_here(partial(run_plan, self._plan), Options(self._request.seed, self._request.policy))

    def _judge_clean_run(self, trial: Trial) -> None:
        run, history = self._clean
        if run.unmet:
            self._unshrunk.append(Finding("expect", run.unmet[0], trial, count=1))
        parted = self._compare_clean_runs()
        verdict = self._subject.judge(trial, 0 if parted else REPEATS)
        if parted:
            verdict.broken["repeatable"] = parted
        if "repeatable" in verdict.broken:
            self._subject = replace(self._subject, recovery=None)
            self._warnings = ["recovery was not judged, as there is no one clean run to judge it by"]
        tally = Tally(terrain=survey(history))
        tally.count(self._subject, trial, verdict)
        self._take(tally)
        if verdict.is_stuck:
            self._stopped = "stuck"
        if not self._sites:
            self._warnings.append("no tool was called, so no fault could strike; make tool calls through ctx.call")

    def _compare_clean_runs(self) -> str | None:
        """Does the clean run again. Returns how it differs from the first, which alone met untouched state."""
        run, history = self._clean
        if run.stopped == "stuck":
            return None
        again = self._run_clean().history
        if parted := difference(history, again):
            return parted
        if key := reworded(history, again):
            self._warnings.append(f"the text of {key} is not repeatable, so a replay may word it differently")
        if reason := why_not_judged(run, self._plan.settings.model):
            self._warnings.append(f"recovery was not judged, as {reason}")
        else:
            self._subject = replace(self._subject, recovery=Recovery.like(self._clean))
        return None

    def _take(self, tally: Tally) -> None:
        self._tally.add(tally)
        for trial, broken in tally.failed:
            for invariant, detail in broken.items():
                self._findings.add(self._subject, trial, invariant, detail)
            # Alone it leaves something running for ever, so with others it would cost much and show nothing new.
            if broken.keys() & {"terminates", "no_orphans"} and trial.size == len(trial.faults) == 1:
                self._avoided.add((trial.faults[0].task, trial.faults[0].kind))
        if self._tally.stuck >= MAX_STUCK:
            self._stopped = "stuck"

    def _failure(self, finding: Finding) -> Failure:
        trial, invariant = finding.trial, finding.invariant
        return Failure(
            invariant=invariant,
            detail=encodable(finding.detail),
            faults=[str(fault) for fault in trial.faults],
            events=[spell(event) for event in trial.events],
            shuffle=trial.shuffle,
            seed=trial.seed,
            count=finding.count,
            repeatable=finding.is_repeatable,
            replay=self._request.replay(trial, is_plain=invariant not in ("recovers", "raises", *self._checked)),
        )


def _chunks(trials: Iterator[Trial], size: int) -> Iterator[list[Trial]]:
    while chunk := list(islice(trials, size)):
        yield chunk
