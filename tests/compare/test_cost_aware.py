import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import decisions, step, task

import relevo

BASELINES = ("always-resume", "always-fresh")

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
    tasks = [task("a", step("x", tokens=30_000, takes="9m", source="doc")), task("b", "y", session="a", after=["a"])]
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


def forecasts(target, **options):
    """The signals of each decision, under a policy that always makes `action`."""
    seen, action = [], options.pop("action", "resume")

    def policy(signals):
        seen.append(signals)
        return relevo.Decision(action=action)

    relevo.simulate(target, policy=policy, **options)
    return seen


def small_files(needed, reread, **later):
    names = [f"f{n}" for n in range(10)]
    tasks = [task("t0", *(step(name, source=name, tokens=600) for name in names))]
    for n in range(1, 6):
        steps = [step(f"w{n}", needs=names[:needed], tokens=2000, **later), step(f"x{n}", tokens=2000)]
        tasks.append(task(f"t{n}", *steps, session="t0", after=[f"t{n - 1}"]))
    return {"model": {"reread": reread, "prefix": {"tokens": 15_000}}, "tasks": tasks}


def test_the_forecast_is_what_the_run_has_shown():
    first, second, *_ = (signals.forecast for signals in forecasts(small_files(8, 1), action="fresh_summary"))
    assert (first.tasks_left, first.requests, first.needed_reads, first.missing_reads) == (5, 2, None, 0)
    assert (second.needed_reads, second.needed_tokens, second.missing_reads, second.rereads) == (0.8, 0.8, 8, 8)
    assert (second.requests, second.new_tokens, second.summary_tokens) == (2, 2000, 600)


def test_it_is_not_told_the_simulated_chance_of_reading_again():
    assert forecasts(small_files(8, 0)) == forecasts(small_files(8, 1))


def test_a_source_that_is_read_in_any_case_is_not_worth_keeping():
    assert forecasts(small_files(0, 1, source="f0"))[-1].forecast.needed_reads == 0


def test_a_later_process_has_the_same_forecast(tmp_path):
    workload, options = small_files(8, 1), {"action": "fresh_summary", "store": tmp_path / "run.db"}
    parts = forecasts(workload, max_rounds=3, **options) + forecasts(workload, **options)
    assert [each.forecast for each in parts] == [each.forecast for each in forecasts(workload, action="fresh_summary")]


@pytest.mark.parametrize("needed", [0, 9])
def test_it_learns_whether_small_files_are_needed(needed):
    costs = {p: relevo.simulate(small_files(needed, 1), policy=p).metrics.cost for p in ("cost-aware", *BASELINES)}
    assert costs["cost-aware"] <= 1.05 * min(costs.values()) < max(costs.values())


@pytest.mark.parametrize(
    ("tokens", "claims", "code"),
    [
        (500, True, "cheaper_kept"),
        (8000, True, "history_kept"),
        (90_000, False, "history_kept"),
        (90_000, True, "cheaper_fresh"),
    ],
)
def test_it_gives_up_a_history_only_for_a_large_gain_and_a_summary_with_claims(tokens, claims, code):
    with relevo.Session("chat") as session:
        session.remember("Never touch prod")
        session.spend(tokens)
        if claims:
            session.confirm("cause", "The pool is too small")
        assert code in [reason.code for reason in session.decision(policy="cost-aware").reasons]


@pytest.mark.parametrize("caches", [True, False])
def test_it_knows_that_a_fresh_start_sends_the_system_prompt_again(caches):
    @relevo.tool(name="model")
    async def ask(size):
        hits = {"cache_read_tokens": size - 100, "cache_write_tokens": 100} if caches else {}
        return {"usage": {"input_tokens": size, "output_tokens": 10, **hits}}

    async def body(ctx):
        await ask(max(ctx.tokens, 100_000) + 90)
        ctx.confirm(ctx.task)

    tasks = [relevo.Task(f"t{n}", body, session="s", after=[f"t{n - 1}"] if n else []) for n in range(4)]
    last = forecasts(tasks, settings={"model.prefix.tokens": 100_000})[-1]
    assert (last.opening_tokens, last.prefix_tokens) == (100_090, 0)
    assert (last.cache_write, last.forecast.cache_miss) == ((1.25, 0) if caches else (1, 1))
    assert relevo.decide(last, policy="cost-aware").reasons[-1].code == "cheaper_kept"
