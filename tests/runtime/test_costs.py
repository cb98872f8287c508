"""What a run costs when its provider reports usage. Each expected cost is worked out by hand."""

import json
from functools import partial

import anyio
import pytest
from click.testing import CliRunner

import relevo
from relevo.agents.store import StoreReader
from relevo.cli import main

USAGE = {"input_tokens": 100, "cache_read_input_tokens": 700, "cache_creation_input_tokens": 200, "output_tokens": 10}
COST = 100 + 700 * 0.1 + 200 * 1.25 + 10 * 5
TOTALS = {"input_tokens": 1000, "output_tokens": 10}
DETAILS = {"cached_tokens": 700, "cache_write_tokens": 200}


def asking(usage=USAGE, name="t"):
    @relevo.tool(name="model")
    async def ask():
        return {"usage": usage}

    async def body(ctx):
        await ask()

    return [relevo.Task(name, body)]


def really(tasks, **options):
    return anyio.run(partial(relevo.coordinate, tasks, **options))


@pytest.mark.parametrize(
    "usage",
    [
        USAGE,
        {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": DETAILS},
        TOTALS | {"input_tokens_details": DETAILS},
        TOTALS | {"cache_read_tokens": 700, "cache_write_tokens": 200},
        TOTALS | {"input_token_details": {"cache_read": 700, "cache_creation": 0, "ephemeral_5m_input_tokens": 200}},
        {"prompt_tokens": 1000, "completion_tokens": 10, "cache_read_input_tokens": 700, "cache_write_tokens": 200},
        {"inputTokens": 100, "cacheReadInputTokens": 700, "cacheWriteInputTokens": 200, "outputTokens": 10},
        {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_cache_hit_tokens": 700, "cache_write_tokens": 200},
    ],
    ids=["anthropic", "openai-chat", "openai-responses", "pydantic-ai", "langchain", "proxy", "bedrock", "deepseek"],
)
def test_a_request_costs_what_its_provider_reports(usage):
    metrics = really(asking(usage)).metrics
    assert (metrics.cost, metrics.tokens) == (COST, 1010)


def test_a_declared_prefix_is_not_added_to_a_providers_count():
    assert relevo.simulate(asking(), settings={"model.prefix.tokens": 800}).metrics.cost == COST


@pytest.mark.parametrize(
    ("settings", "more"),
    [
        ({"model.cache.read": 0.5}, 700 * 0.4),
        ({"model": {"cache": {"write": 2, "lifetime": "1h"}}}, 200 * 0.75),
        ({"model.output.price": 8}, 10 * 3),
        ({"model.sessions.t.cache.write": 1}, 200 * -0.25),
    ],
)
def test_a_real_run_takes_its_models_prices(settings, more):
    simulated = relevo.simulate(asking(), settings=settings)
    assert really(asking(), settings=settings).metrics.cost == simulated.metrics.cost == COST + more
    assert not simulated.warnings


def test_the_command_takes_prices_too(tmp_path):
    (tmp_path / "mine.py").write_text(f"import runpy\ntasks = runpy.run_path({__file__!r})['asking']()")
    line = ["run", f"{tmp_path}/mine.py:tasks", "--real", "--set", "model.output.price=8", "--json"]
    assert json.loads(CliRunner().invoke(main, line).stdout)["metrics"]["cost"] == COST + 30


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.drift": 1}, "model.drift applies only to a simulation"),
        ({"model": {"output": {"tokens": 1}}}, "model.output.tokens applies only"),
        ({"model.cache.raed": 1}, "did you mean 'read'"),
        (["model.cache.read"], "give a dict"),
    ],
)
def test_a_real_run_refuses_settings_that_it_cannot_honour(settings, message):
    with pytest.raises(relevo.InputError, match=message):
        really(asking(), settings=settings)


def test_keywords_add_to_the_settings():
    run = really(asking(), constraints=["b"], settings={"goal": "g", "constraints": ["a"]})
    assert (run.summary.goal, run.summary.constraints) == ("g", ["a", "b"])


def test_a_store_keeps_each_days_prices(tmp_path):
    store = tmp_path / "run.db"
    really(asking(), store=store, settings={"model.output.price": 8})
    assert really(asking(name="u"), store=store).metrics.cost == 2 * COST + 30
    assert StoreReader(store).state.sessions.cost == 2 * COST + 30


@pytest.mark.parametrize(
    ("lifetime", "is_inner", "is_warm"), [(300, False, False), (400, False, True), (400, True, False)]
)
def test_the_cache_lives_from_the_start_of_the_sessions_own_request(lifetime, is_inner, is_warm):
    @relevo.tool(name="model")
    async def ask():
        await anyio.sleep(240)
        return {"usage": USAGE}

    async def body(ctx):
        await anyio.sleep(100)
        await (ctx.call("consult", ask) if is_inner else ask())
        raise relevo.ToolError("rate_limit", retry_after=120)

    seen = []

    def policy(signals):
        seen.append(signals.cache_warm)
        return relevo.decide(signals)

    relevo.simulate(
        [relevo.Task("t", body, max_attempts=2)], policy=policy, settings={"model.cache.lifetime": lifetime}
    )
    assert seen == [is_warm]
