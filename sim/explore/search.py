"""The search for failures. It has three stages:

1. The clean run, with nothing added. It is repeated to check determinism, and is the baseline for liveness.
2. Every kind of fault, alone, at every call of the clean run.
3. Seeded combinations of faults and events, over all the calls seen in stages 1 and 2.

Workers only run batches of trials. This process takes their results in order and does all the shrinking, so the
result does not depend on the number of workers.

Single faults are run with the most distinct kinds first, in case the search stops early. Their results are still added
in the order of `FAULT_KINDS`, because that order shapes the fault space, and so decides what each seed means.
"""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from relevo.agents.runtime import check_faults
from relevo.agents.session import policy_name
from relevo.agents.state import Declared
from relevo.schemas.decision import Policy
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.exploration import Exploration, Failure, Rerun, Stopped, Untried
from relevo.schemas.fault import FaultKind
from relevo.schemas.run import Run, Violation
from relevo.schemas.settings import Event
from relevo.schemas.text import count, encodable
from relevo.sim.explore.coverage import MAX_STUCK, BatchResult, try_combinations, try_single_faults
from relevo.sim.explore.deadline import Deadline
from relevo.sim.explore.generate import FAULT_KINDS, Combinations, collect_sites, single_faults
from relevo.sim.explore.properties import Check, Recovery, first_divergence, load_checks, reworded_claim, why_not_judged
from relevo.sim.explore.repro import Request
from relevo.sim.explore.reruns import Work
from relevo.sim.explore.shrink import REPEATS, Finding, Findings
from relevo.sim.explore.trial import Trial, TrialRunner, format_event
from relevo.sim.parallel import anchored, check_workers, portable_plan, portable_policy, run_batches, run_here
from relevo.sim.run import Options, Simulated, run_plan
from relevo.sim.scenario import Target, load_plan

_REPLAY_KEYS = ("faults", "events", "shuffle")
B = TypeVar("B")

_CALLS_PER_BATCH = 2000
_MAX_BATCH = 50


def explore(
    target: Target,
    *,
    runs: int = 1000,
    seed: int = 0,
    policy: str | Policy = "default",
    checks: Iterable[str | Check] | str | Check = (),
    settings: Mapping[str, object] | None = None,
    jobs: int | None = 1,
    scheduler: str | None = None,
    replay: Mapping[str, Any] | None = None,
    recording: str | os.PathLike[str] | None = None,
    time_limit: float | str | timedelta | None = None,
) -> Exploration:
    """Tries every single fault at every call of a clean run, and then `runs` seeded combinations of faults.

    `target`, `policy`, `settings` and `recording` are as for `simulate`. Each of `checks` takes a `Run`, and asserts or
    returns whether all is well. `jobs` is a number of processes, or None for one to a core; `scheduler` is a dask
    cluster's address. `replay` judges just one run, with the `faults`, `events` and `shuffle` that a failure's replay
    gives. After `time_limit` no run begins, and the result's `untried` says what is left.
    """
    if isinstance(checks, str) or not isinstance(checks, Iterable):
        checks = [checks]
    search = Search(Request(target, seed, policy, list(checks), settings or {}, recording), time_limit)
    if replay is None:
        search.run(runs, jobs, scheduler)
    elif stray := next((key for key in replay if key not in _REPLAY_KEYS), None):
        raise InputError(f"replay: {unknown('key', stray, _REPLAY_KEYS)}")
    else:
        search.replay(**replay)
    return search.result()


class Search:
    """One exploration. The constructor does the clean run, so bad input fails there. `result` works at any time."""

    def __init__(self, request: Request, time_limit: float | str | timedelta | None = None) -> None:
        self._deadline = Deadline.after(time_limit)
        self._request = request
        self._plan = load_plan(request.target).with_settings(request.settings)
        if request.recording is not None:
            self._plan = self._plan.with_recording(request.recording)
        checks = [anchored(check) if isinstance(check, str) else check for check in request.checks]
        self._runner = TrialRunner(portable_plan(self._plan, request.target), portable_policy(request.policy), checks)
        self._checked = ["repeatable", *load_checks(request.checks)]
        self._clean = self._run_clean()
        self._sites = collect_sites(self._clean.journal).sites
        if request.recording is not None:
            self._runner = replace(self._runner, clean_work=Work.of(self._clean.journal))
        self._findings = Findings(request.seed, self._must_stop)
        self._unshrunk: list[Finding] = []
        self._total = BatchResult()
        self._done = {"single": 0, "seeded": 0}
        self._untried_faults: Counter[FaultKind] = Counter()
        self._planned_runs = 0
        self._stuck = 0
        self._avoided: set[tuple[str, str]] = set()
        self._stopped: Stopped | None = None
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
        self._untried_faults = Counter(dict.fromkeys(FAULT_KINDS, len(self._sites)))
        self._planned_runs = runs

        def run_stage(work: Callable[[B], BatchResult], batches: Iterable[B]) -> Generator[BatchResult, None, None]:
            if self._stopped:
                return
            with closing(run_batches(work, batches, jobs=jobs, scheduler=scheduler)) as results:
                for result in results:
                    self._stop_if_due(result)
                    yield result
                    advance(result.runs)
                    if self._stopped:
                        return

        held: dict[int, BatchResult] = {}
        try:
            run_here(self._judge_clean_run, Trial(self._request.seed))
            singles = single_faults(self._sites, self._request.seed, size)
            with closing(run_stage(partial(try_single_faults, self._runner, self._deadline), singles)) as results:
                for result, batch in zip(results, singles, strict=False):
                    held[batch.start] = result
                    self._done["single"] += result.runs
                    self._untried_faults[batch.kind] -= result.runs
            run_here(self._add_in_order, held)
            combinations = Combinations(self._total.space, frozenset(self._avoided), self._request.seed)
            numbers = (range(start, min(start + size, runs)) for start in range(0, runs, size))
            work = partial(try_combinations, self._runner, self._deadline, combinations)
            with closing(run_stage(work, numbers)) as results:
                for result in results:
                    self._done["seeded"] += result.runs
                    run_here(self._add_batch, result)
        except KeyboardInterrupt:
            self._stopped = "interrupted"
            self._add_in_order(held)
            raise

    def replay(
        self, faults: Iterable[str] = (), events: Iterable[Mapping[str, Any] | Event] = (), shuffle: bool = False
    ) -> Run | None:
        """Judges one trial without shrinking it. Returns its run with all violations, or None if it raised."""
        added = self._plan.with_settings({"faults": (), "events": ()}).adding(faults, events).settings
        check_faults(added.faults, {terms.task: True for terms in self._clean.journal.of(Declared)})
        trial = Trial(self._request.seed, added.faults, added.events, shuffle)
        divergence = self._compare_clean_runs()
        verdict = self._runner.judge(trial, REPEATS)
        broken = dict(verdict.broken)
        if divergence:
            broken["repeatable"] = divergence
        self._total.count(self._runner, trial, verdict)
        self._findings.reruns = {tool: trial for _, tool in self._total.reruns}
        self._unshrunk = [Finding(name, detail, trial, count=1) for name, detail in broken.items()]
        if verdict.simulated is None:
            return None
        violations = [Violation(invariant=name, detail=detail) for name, detail in broken.items()]
        update = {"violations": violations, "policy": policy_name(self._request.policy)}
        return verdict.simulated.run.model_copy(update=update)

    def result(self) -> Exploration:
        return Exploration(
            name=self._plan.settings.name,
            policy=policy_name(self._request.policy),
            seed=self._request.seed,
            runs=self._total.runs,
            single_faults=self._done["single"],
            seeded_runs=self._done["seeded"],
            stopped=self._stopped,
            checked=(["recovers"] if self._runner.recovery else []) + self._checked,
            failures=[self._failure(finding) for finding in (*self._unshrunk, *self._findings)],
            coverage=self._total.coverage(),
            warnings=self._warnings + self._off_recording_warnings(),
            untried=Untried(single_faults=+self._untried_faults, seeded_runs=self._planned_runs - self._done["seeded"]),
            off_recording=self._total.off_recording,
            reruns=[self._rerun(tool, trial) for tool, trial in sorted(self._findings.reruns.items())],
        )

    def _run_clean(self) -> Simulated:
        return run_here(partial(run_plan, self._plan), Options(self._request.seed, self._request.policy))

    def _judge_clean_run(self, trial: Trial) -> None:
        run, journal, _ = self._clean
        if run.unmet:
            self._unshrunk.append(Finding("expect", run.unmet[0], trial, count=1))
        divergence = self._compare_clean_runs()
        verdict = self._runner.judge(trial, 0 if divergence else REPEATS)
        if divergence:
            verdict.broken["repeatable"] = divergence
        if "repeatable" in verdict.broken:
            self._runner = replace(self._runner, recovery=None)
            self._warnings = ["recovery was not judged, as there is no one clean run to judge it by"]
        result = BatchResult(space=collect_sites(journal))
        result.count(self._runner, trial, verdict)
        self._add_batch(result)
        if verdict.is_stuck:
            self._stopped = "stuck"
        elif verdict.off_recording:
            self._stopped = "off_recording"
        if not self._sites:
            self._warnings.append("no tool was called, so no fault could strike; make tool calls through ctx.call")

    def _compare_clean_runs(self) -> str | None:
        """Repeats the clean run, and returns how it differs. If it does not, it becomes the liveness baseline."""
        run, journal, _ = self._clean
        if run.stopped == "stuck":
            return None
        again = self._run_clean().journal
        if divergence := first_divergence(journal, again):
            return divergence
        if key := reworded_claim(journal, again):
            self._warnings.append(f"the text of {key} is not repeatable, so a replay may word it differently")
        if reason := why_not_judged(run, self._plan.settings.model):
            self._warnings.append(f"recovery was not judged, as {reason}")
        else:
            self._runner = replace(self._runner, recovery=Recovery.from_clean_run(self._clean))
        return None

    def _stop_if_due(self, result: BatchResult) -> None:
        self._stuck += result.stuck
        if self._stuck >= MAX_STUCK:
            self._stopped = "stuck"
        elif result.is_out_of_time:
            self._stopped = "time_limit"

    def _must_stop(self) -> bool:
        return self._stopped == "interrupted" or self._deadline.has_passed()

    def _add_in_order(self, held: dict[int, BatchResult]) -> None:
        """Takes each result out as it is added, so that the rest can still be added after Ctrl-C."""
        for start in sorted(held):
            self._add_batch(held.pop(start))

    def _add_batch(self, result: BatchResult) -> None:
        self._total.add(result)
        for trial, broken in result.failed:
            for invariant, detail in broken.items():
                self._findings.add(self._runner, trial, invariant, detail)
            # This fault alone leaves something running for ever. Combinations with it are slow and show nothing new.
            if broken.keys() & {"terminates", "no_orphans"} and trial.size == len(trial.faults) == 1:
                self._avoided.add((trial.faults[0].task, trial.faults[0].kind))
        for trial, tool in result.reruns:
            self._findings.add_rerun(self._runner, trial, tool)

    def _off_recording_warnings(self) -> list[str]:
        if self._total.first_off_recording is None or self._stopped == "off_recording":
            return []
        trial, how = self._total.first_off_recording
        runs = count(self._total.off_recording, "run")
        replay = self._request.replay(trial, is_plain=True)
        return [encodable(f"{runs} left the recording and could not be judged; the first: {how}; replay: {replay}")]

    def _rerun(self, tool: str, trial: Trial) -> Rerun:
        faults = [str(fault) for fault in trial.faults]
        return Rerun(tool=tool, faults=faults, replay=self._request.replay(trial, is_plain=True))

    def _failure(self, finding: Finding) -> Failure:
        trial, invariant = finding.trial, finding.invariant
        only_explore_checks = ("recovers", "raises", "clean_run", *self._checked)
        return Failure(
            invariant=invariant,
            detail=encodable(finding.detail),
            faults=[str(fault) for fault in trial.faults],
            events=[format_event(event) for event in trial.events],
            shuffle=trial.shuffle,
            seed=trial.seed,
            count=finding.count,
            repeatable=finding.is_repeatable,
            replay=self._request.replay(trial, is_plain=invariant not in only_explore_checks),
        )
