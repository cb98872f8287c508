"""Stores that release 0.1 wrote go on with today's code, and none of their effects runs again."""

import shutil
from functools import partial
from pathlib import Path

import anyio
import pytest
import released_agents

import relevo

RELEASED = Path(__file__).with_name("released")


def go_on(name, tasks):
    shutil.copyfile(RELEASED / f"{name}.db", "run.db")
    released_agents.ran.clear()
    return anyio.run(partial(relevo.coordinate, tasks, store="run.db"))


def test_effects_without_keys_are_recognised():
    run = go_on("plain", released_agents.plain(max_attempts=2))
    assert (released_agents.ran, run.warnings) == ([], [])
    assert run.summary.confirmed[0].text.startswith("ship done, refund done, email done, notify done")


@pytest.mark.parametrize(("name", "module"), [("pydantic_ai", "pydantic_ai"), ("langgraph", "langchain")])
def test_an_adapter_resumes_its_history_and_repeats_no_effect(name, module):
    pytest.importorskip(module)
    requests = []
    run = go_on(name, getattr(released_agents, f"with_{name}")(2, requests))
    assert (run.status, released_agents.ran, run.warnings) == ("complete", [], [])
    assert "refund done" in requests[0] and "done before" in requests[-1]
