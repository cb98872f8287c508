"""`relevo report` and `relevo trace` on stores and live runs, and files given in the wrong place."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from click.testing import CliRunner

import relevo
from relevo.agents.tracing import read_trace, spans_of
from relevo.cli import main, trace_sources

STORES = Path(__file__).parents[1] / "store"
KILLED = """
import os, anyio, relevo
async def die():
    os._exit(9)
async def body(ctx):
    ctx.confirm("early", "found before the kill")
    await ctx.call("die", die)
anyio.run(lambda: relevo.coordinate([relevo.Task("a", body)], store="run.db"))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cli(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def page(store="run.db"):
    def files():
        return {path: path.read_bytes() for path in Path().glob(f"{store}*")}

    before = files()
    assert cli("report", store, "--output", "page.html").exit_code == 0
    assert files() == before
    return Path("page.html").read_text()


def run(body, name="a", **options):
    return anyio.run(lambda: relevo.coordinate([relevo.Task(name, body)], **options))


async def asks(ctx):
    async def model():
        return {"model": "m-1", "usage": {"input_tokens": 120, "output_tokens": 7}}

    async def research():
        await ctx.call("model", model)

    await ctx.call("research", research)
    ctx.confirm(f"by-{ctx.task}", f"{ctx.task} found it")


def between_polls(monkeypatch, *steps):
    remaining = iter(steps)
    monkeypatch.setattr(trace_sources.time, "sleep", lambda _: next(remaining)())


def test_a_real_store_covers_every_day_and_claims_no_truth():
    run(asks, "monday", store="run.db", trace="1.jsonl")
    run(asks, "tuesday", store="run.db", trace="2.jsonl")
    html = page()
    assert all(words in html for words in ("Real run", "monday found it", "tuesday found it"))
    assert not any(words in html for words in ("correct", "invariants", "--force", "simulated", "virtual"))
    assert trace_sources.read_saved("run.db").events == [*read_trace("1.jsonl", []), *read_trace("2.jsonl", [])]


@pytest.mark.parametrize("scenario", ["lost-morning", "two-approaches", "lost-charge", "fast-changing-repo"])
def test_a_simulated_store_gives_the_trace_that_was_written(scenario):
    relevo.simulate(scenario, store="run.db", trace="t.jsonl")
    assert trace_sources.read_saved("run.db").events == list(read_trace("t.jsonl", []))
    assert cli("trace", "run.db", "--follow").output == cli("trace", "t.jsonl").output
    assert "Simulated run" in page()


@pytest.mark.parametrize("store", [STORES / "format-1.db", *sorted(STORES.glob("released/*.db"))], ids=str)
def test_released_stores(store):
    shutil.copy(store, "run.db")
    assert "Round 1" in page()
    assert "subagent.outcome" in cli("trace", "run.db").output
    assert cli("trace", "run.db", "--otel", "spans.jsonl").exit_code == 0
    assert Path("run.db").read_bytes() == store.read_bytes()


def test_a_killed_run():
    assert subprocess.run([sys.executable, "-c", KILLED], check=False).returncode == 9
    assert all(words in page() for words in ("Cut off", "found before the kill", "its process died"))
    assert cli("trace", "run.db", "--follow").output.split()[-3:] == ["tool.call", "a", "die"]


def test_a_run_that_is_going():
    pages = []

    async def look():
        pages.append(page())

    async def body(ctx):
        await ctx.call("look", look)

    run(body, store="run.db")
    assert all(words in pages[0] for words in ("Still running", "Attempt 1: open", "look: no result"))


def test_sessions_and_a_flag_from_outside():
    with relevo.Session("debug", store="run.db") as session:
        fork = session.fork("cache")
        fork.observe("db:users", 1)
        fork.outcome(TimeoutError("too slow"))
        session.confirm("ttl", "it is 30")
    cli("session", "flag", "--refuted", "ttl", "--why", "it is 60", "--store", "run.db")
    html = page()
    assert all(words in html for words in ("Sessions: 0 claims", "too slow", "it is 60", "fork"))


@pytest.mark.parametrize("output", ["run.db", "run.db-wal", "link.db"])
def test_no_output_overwrites_the_store(output):
    relevo.simulate("valid-pause", store="run.db")
    os.link("run.db", "link.db")
    for command in (["report", "run.db", "--output"], ["trace", "run.db", "--otel"]):
        result = cli(*command, output)
        assert result.exit_code == 2
        assert "would overwrite" in result.output


def test_following_a_trace_that_is_late_torn_and_replaced(monkeypatch):
    def line(event):
        return json.dumps({"event": event, "t": 0}) + "\n"

    path, start = Path("t.jsonl"), line("run.start")
    between_polls(
        monkeypatch,
        lambda: path.write_text(start + line("first")[:9]),
        lambda: path.write_text(start + line("first")),
        lambda: path.write_text(start + line("other") + line("run.end")),
    )
    names = [event["event"] for event in trace_sources.follow_events("t.jsonl")]
    assert names == ["run.start", "first", "run.start", "other", "run.end"]


def test_following_a_store_until_it_is_closed(monkeypatch):
    session = relevo.Session("debug", store="run.db")
    between_polls(monkeypatch, lambda: session.confirm("a", "1"), lambda: session.confirm("b", "2"), session.close)
    assert [event.get("key") for event in trace_sources.follow_events("run.db")] == [None, "a", "b"]


def test_a_model_request_is_a_chat_span_under_the_call_that_made_it():
    run(asks, store="run.db")
    *_, chat = spans_of(trace_sources.read_saved("run.db").events)
    assert (chat.name, chat.parent.name, chat.is_client) == ("chat m-1", "execute_tool research", True)
    assert {key: value for key, value in chat.attributes.items() if key.startswith("gen_ai")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.response.model": "m-1",
        "gen_ai.usage.input_tokens": 120,
        "gen_ai.usage.output_tokens": 7,
    }
    assert "m-1 read 120 tokens and wrote 7" in cli("trace", "run.db", "--event", "model").output


@pytest.mark.parametrize(
    ("command", "words"),
    [
        *((f"{name} run.db", "a store, not a scenario; see it with") for name in ("run", "explore", "compare")),
        ("run rec.jsonl", "a recording, not a scenario"),
        ("run resaved.jsonl", "a recording, not a scenario"),
        ("trace rec.jsonl", "a recording, not a trace"),
        ("trace rec.jsonl --follow", "a recording, not a trace"),
        ("run valid-pause --store rec.jsonl", "a recording, not a store"),
        ("report t.jsonl --output page.html", "a trace, not a store; read it with `relevo trace t.jsonl`"),
    ],
)
def test_a_file_in_the_wrong_place_is_named(command, words):
    relevo.simulate("valid-pause", store="run.db", trace="t.jsonl")
    Path("rec.jsonl").write_text('{"recording": 1}\n')
    Path("resaved.jsonl").write_text('{"tasks": ["t"], "recording": 1}\n', encoding="utf-8-sig")
    result = cli(*command.split())
    assert result.exit_code == 2
    assert words in result.output
