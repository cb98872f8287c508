"""The state follows from the records alone, and records never change."""

import dataclasses

import pytest

from relevo.agents.session import summarize_run
from relevo.agents.state import Constraint, State
from relevo.agents.state.fold import FOLD
from relevo.agents.store.format import encode
from relevo.sim.run import Options, run_plan
from relevo.sim.scenario import bundled, load_plan


def facts(record):
    return [getattr(record, field.name) for field in dataclasses.fields(record) if field.name != "shown"]


@pytest.mark.parametrize("name", bundled())
def test_applying_the_records_again_gives_the_same_state_and_changes_none(name, monkeypatch):
    as_written = []
    with monkeypatch.context() as patch:
        for kind, apply in FOLD.items():
            patch.setitem(FOLD, kind, lambda state, it, apply=apply: (as_written.append(facts(it)), apply(state, it)))
        simulated = run_plan(load_plan(name), Options())
        run, journal, retractions = simulated.run, simulated.journal, simulated.retractions
    state = State(lambda: run.metrics.seconds)
    for record in journal.records:
        state.write(record, record.t)
    assert state.ledger.retractions == retractions
    assert summarize_run(state, state.tasks.top_level()) == run.summary
    assert list(map(facts, journal.records)) == as_written


class Spy(list):
    def write(self, record):
        self.append(record.text)

    def commit(self):
        self.append("commit")

    def abort(self, error):
        self.append("abort")


def test_a_transaction_is_committed_once_or_aborted():
    state, spy = State(lambda: 0.0), Spy()
    state.sinks.append(spy)
    state.write(Constraint("a"))
    with state.transaction:
        state.write(Constraint("b"))
        with state.transaction:
            state.write(Constraint("c"))
    with pytest.raises(KeyboardInterrupt), state.transaction:
        state.write(Constraint("d"))
        raise KeyboardInterrupt
    assert spy == ["a", "commit", "b", "c", "commit", "d", "abort"]


@pytest.mark.parametrize("name", ["changed-file", "middle-timeout", "two-approaches"])
def test_a_plain_step_writes_what_the_whole_pipeline_would(name):
    def records(**settings):
        plan = load_plan(name).with_settings(settings).adding(["*:hang@2"])
        return [(record.t, encode(record, set())) for record in run_plan(plan, Options()).journal.records]

    assert records() == records(max_tokens=10**9)  # A budget is a stage of every call.
