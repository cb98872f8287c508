"""`relevo.Session`: the engine with no coordinator."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import anyio
import pytest
from kit import keys

import relevo
from relevo import InputError, Session


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def studied(**options):
    session = Session("study", goal="Find the leak", constraints=["Read only"], **options)
    for name in "ab":
        Path(name).write_text(f"old {name}")
        session.observe(f"file:{name}")
        session.confirm(name, f"old {name}", because=[f"file:{name}"])
    session.suppose("cause", "a leaks", because=["a"])
    session.remember(["message"])
    session.spend(500)
    return session


def verdict(session, **options):
    decision = session.decision(**options)
    return decision.action, decision.reasons[0].code


def test_a_changed_file_takes_its_claims_and_their_dependents_and_nothing_else():
    session = studied()
    assert (verdict(session), verdict(session, alternatives=2)) == (
        ("resume", "context_valid"),
        ("fork", "alternatives"),
    )
    Path("a").write_text("new a")
    assert "old a" not in session.summary.text and not session.knows("cause")
    assert (verdict(session), verdict(session, policy="always-resume")[0]) == (
        ("fresh_summary", "file_changed"),
        "resume",
    )
    fresh = session.fresh()
    assert (keys(fresh.summary.confirmed), keys(fresh.summary.pending)) == ({"b"}, {"a", "cause"})
    assert (fresh.history, fresh.tokens, verdict(fresh)[0]) == ([], 0, "resume")
    Path("b").unlink()
    assert verdict(fresh)[0] == "fresh_summary"
    with pytest.raises(InputError, match="replaced"):
        session.confirm("late")


def test_another_source_is_judged_by_its_version():
    session = Session("s")
    session.observe("db:orders", version=7)
    session.confirm("rows", "12")
    session.observe("db:orders", version=7)
    assert session.knows("rows")
    session.observe("db:orders", version=8)
    assert session.retracted("rows") == "stale"


def test_a_fork_is_isolated_except_for_news_of_what_it_inherited():
    session = studied()
    left, right = session.fork("try"), session.fork("try")
    left.history[0].append("mine")
    for fork in (left, right):
        fork.confirm("fix", fork.name)
    left.refute("fix")
    session.confirm("later")
    assert (right.get("fix").text, right.history, right.knows("later")) == ("study/try-2", [["message"]], False)
    assert "fix" not in session.summary.text + session.outcome().model_dump_json()
    assert right.outcome(expects=["a", "fix"]).status == "complete"
    left.refute("cause")
    assert verdict(session) == verdict(right) == ("fresh_summary", "hypothesis_refuted")


def test_an_outcome_reaches_the_next_decision_and_summary():
    session = studied()
    first = session.outcome(relevo.ToolError("overflow", retry_after=3), expects=["a", "fix"], tool="model")
    assert (first.status, first.pending, first.error.where.tool, first.error.retry_after) == (
        "partial",
        ["fix"],
        "model",
        3,
    )
    assert verdict(session) == ("fresh_summary", "too_large")
    session = session.fresh()
    assert "Last error: overflow" in session.summary.text and keys(session.summary.pending) == {"fix"}
    assert session.outcome(expects=["fix"]).error.kind == "incomplete"
    session.confirm("fix")
    last = session.outcome(expects=["fix"])
    assert (last.status, last.attempt, session.summary.pending) == ("complete", 3, [])


def test_opening_a_stored_session_does_not_make_it_younger(monkeypatch):
    studied(store="run.db").close()
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 8 * 86400)
    for _ in range(2):
        with Session("study", store="run.db") as session:
            assert (verdict(session), session.history, session.tokens) == (
                ("fresh_summary", "too_old"),
                [["message"]],
                500,
            )


def test_the_command_line_reads_and_flags_a_session_that_is_open(cli):
    with studied(store="run.db") as session:
        session.fork("try").confirm("fix")
        listed = json.loads(cli("session", "list", "--store", "run.db", "--json").stdout)
        assert [each["name"] for each in listed["sessions"]] == ["study", "study/try"]
        assert cli("session", "summary", "study", "--store", "run.db").stdout.strip() == session.summary.text
        cli("session", "flag", "--refuted", "cause", "--store", "run.db")
        assert verdict(session) == ("fresh_summary", "hypothesis_refuted")
    with Session("study/try", store="run.db") as fork:
        assert fork.knows("fix") and fork.retracted("cause") == "discarded"


def test_a_killed_process_loses_nothing():
    code = "import os, relevo; s = relevo.Session('s', store='run.db'); s.confirm('k'); s.remember(1)"
    subprocess.run([sys.executable, "-c", f"{code}; s.fresh().spend(9); os._exit(1)"])
    with Session("s", store="run.db") as session:
        assert (session.knows("k"), session.history, session.tokens, session.summary.last_error) == (True, [], 9, None)


def test_sessions_in_threads_share_a_store_and_keep_their_own_goals():
    def work(name):
        with Session(name, goal=f"Goal of {name}", store="run.db") as session:
            for n in range(10):
                session.confirm(f"{name}{n}")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, "wxyz"))
    for name in "wxyz":
        with Session(name, store="run.db") as session:
            assert (session.summary.goal, len(session.summary.confirmed)) == (f"Goal of {name}", 10)


def test_a_coordinator_goes_on_in_a_stored_session_and_the_reverse():
    async def fix(ctx):
        ctx.confirm("fix", f"{ctx.action} {ctx.history}", because=["cause"])

    with studied(store="run.db") as session:
        session.outcome()
    run = anyio.run(partial(relevo.coordinate, [relevo.Task("fix", fix, session="study")], store="run.db"))
    assert run.status == "complete"
    with Session("study", store="run.db") as session:
        assert session.get("fix").text == "resume [['message']]"
    with pytest.raises(InputError, match="name its session"):
        Session("fix", store="run.db")


def test_a_task_with_a_sessions_name_still_runs():
    async def body(ctx):
        ctx.confirm("ran")

    with studied(store="run.db") as session:
        session.outcome()
    for _ in range(2):
        run = anyio.run(partial(relevo.coordinate, [relevo.Task("study", body)], store="run.db"))
        assert "ran" in keys(run.summary.confirmed) and len(run.rounds) == 1


def test_a_coordinators_own_versions_and_a_sessions_hashes_are_kept_apart(cli):
    async def body(ctx):
        await ctx.call("read", anyio.sleep, 0, source="file:c")
        ctx.confirm("c")

    versions = {"file:c": "rev1"}.get
    for _ in range(2):
        studied(store="run.db").close()
        run = anyio.run(partial(relevo.coordinate, [relevo.Task("t", body)], store="run.db", versions=versions))
    assert len(run.rounds) == 1
    Path("a").write_text("new a")
    assert "fresh_summary" in cli("session", "decide", "study", "--store", "run.db").stdout


def test_a_path_names_its_file_everywhere():
    session = studied()
    session.confirm("k", because=[Path("a")])
    session.changed(Path("a"))
    assert session.retracted("k") == "stale"


@pytest.mark.parametrize(
    ("misuse", "said"),
    [
        (lambda s: Session(""), "cannot be a session's name"),
        (lambda s: Session("a/b"), "marks a fork"),
        (lambda s: s.fork("a/b"), "cannot be a session's name"),
        (lambda s: s.observe("file:a", version=1), "leave out `version`"),
        (lambda s: s.outcome("timeout"), "give the exception"),
        (lambda s: s.decision(alternatives=-1), "alternatives"),
        (lambda s: s.decision(policy="defualt"), "did you mean 'default'"),
        (lambda s: (s.close(), s.confirm("k")), "is closed"),
    ],
)
def test_misuse_is_explained(misuse, said):
    with pytest.raises(InputError, match=said):
        misuse(studied())
