import itertools
from contextlib import suppress

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import step, task

import relevo
from relevo.agents.runtime import MAX_DEPTH
from relevo.sim.report import counterfactuals, timeline
from relevo.sim.report import run as run_page
from relevo.sim.scenario import bundled

HOSTILE = "\"'></style></title><b id=mine>{{ 7 * 7 }}\x1b[31m\u202e"


def rows(page):
    return {row.one("tag").text: [cell.text for cell in row.all("td")] for row in page.one("tbody").all("tr")}


@pytest.mark.parametrize("name", bundled())
def test_a_bundled_scenario_gives_the_same_bytes_each_time(report, name):
    assert report(name).path.read_bytes() == report(name).path.read_bytes()


@pytest.mark.parametrize(
    ("target", "options", "headline"),
    [
        ("lost-morning", {}, "Complete and correct"),
        ("lost-morning", {"policy": "always-resume"}, "Complete and correct, but with 1 broken invariant"),
        ("lost-charge", {}, "Partial: the task did not complete"),
        ({"tasks": [task("a", "x")], "faults": ["a:denied"]}, {}, "Failed: the task did not complete"),
    ],
)
def test_the_verdict_says_how_the_run_ended(report, target, options, headline):
    assert report(target, **options).one("headline").text == headline


def test_a_run_that_nothing_checked_is_not_called_correct_and_costs_no_zero(report):
    async def plans(ctx):
        ctx.decide("plan", "later")

    page = report([relevo.Task("a", plans)])
    assert page.one("headline").text == "Complete"
    assert "unknown" in page.one("figures").text
    assert "decided plan" in page.one("outcome").text and "confirmed" not in page.one("main").text


def test_failures_come_first_with_their_own_arguments_and_why_retrying_stopped(report):
    async def fetch(number):
        if number != "good":
            raise ValueError("no such\n  customer")

    async def refund():
        raise ConnectionError("reset")

    async def billing(ctx):
        await ctx.call("fetch", fetch, "good")
        await ctx.call("fetch", fetch, "bad")

    async def audit(ctx):
        with suppress(ValueError):
            await ctx.call("fetch", fetch, "ugly")

    async def refunds(ctx):
        await ctx.call("refund", refund, effect="refund:7")

    page = report([relevo.Task(body.__name__, body) for body in (audit, billing, refunds)])
    effect, failed, unsafe, caught = page.all("trouble")
    assert "whether refund:7 happened" in effect.text and "a retry could repeat it" in unsafe.text
    assert "bad" in failed.text and "good" not in failed.text and "attempt 3 was the last" in failed.text
    assert "ugly" in caught.text and "no such\n  customer" in caught.one("pre").children[0]
    links = [lane.one("name").one("a").attributes["href"] for lane in page.one("timeline").all("summary")]
    assert links == [f"#{card.attributes['id']}" for card in (caught, failed, unsafe)]


def test_a_round_too_narrow_for_a_label_shares_the_next_ones(report):
    tasks = [task("a", step("x", takes=0)), task("b", step("y", takes=100), after=["a"])]
    assert report({"tasks": tasks}).one("rounds").text == "Round 1\N{EN DASH}2"


def test_a_change_without_a_flag_explains_a_wrong_result(report):
    page = report("changed-file", {"events": [{"after_round": 1, "change": "file:settings.py", "flagged": False}]})
    assert page.one("headline").text == "Complete, but not correct"
    assert "file:settings.py changed, and no flag says so" in page.one("upset").text


def test_each_subagent_has_a_lane_with_its_own_faults(report):
    lanes = [lane for lane in report("middle-timeout").all("lane") if lane.all("attempt")]
    faults = {lane.one("name").text: [pin.text for pin in lane.all("a") if pin.all("fault")] for lane in lanes}
    assert faults == {"lead": [], "lead/web": [], "lead/db": ["hang"], "lead/queue": ["crash"]}


def test_calls_that_overlap_are_stacked(report):
    async def both(ctx):
        async with anyio.create_task_group() as group:
            group.start_soon(ctx.call, "one", anyio.sleep, 2)
            group.start_soon(ctx.call, "two", anyio.sleep, 1)

    calls = report([relevo.Task("a", both)]).one("chart").all("call")
    assert ["--row:1" in call.attributes["style"] for call in calls] == [False, True]


def test_forks_hang_from_the_decision_that_made_them(report):
    decision = report("two-approaches").one("decision-1")
    assert "alternatives 2 approaches to try apart" in decision.text
    winner, loser = decision.one("forks").all("stop")
    assert "won" in winner.text and "lost to speed-up/tune-query" in loser.text


def test_a_retraction_shows_what_rested_on_what(report):
    losses = report("lost-morning").all("loss")
    assert [(loss.one("code").text, loss.attributes["style"]) for loss in losses] == [
        (key, f"--depth:{depth}") for depth, key in enumerate(["auth", "patch", "patched", "tested"])
    ]


def test_a_stale_claim_says_when_it_was_made_again(report):
    assert [loss.one("when").text for loss in report("changed-file").all("loss")] == [
        "stale finding of investigate · made again at 4s",
        "stale finding of investigate · made again at 5s",
    ]


def test_the_outcome_tree_names_the_call_that_hung(report):
    lead, *subtasks = report("middle-timeout").all("outcome")[:4]
    assert [each.attributes["style"] for each in subtasks] == ["--depth:1"] * 3
    assert lead.all("reason")[0].text.startswith("timeout while calling explain in lead/db")


def test_other_choices_cost_what_forcing_them_costs(report):
    shown = rows(report("lost-morning"))
    forced = report("lost-morning", forced={("fix", 2): "resume"})
    cost = forced.one("figures").all("div")[1].all("dd")[0].text
    verdict, resumed_cost, time = shown["resume"]
    assert verdict == "correct 2 wasted calls breaks no_poisoned_context"
    assert resumed_cost.startswith(f"{cost} +") and time == "17h5m +3h"
    assert shown["fresh summary"][0] == "correct"
    assert rows(forced)["fresh summary"][2] == "14h5m \N{MINUS SIGN}3h"


def test_a_report_never_runs_a_users_tools_again(report):
    charges = []

    async def charge():
        charges.append(1)

    async def pay(ctx):
        await ctx.call("charge", charge, effect="charge")
        await ctx.call("mail", anyio.sleep, 1)

    page = report([relevo.Task("my pay", pay)], {"faults": ["my pay:crash@mail"]})
    assert charges == [1]
    assert "would really run their tools" in page.one("decisions").text
    assert "--force 'my pay@2=fresh_summary'" in page.one("decisions").text


def test_replays_leave_the_trace_and_the_store_alone(cli, tmp_path):
    cli("run", "lost-morning", "--trace", "alone.jsonl")
    assert cli("run", "lost-morning", "--trace", "t.jsonl", "--store", "s.db", "--report", "r.html").exit_code == 0
    assert (tmp_path / "t.jsonl").read_text() == (tmp_path / "alone.jsonl").read_text()
    assert "17h5m" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_run_that_spans_processes_is_shown_whole_and_not_replayed(report, tmp_path):
    report("lost-morning", {"max_rounds": 1}, store=tmp_path / "s.db")
    page = report("lost-morning", store=tmp_path / "s.db")
    assert len(page.all("attempt")) == 2
    assert not page.all("choices") and "taken up from a store" in page.one("decisions").text


def test_a_policy_that_does_not_repeat_itself_is_not_priced(report):
    answers = itertools.chain(["resume", "resume"], itertools.repeat("fresh_summary"))
    scenario = {"tasks": [task("a", "x")], "faults": ["a:crash,times=2"]}
    page = report(scenario, policy=lambda signals: relevo.Decision(action=next(answers)))
    assert len(page.all("choices")) == 1 and "answered the same signals differently" in page.text


def test_a_large_run_counts_all_that_it_leaves_out(report, monkeypatch):
    monkeypatch.setattr(timeline, "_MAX_LANES", 20)
    monkeypatch.setattr(timeline, "_MAX_MARKS_IN_A_LANE", 3)
    monkeypatch.setattr(counterfactuals, "_MAX_REPLAYED_DECISIONS", 2)
    monkeypatch.setattr(run_page, "_MAX_DECISIONS", 10)
    monkeypatch.setattr(run_page, "_MAX_OUTCOMES", 10)
    page = report({"tasks": [task(f"w{n}", f"k{n}") for n in range(30)], "faults": ["w29:denied", "w*:crash"]})
    notes = " ".join(note.text for note in page.all("note"))
    for admission in ("10 more tasks", "only 2 of 29 decisions", "19 more decisions", "49 more outcomes"):
        assert admission in notes
    assert "1 more did not fit" in notes
    assert "w29" in page.all("chart")[0].text


def test_text_stays_text_wherever_a_user_can_put_it(report):
    name = "\"'><b id=mine>{{ 7 * 7 }}"
    steps = [{"tool": HOSTILE, "source": HOSTILE, "supposes": HOSTILE, "text": HOSTILE}, step("k", effect=True)]
    scenario = {
        **dict.fromkeys(["name", "goal", "description"], HOSTILE),
        "constraints": [HOSTILE],
        "tasks": [task(name, *steps, session=HOSTILE)],
        "faults": ["*:rate_limit@2"],
        "events": [{"after_round": 1, "refute": HOSTILE, "why": HOSTILE}],
    }
    page = report(scenario)
    assert not page.all("mine") and "\x1b" not in page.text and "\u202e" not in page.text
    for section in ("title", "timeline", "decisions", "retractions", "outcomes", "summary"):
        assert any("<b id=mine>{{ 7 * 7 }}" in node.text for node in page.all(section))


def test_tasks_nested_as_deep_as_allowed_fit(report):
    async def deeper(ctx):
        if ctx.task.count("/") < MAX_DEPTH - 1:
            await ctx.delegate([relevo.Task("t", deeper)])

    assert len(report([relevo.Task("t", deeper)]).all("outcome")) == MAX_DEPTH


def test_a_run_that_takes_no_time_or_gets_stuck_has_a_report(report):
    async def never(ctx):
        while True:
            await anyio.sleep(0)

    assert report({"tasks": [task("a")]}).one("headline").text == "Complete and correct"
    assert "It got stuck" in report([relevo.Task("a", never)]).one("verdict").text


@settings(max_examples=15)
@given(
    st.sampled_from(["flaky-tools", "fast-changing-repo", "two-approaches", "middle-timeout"]),
    st.sampled_from(["default", "always-resume", "always-fresh"]),
    st.integers(0, 1000),
    st.booleans(),
)
def test_any_run_draws_each_of_its_calls_inside_the_chart(report, name, policy, seed, salvage):
    model = {"model.failures.rate": 0.2, "model.salvage": salvage, "model.flagged": 0.5, "model.mistakes.rate": 0.1}
    page = report(name, model, seed=seed, policy=policy)
    calls = page.one("chart").all("call")
    assert len(calls) == relevo.simulate(name, seed=seed, policy=policy, settings=model).metrics.tool_calls
    for call in calls:
        left, width = (float(part.partition(":")[2].rstrip("%")) for part in call.attributes["style"].split(";")[:2])
        assert 0 <= left <= left + width <= 100.02


def test_a_path_that_cannot_be_written_is_bad_input(cli):
    result = cli("run", "lost-morning", "--report", "nowhere/r.html")
    assert result.exit_code == 2 and "nowhere/r.html" in result.stderr


def test_a_flag_from_the_command_line_says_where_it_came_from(cli, report, tmp_path):
    scenario = {"tasks": [task("a", step("x", source="db:cart"))]}
    report(scenario, store=tmp_path / "s.db")
    cli("session", "flag", "--changed", "db:cart", "--store", "s.db")
    assert "raised by relevo session flag." in report(scenario, store=tmp_path / "s.db").one("upset").text
