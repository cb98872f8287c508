"""Refusing new work under an old task's id, where the old result would pass for its own.

A task is matched with its earlier attempts by id alone. So what it is asked is compared too, as far as that can be
seen: the run's goal, a body's prompt, and all that a subtask's body closes over.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from relevo.agents.calls import Capture, capture, digests, first_difference, short_hash
from relevo.agents.runtime.api import Task
from relevo.agents.state import RunBegan, Started, State, TaskState
from relevo.schemas.errors import InputError
from relevo.schemas.settings import Settings
from relevo.schemas.text import encodable, one_line

T = TypeVar("T")

_NEW_ID = "give the new work a new id"


def with_prompt(body: T, prompt: str) -> T:
    """Marks a task's body with the prompt that it gives its agent."""
    vars(body)["__relevo_prompt__"] = short_hash(encodable(prompt))
    return body


def prompt_of(task: Task) -> str | None:
    """A digest of an adapted agent's prompt, or else of the sentences that the body was built with.

    A single word is more likely a path or a key, which may change from one process to the next.
    """
    body = task.body
    if prompt := getattr(body, "__relevo_prompt__", None):
        return str(prompt)
    given = [*body.args, *body.keywords.values()] if isinstance(body, partial) else []
    for cell in getattr(body, "__closure__", None) or ():
        with suppress(ValueError):  # The variable has no value yet.
            given.append(cell.cell_contents)
    given += getattr(body, "__defaults__", None) or ()
    sentences = [each for each in given if isinstance(each, str) and " " in each and not os.path.isabs(each)]
    return short_hash(encodable(sentences)) if sentences else None


def check_same_work(state: State, settings: Settings, tasks: Sequence[Task]) -> None:
    """For a stored run, before anything is written to it."""
    earlier = state.journal.of(RunBegan)
    for task in tasks:
        known = state.tasks.by_path.get(task.id)
        if known is None or not _has_results(known):
            continue
        check_prompt(known, prompt_of(task))
        if earlier[0].seed is not None and earlier[0].name != settings.name:
            raise InputError(f"the store has the {task.id} of {earlier[0].name!r}; {_NEW_ID}, or use a new store")
        if settings.goal and known.goal not in ("", settings.goal):
            problem = f"the store has {task.id}'s work for another goal, {one_line(known.goal, 80)!r}"
            raise InputError(f"{problem}; {_NEW_ID} and leave {task.id} out, or use a new store")


def check_prompt(known: TaskState, prompt: str | None) -> None:
    if prompt and known.spec.prompt not in (None, prompt) and _has_results(known):
        raise InputError(f"{known.path} has done its work for another prompt; {_NEW_ID}")


def _has_results(task: TaskState) -> bool:
    return any(member.is_complete or member.claims for member in task.subtree())


class Questions:
    """What each subtask's body held when it last ran in this process."""

    def __init__(self) -> None:
        self._asked: dict[TaskState, tuple[Started, list[Capture]]] = {}

    def note(self, subtask: TaskState, task: Task, parent: Started) -> None:
        self._asked[subtask] = parent, capture([task.body])

    def check(self, subtask: TaskState, task: Task, parent: Started) -> None:
        """Refuses a subtask that would give its earlier outcome without running, if its body holds something else."""
        if subtask not in self._asked:
            return
        asked_in, then = self._asked[subtask]
        now = capture([task.body], skip=then)
        if asked_in is not parent:  # Each attempt of the parent fills its own lists, in its own way.
            now = [each for each in now if not isinstance(each.value, list | dict | set)]
        name = first_difference(now, digests(then), ())
        if name:
            raise InputError(f"{subtask.path} has answered already, and now {name} differs; {_NEW_ID}")
