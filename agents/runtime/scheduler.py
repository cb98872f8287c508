"""Which of a list of tasks may run next. A round costs what it starts, not what is waiting."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence

from relevo.agents.state.tasks import Job


class Schedule:
    """A task is ready when it is open and no task before it, at any distance, is. A session takes one at a time."""

    def __init__(self, jobs: Sequence[Job], is_open: Callable[[Job], bool]) -> None:
        self._jobs = jobs
        self._is_open = is_open
        self._places = {job.path: place for place, job in enumerate(jobs)}
        self._followers: defaultdict[int, list[int]] = defaultdict(list)
        self._open: set[int] = set()
        self._blockers = [0] * len(jobs)
        self._ready: defaultdict[str, list[int]] = defaultdict(list)
        for place, job in enumerate(jobs):
            for path in job.terms.after:
                self._followers[self._places[path]].append(place)
        for job in jobs:
            self.update(job)

    def __bool__(self) -> bool:
        return bool(self._open)

    def __contains__(self, job: Job) -> bool:
        return job.path in self._places

    def take(self) -> list[Job]:
        """The next round's tasks, in the order declared. Each must be passed to `update` when it has run."""
        taken = []
        for session, queue in list(self._ready.items()):
            while queue:
                place = heapq.heappop(queue)
                if place in self._open and not self._blockers[place]:
                    taken.append(place)
                    break
            if not queue:
                del self._ready[session]
        return [self._jobs[place] for place in sorted(taken)]

    def update(self, job: Job) -> list[Job]:
        """Takes note of whether a task is open now. Returns the ended tasks that no longer wait for any other."""
        place = self._places[job.path]
        was_open, is_open = place in self._open, self._is_open(job)
        if is_open:
            self._open.add(place)
            self._offer(place)
        else:
            self._open.discard(place)
        if was_open == is_open or self._blockers[place]:
            return []
        return self._spread(place, 1 if is_open else -1)

    def _spread(self, start: int, change: int) -> list[Job]:
        flipped = [start]
        for place in flipped:
            for follower in self._followers.get(place, ()):
                self._blockers[follower] += change
                if self._blockers[follower] == (change > 0):
                    if follower in self._open:
                        self._offer(follower)
                    else:
                        flipped.append(follower)
        return [self._jobs[place] for place in flipped[1:]] if change < 0 else []

    def _offer(self, place: int) -> None:
        if not self._blockers[place]:
            heapq.heappush(self._ready[self._jobs[place].terms.session], place)
