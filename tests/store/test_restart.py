"""What the coordinator and the world must remember between processes."""

from kit import keys, step, task

import relevo


def test_a_task_that_lacked_a_key_goes_again_though_the_process_ended_in_between(tmp_path):
    def run(attempts, *more):
        first = task("a", "x", "y", max_attempts=attempts)
        return relevo.simulate({"tasks": [first, *more]}, faults=["a:crash@2"], store=tmp_path / "run.db")

    follower = task("b", step("z", needs=["y"]), after=["a"], max_attempts=1)
    assert keys(run(1, follower).summary.pending) == {"y", "z"}
    run(2)
    assert keys(run(2, follower).summary.confirmed) == {"x", "y", "z"}


def test_a_new_event_happens_in_a_stored_run_and_an_old_one_does_not_happen_again(tmp_path):
    def calls(source):
        scenario = {"tasks": [task("a", step("x", source="one"), step("y", source="two"))]}
        events = [{"after_round": 1, "change": source}]
        return relevo.simulate(scenario, events=events, store=tmp_path / "run.db").metrics.tool_calls

    assert [calls("one"), calls("one"), calls("two")] == [3, 3, 4]
