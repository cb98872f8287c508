"""Whatever a process had committed when it died, the next one goes on from it."""

import asyncio
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from kit import ROOT, decisions, keys, outcome, step, task

import relevo
from relevo.agents.runtime import attempt
from relevo.agents.session import Lifecycle
from relevo.agents.state import Flag, Resolved
from relevo.agents.store import StoreReader, StoreWriter
from relevo.sim.scenario import bundled

NESTED = {
    "tasks": [
        task("scout", step("a", source="file:a"), "b"),
        task(
            "lead", "c", subtasks=[task("db", "d", subtasks=[task("deep", step("e", effect=True))]), task("api", "f")]
        ),
        task(
            "pick",
            after=["scout"],
            session="scout",
            alternatives=[task("x", step("x1", needs=["a"]), score=2), task("y", step("y1", effect=True), score=1)],
        ),
        task("ship", step("g", needs=["x1", "e"], effect=True, source="file:g"), after=["lead", "pick"]),
    ],
    "events": [{"after_round": 1, "change": "file:a"}, {"after_round": 1, "pause": "8d"}],
    "faults": ["lead/api:crash"],
}


@pytest.fixture
def commits(monkeypatch):
    """Runs a function, and returns the store's files as they were after each commit: all that a kill can leave."""

    def during(work):
        flush, images = StoreWriter.flush, []

        def spy(writer):
            flush(writer)
            images.append({path: path.read_bytes() for path in Path().glob("run.db*")})

        with monkeypatch.context() as patch:
            patch.setattr(StoreWriter, "flush", spy)
            return work(), images

    return during


def put_back(image):
    for path, data in image.items():
        path.write_bytes(data)
    snapshot = StoreReader("run.db")
    if unknown := [Resolved(effect.key, True) for effect in snapshot.unsettled if effect.status == "unknown"]:
        snapshot.request(unknown)


@pytest.mark.parametrize(
    ("target", "policy"),
    [(NESTED, "default"), (NESTED, "always-fresh"), ("two-approaches", "always-resume"), ("lost-morning", "default")],
)
def test_a_run_goes_on_from_every_commit_to_the_same_end(commits, target, policy):
    whole, images = commits(lambda: relevo.simulate(target, policy=policy, store="run.db"))
    assert whole.status == "complete" and len(images) > 10
    for image in images:
        put_back(image)
        run = relevo.simulate(target, policy=policy, store="run.db")
        assert (run.status, run.violations, run.metrics.repeated_calls) == ("complete", [], 0)
        assert keys(run.summary.confirmed) == keys(whole.summary.confirmed)
        assert run.metrics.seconds >= whole.metrics.seconds - 5


def test_a_parent_hears_from_a_subtask_that_ended_just_before_the_kill(commits):
    async def child(ctx):
        ctx.confirm("found")

    async def parent(ctx):
        if ctx.last_error:
            assert ctx.knows("found") == was_found
        await ctx.delegate([relevo.Task("child", child)])
        ctx.confirm("used", because=["found"])

    tasks = [relevo.Task("parent", parent)]
    for image in commits(lambda: relevo.simulate(tasks, store="run.db"))[1]:
        put_back(image)
        was_found = "found" in StoreReader("run.db").state.ledger.claims
        assert relevo.simulate(tasks, store="run.db").status == "complete"


def test_a_killed_parent_blames_the_call_that_its_subtask_was_in(commits):
    scenario = {"tasks": [task("lead", subtasks=[task("db", "a", "b")])]}
    in_second_call = commits(lambda: relevo.simulate(scenario, store="run.db"))[1][5]
    put_back(in_second_call)
    for image in commits(lambda: relevo.simulate(scenario, store="run.db"))[1]:
        put_back(image)
        killed = outcome(relevo.simulate(scenario, store="run.db"), "lead")
        assert (killed.status, killed.error.kind, keys(killed.confirmed)) == ("partial", "crash", {"a"})
        assert killed.error.where.model_dump() == {"task": "lead/db", "tool": "get_b", "call": 2}


def test_a_request_is_taken_exactly_once_wherever_its_taker_dies(commits, session):
    relevo.simulate("two-approaches", store="run.db")
    session("flag", "--changed", "file:orders.sql", "--refuted", "orm")
    for image in commits(lambda: relevo.simulate("two-approaches", store="run.db"))[1]:
        put_back(image)
        assert relevo.simulate("two-approaches", store="run.db").metrics.correct
        flags = [r.target for r in StoreReader("run.db").state.journal.records if isinstance(r, Flag)]
        assert flags == ["file:orders.sql", "orm"]


def test_a_complete_run_only_reports_again(cli):
    command = ("run", "lost-morning", "--store", "run.db", "--fault", "fix:crash@99", "--force", "fix@2=fresh_summary")
    first, second = cli(*command, "--json"), cli(*command, "--json")
    assert "never struck" in first.stderr
    assert (second.exit_code, second.output) == (0, first.output)


@pytest.mark.parametrize("target", [NESTED, *bundled()])
def test_a_store_changes_nothing_in_a_run_nor_in_its_second_report(target):
    plain = relevo.simulate(target)
    assert relevo.simulate(target, store="run.db") == plain
    assert relevo.simulate(target, store="run.db") == plain


def test_a_new_task_goes_on_in_yesterdays_session():
    relevo.simulate({"name": "monday", "tasks": [task("debug", "a")]}, store="run.db")
    run = relevo.simulate({"name": "tuesday", "tasks": [task("fix", "b", session="debug")]}, store="run.db")
    assert decisions(run, "fix") == [("resume", "context_valid")]
    assert run.ok and keys(run.summary.confirmed) == {"a", "b"}


def test_ctrl_c_between_a_new_session_and_its_briefing_loses_no_claim(monkeypatch):
    scenario = {"tasks": [task("other", step("z", takes=60), after=["a"]), task("a", "a"), task("b", "b", after=["a"])]}
    scenario["tasks"][2]["session"] = "a"
    brief = Lifecycle.add_to_context

    def interrupted(self, session, entries):
        if session.name == "a" and entries:
            raise KeyboardInterrupt
        brief(self, session, entries)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Lifecycle, "add_to_context", interrupted)
        relevo.simulate(scenario, policy="always-fresh", store="run.db")
    snapshot = StoreReader("run.db")
    assert keys(snapshot.summary(snapshot.session("a")).confirmed) == {"a"}


def test_ctrl_c_in_the_middle_of_an_outcome_leaves_no_orphan_in_the_store(monkeypatch):
    scenario = {"tasks": [task("lead", subtasks=[task("db", "a")])]}
    conclude = attempt.conclude

    def interrupted(state, job, *args, **options):
        if job.parent:
            raise KeyboardInterrupt
        return conclude(state, job, *args, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(attempt, "conclude", interrupted)
        relevo.simulate(scenario, store="run.db")
    run = relevo.simulate(scenario, store="run.db")
    assert (run.status, run.violations) == ("complete", [])


def test_a_cancelled_run_goes_on_without_having_used_an_attempt():
    async def body(ctx):
        if ctx.attempt == 1:
            ctx.confirm("a")
            running.cancel()
            await asyncio.sleep(60)

    async def start():
        nonlocal running
        running = asyncio.current_task()
        return await relevo.coordinate([relevo.Task("t", body, max_attempts=1)], store="run.db")

    running = None
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(start())
    run = asyncio.run(start())
    assert (outcome(run, "t").error.kind, run.status) == ("cancelled", "complete")


def test_an_effect_that_was_killed_is_not_run_again_until_someone_says_so(process, session):
    source = """
        async def charge():
            with open("charges", "a") as file:
                file.write("x")
            if os.path.getsize("charges") == 1:
                os.kill(os.getpid(), signal.SIGKILL)

        async def pay(ctx):
            await ctx.call("charge", charge, effect=True)

        print(anyio.run(lambda: relevo.coordinate([relevo.Task("pay", pay)], store="run.db")).status)
    """
    assert process(source).returncode == -signal.SIGKILL
    assert [(e["tool"], e["status"]) for e in session("list")["unsettled"]] == [("charge", "unknown")]
    assert (process(source).stdout, Path("charges").read_text()) == ("failed\n", "x")
    session("resolve", "charge", "--not-happened")
    assert (process(source).stdout, Path("charges").read_text()) == ("complete\n", "xx")


def test_real_kills_at_seeded_points_lose_and_repeat_nothing():
    command = [sys.executable, ROOT / "scripts" / "bench/store.py", "--kills", "10", "--steps", "0", "--entries"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "kills: 10\n" in done.stdout


def test_what_a_killed_attempt_saw_reaches_its_outcome(process):
    source = """
        @relevo.tool
        async def read(path):
            if path == "b" and relevo.current().attempt == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            return f"text of {path}"

        async def body(ctx):
            await read("a")
            await read("b")

        run = anyio.run(lambda: relevo.coordinate([relevo.Task("t", body)], store="run.db"))
        print([each.result for each in run.rounds[0].outcomes[0].observations])
    """
    assert process(source).returncode != 0
    assert process(source).stdout == "['text of a']\n"
