"""The search for failures. It has three stages:

1. The clean run, with nothing added. It is repeated to check determinism, and is the baseline for the others.
2. Every kind of fault, alone, at every call of the clean run.
3. Seeded combinations of faults and events, over all the calls seen in stages 1 and 2.

Workers only run batches of trials. This process takes their results in order and does all the shrinking, so the
result does not depend on the number of workers.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from relevo.schemas.errors import InputError
from relevo.schemas.exploration import Exploration, Failure, Rerun, Stopped, Untried
from relevo.schemas.fault import FaultKind
from relevo.schemas.program import ProgramRun
from relevo.schemas.run import Run
from relevo.schemas.settings import Event
from relevo.schemas.text import count, encodable
from relevo.sim.explore.batch import MAX_STUCK, BatchResult, try_combinations, try_single_faults
from relevo.sim.explore.deadline import Deadline
from relevo.sim.explore.generate import Combinations, single_faults
from relevo.sim.explore.repro import format_event
from relevo.sim.explore.shrink import REPEATS, FindingGroup, Groups
from relevo.sim.explore.trial import Keep, Subject, Trial
from relevo.sim.parallel import check_workers, run_batches, run_here

B = TypeVar("B")


class Search:
    """One exploration of a subject. `result` works at any time, so Ctrl-C loses nothing that has finished."""

    def __init__(self, subject: Subject, seed: int, deadline: Deadline) -> None:
        self.subject = subject
        self._seed = seed
        self._deadline = deadline
        self._singles = single_faults(subject, seed)
        self._groups = Groups(seed, lambda: self._stopped == "interrupted" or deadline.has_passed())
        self._unshrunk: list[FindingGroup] = []
        self._total = BatchResult()
        self._single_faults = self._seeded_runs = self._planned_runs = 0
        self._untried: Counter[FaultKind] = Counter()
        self._avoided: set[tuple[str, str]] = set()
        self._stopped: Stopped | None = None

    def size(self, runs: int | None) -> int:
        """How many trials `run` will make."""
        return sum(map(len, self._singles)) + (self.subject.default_runs if runs is None else runs)

    def run(
        self,
        runs: int | None,
        jobs: int | None,
        scheduler: str | None,
        advance: Callable[[int], None] = lambda _: None,
        keep: Keep | None = None,
    ) -> None:
        """Tries every single fault and then `runs` seeds, telling `advance` how many have been done."""
        runs = self.subject.default_runs if runs is None else runs
        if type(runs) is not int or runs < 0:
            raise InputError(f"runs: {runs!r} is no number of runs; give a whole number from 0")
        check_workers(jobs, scheduler)
        subject, size = self.subject, self.subject.batch_size
        self._untried.update(kind for kinds in subject.space.sites.values() for kind in kinds)
        self._planned_runs = runs

        def run_stage(work: Callable[[B], BatchResult], batches: Iterable[B]) -> Generator[BatchResult, None, None]:
            if self._stopped:
                return
            with closing(run_batches(work, batches, jobs=jobs, scheduler=scheduler)) as results:
                for result in results:
                    yield result
                    run_here(self._add, result)
                    advance(result.runs - result.follow_ups)
                    if self._stopped:
                        return

        try:
            run_here(self._judge_clean_run, Trial(self._seed))
            try_singles = partial(try_single_faults, subject.judge, self._deadline, keep)
            with closing(run_stage(try_singles, self._singles)) as done:
                for result, trials in zip(done, self._singles, strict=False):
                    self._single_faults += result.runs
                    planned = result.runs - result.follow_ups
                    self._untried[trials[0].faults[0].kind] -= planned // (2 if subject.has_outages else 1)
            combinations = Combinations(self._total.space, frozenset(self._avoided), self._seed, subject.has_outages)
            numbers = (range(start, min(start + size, runs)) for start in range(0, runs, size))
            work = partial(try_combinations, subject.judge, self._deadline, combinations)
            with closing(run_stage(work, numbers)) as done:
                for result in done:
                    self._seeded_runs += result.runs
        except KeyboardInterrupt:
            self._stopped = "interrupted"
            raise
        if 0 < self._total.off_recording == self._total.runs - 1 and self.result().ok:
            fix = "a replay cannot answer a new request, so switch off the fallback that makes it"
            raise InputError(f"{subject.name}: nothing could be judged; {self._off_recording_warnings()[0]}; {fix}")

    def replay(
        self, faults: Iterable[str] = (), events: Iterable[Mapping[str, Any] | Event] = (), shuffle: bool = False
    ) -> Run | ProgramRun | None:
        """Judges one trial without shrinking it. Returns its run with all violations, or None if it raised."""
        trial, verdict, run = self.subject.replay(REPEATS, faults, events, shuffle)
        self._total.count(trial, verdict)
        self._groups.reruns = {tool: trial for _, tool in self._total.reruns}
        self._unshrunk = [FindingGroup(finding, trial, count=1) for finding in verdict.findings]
        return run

    @property
    def kept(self) -> dict[Trial, Any]:
        """What `keep` picked from the run of each single fault."""
        return self._total.kept

    def groups(self) -> list[FindingGroup]:
        """One for each failure, the worst first."""
        order = {name: place for place, name in enumerate(self.subject.worst_first)}
        groups = (*self._unshrunk, *self._groups)
        return sorted(groups, key=lambda group: order.get(group.finding.invariant, len(order)))

    def result(self) -> Exploration:
        subject = self.subject
        return Exploration(
            name=subject.name,
            policy=subject.policy,
            seed=self._seed,
            runs=self._total.runs,
            single_faults=self._single_faults,
            seeded_runs=self._seeded_runs,
            stopped=self._stopped,
            checked=subject.checked,
            failures=list(map(self._failure, self.groups())),
            coverage=self._total.coverage(subject.kinds),
            warnings=subject.warnings + self._off_recording_warnings(),
            untried=Untried(single_faults=+self._untried, seeded_runs=self._planned_runs - self._seeded_runs),
            off_recording=self._total.off_recording,
            reruns=[self._rerun(tool, trial) for tool, trial in sorted(self._groups.reruns.items())],
            agents=subject.agents,
            table=self._total.table,
        )

    def _judge_clean_run(self, trial: Trial) -> None:
        verdict = self.subject.judge_clean_run(REPEATS)
        result = BatchResult(is_out_of_time=verdict.is_out_of_time)
        if not verdict.is_out_of_time:
            result.count(trial, verdict)
        self._add(result)
        if verdict.is_stuck:
            self._stopped = "stuck"
        elif verdict.off_recording:
            self._stopped = "off_recording"

    def _add(self, result: BatchResult) -> None:
        self._total.add(result)
        if self._total.stuck >= MAX_STUCK:
            self._stopped = "stuck"
        elif result.is_out_of_time:
            self._stopped = "time_limit"
        for trial, finding in result.failed:
            self._groups.add(self.subject.judge, trial, finding)
            # This fault alone leaves something running for ever. Combinations with it are slow and show nothing new.
            if finding.invariant in ("terminates", "no_orphans") and trial.size == len(trial.faults) == 1:
                self._avoided.add((trial.faults[0].task, trial.faults[0].kind))
        for trial, tool in result.reruns:
            self._groups.add_rerun(self.subject.judge, trial, tool)

    def _off_recording_warnings(self) -> list[str]:
        if self._total.first_off_recording is None or self._stopped == "off_recording":
            return []
        trial, how = self._total.first_off_recording
        runs = count(self._total.off_recording, "run")
        replay = self.subject.command(trial)
        return [encodable(f"{runs} left the recording and could not be judged; the first: {how}; replay: {replay}")]

    def _rerun(self, tool: str, trial: Trial) -> Rerun:
        return Rerun(tool=tool, faults=[str(fault) for fault in trial.faults], replay=self.subject.command(trial))

    def _failure(self, group: FindingGroup) -> Failure:
        trial, finding = group.trial, group.finding
        return Failure(
            **{name: text and encodable(text) for name, text in finding},
            faults=[str(fault) for fault in trial.faults],
            events=[format_event(event) for event in trial.events],
            shuffle=trial.shuffle,
            seed=trial.seed,
            count=group.count,
            repeatable=group.is_repeatable,
            replay=self.subject.command(trial, finding.invariant),
        )
