"""Scenarios fitted to stores, run again beside the runs that they came from."""

import random
import shutil
from pathlib import Path

import anyio
import pytest
import yaml
from adapters import frameworks
from kit import ROOT

import relevo
from relevo import Task
from relevo.agents.store import StoreReader
from relevo.fit import fit_scenario
from relevo.schemas.errors import InputError


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rerun(store="run.db", **options):
    text = fit_scenario([store])
    assert "SECRET" not in text and text.isascii()
    Path("fitted.yaml").write_text(text)
    run = relevo.simulate("fitted.yaml", **options)
    assert not run.violations
    return yaml.safe_load(text), run


def totals(run):
    return run.metrics.tool_calls, run.metrics.tokens, pytest.approx(run.metrics.cost, rel=0.05)


def reader(key, *needs, tokens=1000):
    async def read(ctx):
        if not ctx.knows(key):
            await ctx.call("read", anyio.sleep, 2, source=f"doc:{key}")
            ctx.spend(tokens)
            ctx.confirm(key, "SECRET text", because=[f"doc:{key}", *needs])

    return read


@pytest.mark.parametrize(
    "name", ["changed-file", "lost-charge", "lost-morning", "middle-timeout", "two-approaches", "two-weeks-old"]
)
def test_a_bundled_story_is_repeated(name):
    real = relevo.simulate(name, store="run.db")
    again = rerun()[1]
    assert totals(again) == totals(real) and not again.warnings


def test_a_parents_work_after_its_subtasks_rests_on_them():
    async def lead(ctx):
        await reader("plan")(ctx)
        await ctx.delegate([Task("left", reader("a", "plan")), Task("right", reader("b"))])
        await reader("answer", "a")(ctx)

    real = relevo.simulate([Task("lead", lead)], store="run.db")
    assert totals(rerun()[1]) == totals(real)
    refuted = rerun(events=[{"after_round": 2, "refute": "plan"}])[1]
    assert {item.key for item in refuted.summary.discarded} == {"plan", "a", "answer"}


def test_a_later_days_task_comes_after_the_pause():
    first = Task("one", reader("a", tokens=9000))
    relevo.simulate([first], store="run.db", events=[{"after_round": 1, "pause": "1d"}])
    real = relevo.simulate([first, Task("two", reader("b"), session="one")], store="run.db")
    scenario, again = rerun()
    assert scenario["events"] == [{"after_round": 1, "pause": pytest.approx(86400, abs=5)}]
    assert totals(again) == totals(real)


def test_a_session_with_a_change_and_forks():
    with relevo.Session("null", goal="SECRET goal", store="run.db") as session:
        session.observe("doc: {a}\n", version=1)
        session.spend(4000)
        session.confirm("yes", "SECRET text")
        session.changed("doc: {a}\n", "SECRET reason")
        session = session.fresh()
        session.observe("doc: {a}\n", version=2)
        session.spend(4000)
        session.confirm("yes", "SECRET text")
        for name in ("left", "right"):
            fork = session.fork(name)
            fork.spend(100)
            fork.decide("plan", because=["yes"])
    scenario, again = rerun()
    assert scenario["events"] == [{"after_round": 1, "change": "doc: {a}\n"}]
    assert [fork["steps"][0]["needs"] for fork in scenario["tasks"][1:]] == [["yes"], ["yes"]]
    assert (again.status, again.metrics.tokens) == ("complete", 8200)


def test_an_adapters_requests_have_a_prefix_and_output():
    pytest.importorskip("langgraph")
    ping = frameworks.use("ping")
    body = frameworks.LangGraph().agent([ping, ping], ping, frameworks.confirm("a"), tools=[frameworks.ping])
    real = relevo.simulate([Task("t", body)], store="run.db")
    scenario, again = rerun()
    assert scenario["model"]["sessions"]["t"]["prefix"]["tokens"] > 0
    assert again.metrics.cost == pytest.approx(real.metrics.cost, rel=0.02)


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/store/**/*.db")), ids=lambda path: path.name)
def test_a_released_store_fits(path):
    for file in path.parent.glob(f"{path.name}*"):
        shutil.copy(file, ".")
    store = path.name
    assert rerun(store)[1].metrics.tokens >= StoreReader(store).state.sessions.tokens


def random_task(luck, name, depth=0, **terms):
    if depth < 2 and luck.random() < 0.15:
        return Task(name, alternatives=[random_task(luck, branch, depth + 1) for branch in "xy"], **terms)
    moves = [(luck.randrange(8), luck.choice("abcd")) for _ in range(luck.randrange(1, 9))]
    children = [random_task(luck, child, depth + 1) for child in "pq" if depth < 2 and luck.random() < 0.5]

    async def body(ctx):
        for move, key in moves:
            if move < 2:
                await ctx.call("read", anyio.sleep, 1, source=f"doc:{key}")
            elif move < 4:
                ctx.spend(500)
            elif move < 6:
                (ctx.confirm if move == 4 else ctx.suppose)(key)
            elif move == 6:
                await ctx.call("write", anyio.sleep, 1, source=f"doc:{key}", effect=f"SECRET {ctx.task} {key}")
            elif children:
                await ctx.delegate(children)

    return Task(name, body, **terms)


def random_run(seed):
    luck = random.Random(seed)
    tasks = []
    for name in "tuv":
        after = [task.id for task in tasks if luck.random() < 0.5]
        tasks.append(random_task(luck, name, after=after, session=luck.choice([None, "t"])))
    events = [{"after_round": 1, **luck.choice([{"pause": 900}, {"change": "doc:a"}, {"refute": "b"}])}]
    return relevo.simulate(
        tasks, store="run.db", events=events, faults=["t:rate_limit@2"][: seed % 2 * bool(tasks[0].body)]
    )


@pytest.mark.parametrize("seed", range(10))
def test_any_store_gives_a_scenario_that_runs(seed):
    random_run(seed)
    assert rerun()[1].metrics.tool_calls


def test_a_store_with_no_work_is_refused():
    relevo.Session("idle", store="run.db").close()
    with pytest.raises(InputError, match="holds no call"):
        fit_scenario(["run.db"])
