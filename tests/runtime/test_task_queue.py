"""The scheduler, against a definition of readiness that is too slow to use."""

from hypothesis import given
from hypothesis import strategies as st

from relevo.agents.runtime.task_queue import TaskQueue, earliest_start
from relevo.agents.state import Declared, TaskState
from relevo.agents.state.tasks import LastFailure


def make(place, session, after=()):
    return TaskState(str(place), Declared(str(place), session, after=[str(n) for n in after]), None, place, "")


def ready_by_definition(tasks, is_open):
    def waits(task):
        return any(is_open(tasks[int(path)]) or waits(tasks[int(path)]) for path in task.spec.after)

    first_of_session = {}
    for task in tasks:
        if is_open(task) and not waits(task):
            first_of_session.setdefault(task.spec.session, task)
    return list(first_of_session.values())


@given(st.data())
def test_a_round_takes_the_first_ready_task_of_each_session(data):
    tasks = []
    for place in range(data.draw(st.integers(1, 8))):
        after = data.draw(st.sets(st.integers(0, place - 1))) if place else ()
        tasks.append(make(place, data.draw(st.sampled_from("abcd")), sorted(after)))
    some = st.lists(st.sampled_from(tasks), max_size=3)
    open_tasks = set(tasks) - set(data.draw(some))
    scheduler = TaskQueue(tasks, open_tasks.__contains__)
    for _ in range(8):
        taken = scheduler.take()
        assert taken == ready_by_definition(tasks, open_tasks.__contains__)
        assert scheduler.has_open_tasks == bool(taken)
        reopened = data.draw(some)
        open_tasks -= set(taken)
        open_tasks |= set(reopened)
        for task in taken + reopened:
            scheduler.update(task)


def test_closing_a_task_names_the_closed_ones_that_waited_for_it():
    tasks = [make(0, "a"), make(1, "b", [0]), make(2, "c", [1]), make(3, "d", [2])]
    open_tasks = {tasks[0], tasks[2]}
    scheduler = TaskQueue(tasks, open_tasks.__contains__)
    open_tasks.remove(tasks[0])
    assert scheduler.update(tasks[0]) == [tasks[1]]


def test_backoff_doubles_unless_the_error_says_how_long_to_wait():
    task, starts = make(0, "a"), []
    for task.last_failure in [None, LastFailure(10, None, 0), LastFailure(10, None, 2), LastFailure(10, 0, 2)]:
        starts.append(earliest_start(task))
    assert starts == [0, 10.5, 12, 10]
