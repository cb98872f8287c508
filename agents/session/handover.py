"""What a task is handed by its subtasks, and by the tasks that it comes after."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache

from relevo.agents.session.lifecycle import Lifecycle
from relevo.agents.state import ClaimRecord, Ended, Entry, Group, Started, TaskState, is_claim


def hand_down(
    lifecycle: Lifecycle, parent: Started, children: Collection[TaskState]
) -> Callable[[TaskState], list[Entry]]:
    """Gives the claims that each of these subtasks starts from: its parent's valid ones, but for two kinds.

    It is not handed what those beside it found in an earlier attempt, nor another subtask's claim under a key that it
    expects itself. Either would make it skip its own work, as if it knew the answer.
    """
    state = lifecycle.state
    claims = lifecycle.valid_claims(state.sessions.by_record[parent.session])
    beside = {member.path for child in children if child.attempts for member in child.subtree()}

    @cache
    def without(keys: frozenset[str]) -> list[Entry]:
        def is_wanted(claim: Entry) -> bool:
            if not isinstance(claim, ClaimRecord) or claim.task in beside:
                return False
            return claim.key not in keys or not claim.task.startswith(f"{parent.task}/")

        return lifecycle.packer.filter_once(claims, is_wanted) if beside or keys else claims

    return lambda child: without(frozenset(key for key in child.spec.expects if claims and key in state.ledger.claims))


def hand_up(lifecycle: Lifecycle, parent: Started, children: Iterable[TaskState]) -> None:
    """Tells a parent's attempt what its subtasks have found. A branch keeps its findings until it has won."""
    state = lifecycle.state
    winner = state.tasks.by_path[parent.task].winner
    joined = [child for child in children if not child.spec.branch or child is winner]
    entries: list[Entry] = [claim for child in joined for claim in state.tasks.valid_claims(child)]
    observations = state.observations
    if observations.kept:  # The parent reads these in its subtasks' outcomes, so its own claims rest on them.
        members = [member for child in joined for member in child.subtree()]
        kept = [call for member in members for call in member.finished if call in observations.kept]
        entries += [call for call in observations.with_reads_inside(observations.valid(kept)) if call.source]
    lifecycle.add_to_context(state.sessions.by_record[parent.session], entries)


class Handover:
    """Passes claims along `after`.

    Each task's group holds its own claims and the groups of the tasks just before it. So a chain of N tasks needs N
    groups, and not N copies of all that came before. A group is cached until its task, or one before it, ends again.
    """

    def __init__(self, lifecycle: Lifecycle) -> None:
        self._state = lifecycle.state
        self._packer = lifecycle.packer
        self._groups: dict[str, Group] = {}
        self._used_by: defaultdict[str, list[str]] = defaultdict(list)
        self._endings_read = 0

    def claims_before(self, task: TaskState) -> list[Entry]:
        """The valid claims of all the tasks before `task`, at any distance."""
        self._drop_outdated()
        tasks = self._state.tasks
        stack = list(task.spec.after)
        while stack:
            top = tasks.by_path[stack[-1]]
            missing = [path for path in top.spec.after if path not in self._groups]
            if top.path in self._groups:
                stack.pop()
            elif missing:
                stack += missing
            else:
                self._groups[top.path] = self._packer.pack([*self._groups_before(top), *tasks.valid_claims(top)])
                for path in top.spec.after:
                    self._used_by[path].append(top.path)
        return self._groups_before(task)

    def _groups_before(self, task: TaskState) -> list[Entry]:
        groups: list[Entry] = [self._groups[path] for path in task.spec.after if self._groups[path].because]
        if self._state.ledger.retractions.keys().isdisjoint(groups):
            return groups
        return self._packer.filter_valid(groups, is_claim)

    def _drop_outdated(self) -> None:
        endings = self._state.journal.of(Ended)
        outdated = [ended.outcome.task for ended in endings[self._endings_read :]]
        self._endings_read = len(endings)
        for path in outdated:
            self._groups.pop(path, None)
            outdated += self._used_by.pop(path, ())
