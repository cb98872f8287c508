"""Each expected cost is worked out by hand, at 1.25 to write a token and 0.1 to read it."""

import pytest

import relevo


def cost(model, pause=0, policy="always-resume", **step):
    steps = [{"tool": "read", "tokens": 1000, **step}]
    scenario = {
        "model": {"summary_tokens": 0, **model},
        "tasks": [{"id": "a", "steps": steps}, {"id": "b", "session": "a", "after": ["a"], "steps": steps}],
        "events": [{"after_round": 1, "pause": pause}],
    }
    return relevo.simulate(scenario, policy=policy).metrics.cost


HOURLY = {"lifetime": "1h", "write": 2}


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ({}, {}, 1250 + 100 + 1250),
        ({"prefix": {"tokens": 100}}, {}, 2600 + 125 + 10),
        ({"prefix": {"tokens": 100}}, {"pause": "10m"}, 3750 + 125 + 125),
        ({"prefix": {"tokens": 100}}, {"policy": "always-fresh"}, 2500 + 125 + 10),
        ({"prefix": {"tokens": 100, "cached": 0.5}}, {"pause": "10m"}, 3750 + 67.5 + 67.5),
        ({"cache": {"miss": 0.1}}, {}, 2500 + 90 + 125),
        ({"cache": {"miss": 1}, "prefix": {"tokens": 100, "cached": 1}}, {}, 3750 + 20),
        ({"output": {"tokens": 10}}, {}, 2600 + 100),
        ({"output": {"tokens": 10, "price": 2}}, {"output": 3}, 2600 + 12),
        ({"output": {"tokens": 10}}, {"output": 0}, 2600),
        ({"sessions": {"*": {"cache": HOURLY}}}, {"pause": "10m"}, 2000 + 100 + 2000),
        ({"sessions": {"*": {"cache": HOURLY}, "a": {}}}, {"pause": "10m"}, 3750),
    ],
)
def test_what_two_requests_cost(model, options, expected):
    assert cost(model, **options) == pytest.approx(expected)


def test_a_tools_own_failure_rate_spares_the_others():
    tasks = [{"id": tool, "steps": [{"tool": tool}]} for tool in ("read", "write")]
    run = relevo.simulate({"model": {"failures": {"tools": {"write": 1}}}, "tasks": tasks})
    assert [outcome.status for outcome in run.rounds[0].outcomes] == ["complete", "failed"]


def test_a_session_overrides_only_what_it_names():
    scenario = {"model": {"prefix": {"tokens": 100}}, "tasks": [{"id": "a", "steps": [{"tool": "t", "tokens": 0}]}]}
    run = relevo.simulate(scenario, settings={"model.sessions": {"a": {"prefix": {"cached": 1}}}, "goal": "any"})
    assert run.metrics.cost == pytest.approx(10)


def test_a_name_that_matches_nothing_earns_a_warning():
    model = {"failures": {"tools": {"raed": 1}}, "sessions": {"b": {}, "*": {}}}
    run = relevo.simulate({"model": model, "tasks": [{"id": "a", "steps": [{"tool": "read"}]}]})
    assert [warning.split()[0] for warning in run.warnings] == ["model.sessions", "model.failures.tools"]
