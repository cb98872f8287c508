import pytest
from kit import decisions, task

import relevo


@pytest.mark.parametrize(
    ("signals", "action", "codes"),
    [
        ({"age": "14h"}, "resume", ["context_valid"]),
        ({"age": "7d", "context_tokens": 150_000, "alternatives": 1}, "resume", ["context_valid"]),
        ({"age": "7d 1s"}, "fresh_summary", ["too_old"]),
        ({"age": "2h", "max_age": "1h"}, "fresh_summary", ["too_old"]),
        ({"context_tokens": 150_001}, "fresh_summary", ["too_large"]),
        ({"overflowed": True}, "fresh_summary", ["too_large"]),
        ({"flags": ["decision_reverted"]}, "fresh_summary", ["decision_reverted"]),
        ({"alternatives": 2}, "fork", ["alternatives"]),
        ({"alternatives": 2, "flags": ["file_changed"]}, "fresh_summary", ["file_changed", "alternatives"]),
        ({"age": "30d", "flags": ["hypothesis_refuted"]}, "fresh_summary", ["hypothesis_refuted", "too_old"]),
        ({"flags": ["file_changed"], "alternatives": 2, "policy": "always-resume"}, "resume", ["always_resume"]),
        ({"policy": "always-fresh"}, "fresh_summary", ["always_fresh"]),
        ({"flags": ["file_changed"], "policy": "age-only"}, "resume", ["context_valid"]),
        ({"age": "8d", "policy": "age-only"}, "fresh_summary", ["too_old"]),
    ],
)
def test_the_first_rule_picks_the_action_and_all_are_listed(signals, action, codes):
    decision = relevo.decide(**signals)
    assert (decision.action, [reason.code for reason in decision.reasons]) == (action, codes)


@pytest.mark.parametrize(
    ("signals", "named"),
    [({"age": "soon"}, "soon"), ({"flags": ["file_change"]}, "'file_changed'"), ({"alternatives": -1}, "-1")],
)
def test_bad_signals_are_named(signals, named):
    with pytest.raises(relevo.InputError, match=named):
        relevo.decide(**signals)


def test_a_policy_is_told_the_age_after_the_backoff_and_the_size_of_the_context():
    seen = []

    def policy(signals):
        seen.append((signals.age, signals.context_tokens))
        return relevo.Decision(action="resume")

    relevo.simulate({"tasks": [task("a", "x", "y")]}, faults=["a:rate_limit@2,retry_after=90s"], policy=policy)
    assert seen == [(90, 400)]


def test_a_policy_may_fork_a_session_that_has_no_alternatives():
    run = relevo.simulate("tool-timeout", policy=lambda _: relevo.Decision(action="fork"))
    assert (decisions(run, "logs"), run.metrics.repeated_calls, run.ok) == ([("fork",)], 0, True)


@pytest.mark.parametrize(
    ("policy", "named"), [(lambda _: 1 / 0, r"test_engine.py:\d+"), (lambda _: "resume", "Decision")]
)
def test_a_broken_policy_is_bad_input_and_no_agents_failure(policy, named):
    with pytest.raises(relevo.InputError, match=named):
        relevo.simulate("valid-pause", policy=policy)


def test_resuming_is_cheap_only_while_the_cache_is_warm():
    def cost(policy, pause):
        tasks = [task("a", {"tool": "read", "tokens": 5000}), task("b", "x", session="a", after=["a"])]
        return relevo.simulate(
            {"tasks": tasks}, events=[{"after_round": 1, "pause": pause}], policy=policy
        ).metrics.cost

    assert cost("always-resume", "1m") == 5000 * 1.25 + 5000 * 0.1 + 200 * 1.25
    assert cost("always-resume", "1m") < cost("always-fresh", "1m") == cost("always-fresh", "1h")
    assert cost("always-fresh", "1h") < cost("always-resume", "1h")
