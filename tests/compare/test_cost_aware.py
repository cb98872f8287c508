import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import decisions, step, task

import relevo

signals = st.builds(
    relevo.Signals,
    age=st.floats(0, 10**7),
    flags=st.lists(st.sampled_from(["file_changed", "hypothesis_refuted", "decision_reverted"]), max_size=1).map(tuple),
    context_tokens=st.integers(0, 200_000),
    overflowed=st.booleans(),
    alternatives=st.integers(0, 3),
    cache_warm=st.none() | st.booleans(),
)


@given(signals)
def test_it_keeps_no_session_that_the_default_gives_up(signals):
    default, ours = relevo.decide(signals), relevo.decide(signals, policy="cost-aware")
    if default.action == "fresh_summary":
        assert ours == default
    else:
        assert ours.action in (default.action, "fresh_summary")


@pytest.mark.parametrize(
    ("age", "tokens", "alternatives", "action"),
    [
        ("1m", 30_000, 0, "resume"),
        ("1m", 30_000, 2, "fork"),
        ("1h", 30_000, 0, "fresh_summary"),
        ("1h", 5000, 0, "resume"),
        ("1m", 140_000, 0, "fresh_summary"),
    ],
)
def test_it_weighs_a_cold_cache_and_a_long_context(age, tokens, alternatives, action):
    decision = relevo.decide(age=age, context_tokens=tokens, alternatives=alternatives, policy="cost-aware")
    assert decision.action == action
    assert any(f"{tokens:,} tokens with a" in reason.detail for reason in decision.reasons)


@pytest.mark.parametrize(
    ("settings", "action"),
    [
        ({}, "fresh_summary"),
        ({"model.cache.lifetime": "1h"}, "resume"),
        ({"model.cache.lifetime": "1h", "model.cache.read": 1}, "fresh_summary"),
        ({"policy.restart_tokens": 50_000}, "resume"),
    ],
)
def test_it_knows_that_the_cache_cooled_during_a_long_call(settings, action):
    tasks = [task("a", step("x", tokens=30_000, takes="9m")), task("b", "y", session="a", after=["a"])]
    run = relevo.simulate({"tasks": tasks}, policy="cost-aware", settings=settings)
    assert decisions(run, "b")[0][0] == action


@pytest.mark.parametrize("name", ["quiet-repo", "fast-changing-repo", "flaky-tools"])
def test_it_costs_at_most_five_percent_more_than_any_baseline_that_is_as_correct(name):
    result = relevo.compare(name, runs=40, policies=["cost-aware", "always-resume", "always-fresh", "age-only"])
    rivals = [p for p, gap in result.differences.items() if not (gap["correct"].clear and gap["correct"].mean < 0)]
    cheapest = min(result.policies[rival]["cost"].mean for rival in rivals)
    assert result.policies["cost-aware"]["cost"].mean <= 1.05 * cheapest


@pytest.mark.parametrize(
    ("source", "changes", "settings", "move"),
    [
        ("a", [], {}, "resume"),
        (None, [], {}, "fresh_summary"),
        ("a", ["b"], {}, "rewind"),
        (None, ["b"], {}, "fresh_summary"),
        ("a", ["b"], {"model.pause": "1h"}, "fresh_summary"),
        ("a", ["b"], {"policy.restart_tokens": 0}, "fresh_summary"),
    ],
)
def test_it_keeps_a_long_context_for_the_sources_in_it(source, changes, settings, move):
    steps = [step("x", tokens=60_000, source=source), step("y", source="b")]
    tasks = [task("a", *steps), task("b", "z", session="a", after=["a"])]
    events = [{"after_round": 1, "change": name} for name in changes]
    run = relevo.simulate({"tasks": tasks, "events": events}, policy="cost-aware", settings=settings)
    assert run.rounds[1].decisions[0].move == move
