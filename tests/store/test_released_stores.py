"""Files that earlier releases wrote open whole with today's code, and none of their effects runs again.

Commit 6d6d162 wrote those in `released`, and a746f9a those in `released/format-2`.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import anyio
import pytest
import released_agents
import released_agents_2

import relevo

RELEASED = Path(__file__).with_name("released")
each_format = pytest.mark.parametrize("folder", [RELEASED, RELEASED / "format-2"], ids=["format 1", "format 2"])


def copy(folder, name):
    for file in folder.glob(f"{name}.db*"):
        shutil.copyfile(file, f"run{file.suffix}")


def go_on(folder, name, tasks, session):
    """Format 1 has only a digest of an effect's arguments. One that is not matched for certain waits for a person."""
    copy(folder, name)
    released_agents.ran.clear()
    run = anyio.run(partial(relevo.coordinate, tasks, store="run.db"))
    if run.status != "complete" and folder is RELEASED:
        [effect] = session("list")["unsettled"]
        assert (name, effect["tool"]) in [("plain", "mail"), ("pydantic_ai", "refund")]  # A set, and a raw argument.
        session("resolve", effect["key"], "--happened")
        run = anyio.run(partial(relevo.coordinate, tasks, store="run.db"))
    return run


@each_format
def test_effects_without_keys_are_recognised(folder, session):
    run = go_on(folder, "plain", released_agents.plain(max_attempts=2), session)
    assert (released_agents.ran, run.warnings) == ([], [])
    assert run.summary.confirmed[0].text.startswith("ship done, refund done, email done, notify done, mail done")


@each_format
@pytest.mark.parametrize(("name", "module"), [("pydantic_ai", "pydantic_ai"), ("langgraph", "langchain")])
def test_an_adapter_resumes_its_history_and_repeats_no_effect(folder, name, module, session):
    pytest.importorskip(module)
    requests = []
    run = go_on(folder, name, getattr(released_agents, f"with_{name}")(2, requests), session)
    assert (run.status, released_agents.ran, run.warnings) == ("complete", [], [])
    assert "refund done" in requests[0] and "done before" in requests[-1]


def holds(now, then):
    """Whether JSON data has all that it had. A later release may add fields."""
    if isinstance(then, dict):
        return all(holds(now[name], part) for name, part in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("name", ["closed", "killed", "branches", "morning"])
def test_a_format_2_store_has_all_that_its_release_saw_in_it(name, session, cli):
    copy(RELEASED / "format-2", name)
    then, now = json.loads((RELEASED / "format-2" / f"{name}.summary.json").read_text()), session("summary")
    parts = ("goal", "constraints", "confirmed", "hypotheses", "discarded", "effects", "last_error")
    assert [part for part in parts if not holds(now[part], then[part])] == []
    assert cli("trace", "run.db").exit_code == cli("report", "run.db", "--output", "run.html").exit_code == 0


@pytest.mark.parametrize("name", ["closed", "killed"])
def test_a_format_2_run_goes_on_with_its_results_and_waits_for_its_unknown_effect(name, session):
    def run_again():
        tasks, options = released_agents_2.tasks(2), released_agents_2.OPTIONS
        run = anyio.run(partial(relevo.coordinate, tasks, store="run.db", **options))
        return run.status, {claim.key: claim.text for claim in run.summary.confirmed}

    copy(RELEASED / "format-2", name)
    released_agents_2.ran.clear()
    results = "[Parcel(number=7, due=datetime.date(2030, 1, 2)), 'charged ann 5', 'greeted bob', {'id': (7, b'\\xff')}]"
    found = {"days": "Thirty days", "results": results, "history": "attempt 1"}
    assert run_again() == ("partial", found)
    session("resolve", "wire_money", "--happened", "--result", '"wired"')
    assert run_again() == ("complete", found | {"paid": "wired"})
    assert released_agents_2.ran == []


def test_a_format_1_recording_replays():
    released_agents_2.ran.clear()
    run = relevo.simulate(released_agents_2.tasks(1), recording=RELEASED / "format-2" / "recording.jsonl")
    assert [claim.text for claim in run.summary.confirmed] == ["Thirty days"]
    assert [effect.status for effect in run.summary.effects] == ["done"] * 4 + ["unknown"]
    assert (released_agents_2.ran, run.warnings) == ([], [])


def test_a_format_1_trace_is_read_whole(cli):
    trace = RELEASED / "trace-1.jsonl"
    shown = cli("trace", str(trace))
    events = [json.loads(line)["event"] for line in trace.read_text().splitlines()]
    assert ([word for word in shown.stdout.split() if word in events], shown.stderr) == (events, "")
    assert cli("trace", str(trace), "--otel", "spans.jsonl").exit_code == 0
