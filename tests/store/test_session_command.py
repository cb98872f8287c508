"""`relevo session`."""

import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest
from kit import decisions, keys, outcome, step, task

import relevo
from relevo.agents.state import Resolved
from relevo.agents.store import StoreReader


def coordinate(*tasks, store="run.db", **options):
    return anyio.run(lambda: relevo.coordinate(tasks, store=store, **options))


async def nothing():
    pass


async def read_auth(ctx):
    if not ctx.knows("ttl"):
        await ctx.call("read", nothing, source="file:auth.py")
        ctx.confirm("ttl", "Tokens live for 30 s")


def verdict(decision):
    return decision["action"], *(reason["code"] for reason in decision["reasons"])


@pytest.fixture
def later(monkeypatch):
    now = time.time
    return lambda days: monkeypatch.setattr(time, "time", lambda: now() + days * 86400)


def test_age_counts_wall_time_since_the_last_activity(session, later):
    Path("auth.py").touch()
    debug = relevo.Task("debug", read_auth)
    coordinate(debug)
    later(5)
    coordinate(debug, relevo.Task("other", read_auth))
    later(8)
    found = [(s["name"], round(s["age"] / 86400), s["valid"]) for s in session("list")["sessions"]]
    assert found == [("debug", 8, False), ("other", 3, True)]
    assert verdict(session("decide", "debug")) == ("fresh_summary", "too_old")
    assert verdict(session("decide", "debug", "--max-age", "2w", "--alternatives", 2)) == ("fork", "alternatives")
    run = coordinate(debug, relevo.Task("fix", read_auth, session="debug"))
    assert decisions(run, "fix") == [("fresh_summary", "too_old")]


def test_a_simulated_session_ages_under_its_own_limits_and_a_second_report_does_not_renew_it(session, later):
    scenario = {"policy": {"max_age": "1d"}, "tasks": [task("debug", "a")]}
    relevo.simulate(scenario, store="run.db")
    later(2)
    relevo.simulate(scenario, store="run.db")
    assert verdict(session("decide", "debug")) == ("fresh_summary", "too_old")


def test_a_clock_that_is_set_back_does_not_turn_the_run_back(later):
    first = coordinate(relevo.Task("a", read_auth))
    later(-1)
    assert coordinate(relevo.Task("b", read_auth)).rounds[1].t >= first.metrics.seconds


def test_an_edited_file_is_noticed_from_any_folder_and_nothing_is_written(session, cli, monkeypatch, tmp_path):
    Path("auth.py").write_text("TTL = 30")
    coordinate(relevo.Task("debug", read_auth))
    before = Path("run.db").read_bytes()
    os.mkdir("elsewhere")
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        assert cli("session", "decide", "debug", "--store", "../run.db").stdout.startswith("resume")
        (tmp_path / "auth.py").write_text("TTL = 60")
        assert "file:auth.py changed" in cli("session", "decide", "debug", "--store", "../run.db").stdout
    assert [item["key"] for item in session("summary", "debug")["pending"]] == ["ttl"]
    assert [claim["state"] for claim in session("show", "debug")["claims"]] == ["stale"]
    assert not session("list")["sessions"][0]["valid"]
    assert Path("run.db").read_bytes() == before


def test_a_moved_project_gets_no_verdict_until_it_is_located(cli, monkeypatch):
    os.mkdir("old")
    with monkeypatch.context() as patch:
        patch.chdir("old")
        Path("auth.py").write_text("TTL = 30")
        coordinate(relevo.Task("debug", read_auth))
    shutil.move("old", "new")
    decide = ("session", "decide", "debug", "--store", "new/run.db")
    assert cli(*decide).exit_code == 2 and "--cwd" in cli(*decide).stderr
    assert cli(*decide, "--cwd", "new").output.startswith("resume")
    Path("new/auth.py").write_text("TTL = 60")
    assert cli(*decide, "--cwd", "new").output.startswith("fresh_summary")


@pytest.mark.parametrize(
    "start",
    [
        lambda debug: relevo.simulate([debug], store="run.db"),
        lambda debug: coordinate(debug, versions=lambda source: "revision 7"),
    ],
)
def test_files_are_not_hashed_for_a_run_that_did_not_hash_them(session, start):
    start(relevo.Task("debug", read_auth))
    Path("auth.py").write_text("TTL = 60")
    assert verdict(session("decide", "debug")) == ("resume", "context_valid")


def test_a_file_that_a_running_effect_is_editing_raises_no_alarm(session):
    async def edit():
        Path("auth.py").write_text("TTL = 60")
        seen.append(session("list"))

    async def body(ctx):
        await read_auth(ctx)
        await ctx.call("edit", edit, source="file:auth.py", effect=True)

    seen = []
    coordinate(relevo.Task("fix", body))
    assert [(s["running"], s["valid"]) for s in seen[0]["sessions"]] == [(True, True)]
    assert seen[0]["running"] and not seen[0]["unsettled"]
    assert session("list")["sessions"][0]["valid"]


def test_a_flag_says_what_fell_and_the_next_run_acts_on_it(session):
    debug = task("debug", step("log", source="file:app.log"), step("cause", needs=["log"]), "other")
    relevo.simulate({"tasks": [debug]}, store="run.db")
    flagged = session("flag", "--refuted", "log", "--why", "wrong host")
    assert [(c["key"], c["state"]) for c in flagged["retracted"]] == [("log", "discarded"), ("cause", "discarded")]
    assert flagged["invalidated"] == ["debug"]
    assert "Discarded [log] refuted: wrong host" in session("summary")["text"]
    run = relevo.simulate({"tasks": [debug, task("fix", "b", session="debug")]}, store="run.db")
    assert decisions(run, "fix") == [("fresh_summary", "hypothesis_refuted")]
    assert run.ok and keys(run.summary.confirmed) == {"other", "b"}


def test_the_simulator_takes_a_flag_from_outside_for_the_truth(session):
    scenario = {"tasks": [task("debug", step("log", source="file:app.log"))]}
    relevo.simulate(scenario, store="run.db")
    session("flag", "--changed", "app.log")
    scenario["tasks"].append(task("fix", step("b", needs=["log"]), session="debug", after=["debug"]))
    assert relevo.simulate(scenario, store="run.db", policy="always-resume").metrics.wasted_calls


def test_a_flag_raised_while_a_run_is_going_reaches_its_next_decision(session):
    async def debug(ctx):
        ctx.suppose("cause")
        session("flag", "--refuted", "cause")

    run = coordinate(relevo.Task("debug", debug), relevo.Task("fix", read_auth, after=["debug"], session="debug"))
    assert decisions(run, "fix") == [("fresh_summary", "hypothesis_refuted")]


def test_flags_and_reads_get_through_to_a_coordinator_that_never_pauses(session):
    async def busy(ctx):
        while not done.is_set():
            ctx.confirm("a", because=[])
            ctx.suppose("guess", because=[])
            going.set()

    going, done = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(coordinate, relevo.Task("busy", busy))
        try:
            assert going.wait(60) and session("list")["running"]
            session("flag", "--refuted", "guess")
        finally:
            done.set()
    assert keys(run.result().summary.discarded) == {"guess"}


@pytest.fixture
def pay():
    """Runs a task whose charge loses its first reply, and returns the run and how many charges there have been."""
    charges = []

    async def charge():
        charges.append(1)
        if len(charges) == 1:
            raise TimeoutError
        return "second"

    async def body(ctx):
        ctx.confirm("receipt", await ctx.call("charge", charge, effect="order-7"))

    return lambda: (relevo.simulate([relevo.Task("pay", body)], store="run.db"), len(charges))


@pytest.mark.parametrize(
    ("answer", "receipt", "charges"),
    [(["--happened", "--result", '"R-1"'], "R-1", 1), (["--not-happened"], "second", 2)],
)
def test_a_resolved_effect_lets_its_task_go_on(session, cli, pay, answer, receipt, charges):
    pay()
    session("resolve", "order-7", *answer)
    assert "only an unknown or stale" in cli("session", "resolve", "order-7", *answer, "--store", "run.db").stderr
    run, made = pay()
    assert (run.ok, run.summary.confirmed[0].text, made) == (True, receipt, charges)


def test_an_answer_that_comes_after_the_effect_has_run_again_is_ignored(session, pay):
    pay()
    slow_colleague = StoreReader("run.db")
    session("resolve", "charge", "--not-happened")
    pay()
    slow_colleague.request([Resolved("order-7", False)])
    assert pay()[1] == 2


@pytest.mark.parametrize(("answer", "runs"), [("--happened", 0), ("--not-happened", 1)])
def test_a_stale_effect_can_be_accepted_or_run_again(session, answer, runs):
    scenario = {"tasks": [task("pay", step("total", source="db:cart"), step("paid", needs=["total"], effect=True))]}
    relevo.simulate(scenario, store="run.db")
    session("flag", "--changed", "db:cart")
    stuck = relevo.simulate(scenario, store="run.db")
    assert outcome(stuck, "pay", 2).error.kind == "stale_effect"
    assert [effect["status"] for effect in session("list")["unsettled"]] == ["stale"]
    session("resolve", "get_paid", answer)
    run = relevo.simulate(scenario, store="run.db")
    assert (run.status, run.ok, run.metrics.tool_calls - stuck.metrics.tool_calls) == ("complete", True, runs)
    assert not session("list")["unsettled"]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["show", "pya"], "did you mean 'pay'"),
        (["decide", "pays"], "did you mean 'pay'"),
        (["summary", "paay"], "did you mean 'pay'"),
        (["flag", "--refuted", "total", "--reverted", "totl"], "did you mean 'total'"),
        (["flag", "--changed", "db:kart"], "did you mean 'db:cart'"),
        (["flag"], "nothing to flag"),
        (["resolve", "charge_cart", "--happened"], "did you mean 'charge_card'"),
        (["resolve", "charge_card"], "either --happened or --not-happened"),
        (["resolve", "charge_card", "--happened", "--result", "R-1"], "not JSON"),
        (["resolve", "charge_card", "--not-happened", "--result", "1"], "leave it out"),
        (["decide", "pay", "--max-age", "soon"], "not a duration"),
        (["lst"], "did you mean 'list'"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(cli, args, words):
    relevo.simulate("lost-charge", store="run.db")
    before = Path("run.db").read_bytes()
    result = cli("session", *args, "--store", "run.db")
    assert result.exit_code == 2 and words in result.stderr
    assert Path("run.db").read_bytes() == before


def test_a_tool_with_several_unsettled_effects_must_be_named_by_key(cli):
    tasks = [task(name, {"tool": "send", "effect": True}) for name in "ab"]
    relevo.simulate({"tasks": tasks}, faults=["*:lost_reply"], store="run.db")
    assert "a:send:1, b:send:1" in cli("session", "resolve", "send", "--happened", "--store", "run.db").stderr


def test_people_see_text_as_text_within_80_columns(cli):
    async def body(ctx):
        await ctx.call("read", nothing, source="file:\x1b[2J")
        ctx.confirm("k\x1b[2J", "\x1b[31mred\n" + "word " * 40)
        await ctx.call("send\x1b[2J", nothing, effect="it's\x1b[2J")

    relevo.simulate([relevo.Task("t", body, session="s\x1b[2J")], faults=["t:lost_reply@2"], store="run.db")
    for args in (["list"], ["show", "s\x1b[2J"], ["flag", "--refuted", "k\x1b[2J"], ["summary"]):
        shown = cli("session", *args, "--store", "run.db", color=True, env={"NO_COLOR": "1"}).stdout
        assert "\\x1b[2J" in shown and "\x1b" not in shown
        assert args == ["summary"] or max(map(len, shown.splitlines())) <= 80


def test_a_claim_that_a_retry_made_again_is_listed_once_when_it_falls(session):
    async def guess(ctx):
        ctx.suppose("cause", "Tokens expire")
        await ctx.call("read", nothing)

    relevo.simulate([relevo.Task("debug", guess)], faults=["debug:crash"], store="run.db")
    assert [claim["key"] for claim in session("flag", "--refuted", "cause")["retracted"]] == ["cause"]


def test_a_task_named_in_place_of_its_session_gets_that_sessions_name(cli):
    relevo.simulate("lost-morning", store="run.db")
    done = cli("session", "decide", "fix", "--store", "run.db")
    assert done.exit_code == 2 and "name its session, which is 'debug'" in done.stderr


def test_retry_lets_a_denied_subtask_go_again_and_repeats_nothing_else(session, cli):
    ran = []

    async def worker(ctx):
        ran.append(ctx.task)
        if ctx.task == "lead/gate" and not Path("approved").exists():
            raise relevo.ToolError("denied", "not yet")

    async def lead(ctx):
        await ctx.delegate([relevo.Task("gate", worker), relevo.Task("free", worker)])

    assert coordinate(relevo.Task("lead", lead)).status == "partial"
    assert session("retry", "lead") == {"retried": ["lead", "lead/gate"]}
    Path("approved").touch()
    assert coordinate(relevo.Task("lead", lead)).status == "complete"
    assert ran == ["lead/gate", "lead/free", "lead/gate"]
    for name, message in [("lead", "is complete"), ("laed", "did you mean")]:
        result = cli("session", "retry", name, "--store", "run.db")
        assert result.exit_code == 2 and message in result.output


def test_retry_does_not_pass_over_an_unknown_effect(cli):
    relevo.simulate("lost-charge", store="run.db")
    result = cli("session", "retry", "pay", "--store", "run.db")
    assert result.exit_code == 2 and "relevo session resolve charge_card" in result.output
