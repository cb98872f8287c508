"""Scenarios fitted to made-up Claude Code sessions, whose bills are added up as they are written."""

import json
import random
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

import relevo
from relevo.cli import main
from relevo.fit import fit_scenario, scenario_text

IDS = count()


class Agent:
    """Writes rows, and keeps a cache as the provider would."""

    def __init__(self, now=1.7e9, hourly=False, **marks):
        self.rows, self.bill, self.now, self.hourly, self.marks = [], 0, now, hourly, marks
        self.size, self.cached, self.cached_at, self.last = 12_000, 0, 0, None

    def row(self, kind, **fields):
        parent, self.last = self.last, f"row-{next(IDS)}"
        time = datetime.fromtimestamp(self.now, UTC).isoformat()
        place = {"uuid": self.last, "parentUuid": parent, "timestamp": time, "cwd": "/repo"}
        self.rows.append({"type": kind, **place, **self.marks, **fields})

    def ask(self, wait=0, **reply):
        self.now += wait
        self.row("user", message={"content": "SECRET prompt"})
        self.reply(300, **reply)
        return self

    def use(self, tool="Read", file="a.py", tokens=2000, takes=1, failed=False, **reply):
        call = f"call-{next(IDS)}"
        arguments = {"file_path": f"/repo/{file}", "command": "SECRET command"}
        asking = next(row for row in reversed(self.rows) if row["type"] == "assistant")
        asking["message"]["content"] = [{"type": "tool_use", "id": call, "name": tool, "input": arguments}]
        self.now += takes
        result = {"type": "tool_result", "tool_use_id": call, "content": "SECRET contents", "is_error": failed}
        self.row("user", message={"content": [result]})
        self.reply(tokens, **reply)
        return self

    def reply(self, tokens, miss=False, uncached=3, model="one"):
        self.size += tokens
        is_warm = self.now - self.cached_at <= (3600 if self.hourly else 300) and not miss
        uncached = min(uncached, self.size)
        read = min(self.cached, self.size - uncached) * is_warm
        written = self.size - read - uncached
        self.cached, self.cached_at = read + written, self.now
        self.bill += uncached + 0.1 * read + written * (2 if self.hourly else 1.25) + 5 * 150
        usage = {"input_tokens": uncached, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        usage["cache_creation"] = {"ephemeral_1h_input_tokens": written * self.hourly}
        name = f"message-{next(IDS)}"
        for output in (1, 150):
            self.now += 2
            content = [{"type": "text", "text": "SECRET reply"}]
            message = {"id": name, "model": model, "content": content, "usage": {**usage, "output_tokens": output}}
            self.row("assistant", message=message)

    def save(self, name="session.jsonl"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in self.rows))
        return name


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(*paths, policy="always-resume"):
    text = fit_scenario(paths)
    assert "SECRET" not in text and text.isascii()
    Path("fitted.yaml").write_text(text)
    run = relevo.simulate("fitted.yaml", policy=policy)
    assert run.status == "complete" and not run.warnings and not run.violations
    return yaml.safe_load(text), run.metrics.cost


def eventful(seed, events=80):
    luck = random.Random(seed)
    agent = Agent(hourly=luck.random() < 0.3).ask()
    for _ in range(luck.randrange(events)):
        match luck.randrange(16):
            case 0 | 1 | 2:
                agent.ask(luck.choice([5, 200, 400, 4000, 10**6]))
            case 3:
                agent.row("system", subtype="compact_boundary")
                agent.size, agent.cached = 15_000, 10_000
                agent.ask()
            case 4:
                agent.size = agent.cached = max(12_000, int(agent.size * luck.uniform(0.4, 1)))
                agent.ask(20)
            case 5:
                agent.use(miss=True, model="two")
            case 6:
                agent.use("Bash", takes=luck.choice([-500, 700, 9000]), failed=True)
            case 7:
                inner = Agent(agent.now + 1, isSidechain=True).ask().use(takes=luck.choice([1, 400, 5000]))
                agent.use("Task", takes=luck.choice([1, inner.now - agent.now + 1]))
                agent.rows[-3:-3] = inner.rows
                agent.bill += inner.bill
            case 8:
                agent.row("assistant", message={"id": "error", "model": "<synthetic>", "usage": {"input_tokens": 0}})
                agent.ask(30)
            case 9:
                agent.use(uncached=4000)
            case _:
                agent.use(luck.choice(["Read", "Edit"]), luck.choice("abc"), luck.randrange(9000))
    return agent


@pytest.mark.parametrize("seed", [*range(10), 48])
def test_an_eventful_session_costs_what_was_billed(seed):
    agent = eventful(seed)
    assert fitted(agent.save())[1] == pytest.approx(agent.bill, rel=0.03)


def test_it_recovers_the_turns_the_pause_the_tier_and_the_premises():
    agent = Agent(hourly=True).ask().use(tokens=5000).ask(7200).use("Edit").use("Edit", failed=True)
    scenario, _ = fitted(agent.save())
    first, second = scenario["tasks"]
    read, session = first["steps"][1], scenario["model"]["sessions"][second["session"]]
    assert (read["source"], read["tokens"], read["output"]) == ("file:a.py", 5000, 150)
    assert second["steps"][1]["needs"] == [read["confirms"]]
    assert scenario["events"] == [{"after_round": 1, "pause": 7200}]
    assert session["cache"] == pytest.approx({"lifetime": 3600, "write": 2, "read": 0.1, "miss": 0}, abs=0.01)
    assert 'failures: {"tools": {"Edit": 0.5}}' in Path("fitted.yaml").read_text()


def test_a_fresh_start_pays_to_read_again():
    agent = Agent().ask()
    for file in "abcde":
        agent.use(file=file, tokens=8000)
    path = agent.ask(10).save()
    assert fitted(path, policy="always-fresh")[1] > fitted(path)[1] + 20_000


def test_a_provider_without_a_cache():
    agent = Agent().ask(uncached=10**6).use(uncached=10**6).ask(900, uncached=10**6)
    assert fitted(agent.save())[1] == pytest.approx(agent.bill, rel=0.001)


@pytest.mark.parametrize("file", ["session/subagents/agent-1.jsonl", "agent-1.jsonl"])
def test_a_subagent_in_its_own_file_is_counted_once(file):
    parent = Agent().ask()
    inner = Agent(parent.now, isSidechain=True, sessionId="session").ask().use()
    paths = [inner.save(file), parent.use("Agent", takes=30).save()]
    Agent(isSidechain=True, sessionId="another").ask().save("agent-2.jsonl")
    for given in (paths, paths[1:]):
        scenario, cost = fitted(*given)
        assert len(scenario["tasks"]) == len(scenario["model"]["sessions"]) == 2
        assert cost == pytest.approx(parent.bill + inner.bill, rel=0.001)


def test_requests_that_forks_share_are_counted_once():
    agent = Agent().ask().use()
    start, shared, state = agent.save("start.jsonl"), len(agent.rows), (agent.size, agent.cached)
    resumed = agent.ask(10).use().save("resumed.jsonl")
    agent.rows, (agent.size, agent.cached) = agent.rows[:shared], state
    fork = agent.ask(10).save("fork.jsonl")
    for paths in ([start, resumed, fork], [fork, resumed, start, fork]):
        scenario, cost = fitted(*paths)
        assert len(scenario["model"]["sessions"]) == 2 and cost == pytest.approx(agent.bill, rel=0.001)


def test_a_session_without_usage_says_that_its_tokens_are_guesses():
    agent = Agent().ask().use()
    for row in agent.rows:
        row["message"].pop("usage", None)
        del row["timestamp"]
    assert fitted(agent.save())[1] > 0 and "guesses" in Path("fitted.yaml").read_text()


@pytest.mark.parametrize("name", ["null", "a: {b}, #c", "line\nbreak\x1b[2J", "é\U0001f600\u2028", "1.10", '"\\'])
def test_names_stay_text(name):
    scenario, _ = fitted(Agent().ask().use(file=name).use(name, failed=True).save())
    _, read, other = scenario["tasks"][0]["steps"]
    assert (read["source"], other["tool"]) == (f"file:{name}", name)


def test_bad_input_is_refused_in_one_line(monkeypatch):
    Path("notes.txt").write_text("hello")
    relevo.simulate("valid-pause", store="run.db", trace="trace.jsonl")
    monkeypatch.setattr(scenario_text, "MAX_NODES", 20)
    for arguments, cause in [
        (["gone.jsonl"], "cannot read it"),
        (["."], "cannot read it"),
        (["notes.txt"], "no model request"),
        (["trace.jsonl"], "this is a trace"),
        (["run.db", "notes.txt"], "fitted alone"),
        ([Agent().ask().save()], "too much work"),
    ]:
        result = CliRunner().invoke(main, ["fit", *arguments])
        assert result.exit_code == 2 and cause in result.output and result.output.count("\n") == 1
