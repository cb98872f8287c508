import pytest

from relevo.schemas.comparison import METRICS, Comparison
from relevo.sim.report import write_comparison_report


def standings(costs, spread=1):
    """Policies that differ only in cost."""

    def figures(cost, correct=1):
        same = {"mean": 0, "low": 0, "high": 0, "clear": False}
        costly = {"mean": cost, "low": cost - spread, "high": cost + spread, "clear": abs(cost) > spread}
        share = {**same, "mean": correct, "low": correct, "high": correct}
        return {**dict.fromkeys(METRICS, same), "correct": share, "cost": {**costly, "rough": spread > 10}}

    first, *others = costs
    return {
        "policies": {name: figures(cost) for name, cost in costs.items()},
        "differences": {name: figures(costs[name] - costs[first], 0) for name in others},
        "best": [min(costs, key=costs.get)],
        "verdict": [f"{min(costs, key=costs.get)} does best."],
    }


@pytest.fixture
def draw(tmp_path, read_page):
    def make(costs, sweep=None, spread=1):
        points = [
            {**standings(each, spread), "value": str(x), "x": None if isinstance(x, str) else x}
            for x, each in (sweep or {}).items()
        ]
        sweeps = [{"key": "model.drift", "given": {}, "points": points}] if sweep else []
        comparison = Comparison(name="c", seed=0, runs=9, sweeps=sweeps, **standings(costs, spread))
        write_comparison_report(tmp_path / "c.html", comparison)
        return read_page(tmp_path / "c.html")

    return make


def test_each_difference_is_called_better_worse_or_unclear(draw):
    page = draw({"a": 10, "b": 5, "c": 20, "d": 10.5})
    assert page.one("headline").text == "b does best."
    assert [strip.text for strip in page.all("paired")[1].all("strip")[:3]] == [
        "\N{MINUS SIGN}5 better \N{MINUS SIGN}6 to \N{MINUS SIGN}4",
        "+10 worse +9 to +11",
        "+0.5 no clear difference \N{MINUS SIGN}0.5 to +1.5",
    ]
    assert "wasted calls 0" in page.one("alike").text


def test_a_ring_marks_where_the_lines_cross(draw):
    page = draw({"a": 1, "b": 2}, {4: {"a": 20, "b": 50}, 0: {"a": 20, "b": 10}})
    assert page.one("figcaption").text == "a overtakes b between 0 and 4."
    assert page.one("field").one("crossing").attributes["style"].startswith("left:25%")


def test_the_headline_says_when_the_winner_changes(draw):
    page = draw({"a": 1, "b": 2}, {0: {"a": 20, "b": 10}, 4: {"a": 20, "b": 50}})
    assert page.one("headline").text == "The best policy changes with model.drift."
    assert page.all("winner")[0].text == "b does best with model.drift=0"
    assert draw({"a": 1, "b": 2}, {0: {"a": 1, "b": 3}, 4: {"a": 2, "b": 5}}).one("headline").text == "a does best."


def test_the_header_has_all_that_the_verdict_rests_on(cli, tmp_path, read_page):
    given = ["--set", "model.reread=0", "--fault", "fix:crash@1"]
    cli("compare", "lost-morning", "--runs", 2, "--jobs", 1, "--report", "c.html", *given)
    header = read_page(tmp_path / "c.html").one("header").text
    assert " ".join(given) in header and "Broke invariants: always-resume" in header


def test_an_interval_that_needs_more_runs_says_so(draw):
    assert draw({"a": 1, "b": 2}, spread=50).one("intervals").text.count("needs more runs") == 3
    assert "more runs" not in draw({"a": 1, "b": 2}).one("main").text


def test_any_two_policies_can_cross(draw):
    page = draw({"a": 1, "b": 2, "c": 3}, {0: {"a": 99, "b": 10, "c": 20}, 1: {"a": 99, "b": 30, "c": 20}})
    assert page.one("figcaption").text == "c overtakes b between 0 and 1."


def test_lines_that_cross_within_the_noise_get_no_ring(draw):
    page = draw({"a": 1, "b": 2}, {0: {"a": 20, "b": 18}, 1: {"a": 20, "b": 22}}, spread=5)
    assert not page.all("crossing") and page.one("figcaption").text == "No clear crossing."


@pytest.mark.parametrize("values", [(60, 3600, 604_800), ("true", "false"), (5,)])
def test_values_that_have_no_readable_scale_are_spaced_evenly(draw, values):
    page = draw({"a": 1, "b": 2}, {x: {"a": 1, "b": 2} for x in values})
    assert "not to scale" in page.one("axis").text
    assert [label.text for label in page.all("value")] == [str(x) for x in values]


def test_names_and_values_stay_text(draw):
    name = '"><b id=mine>'
    page = draw({"a": 1, name: 5}, {name: {"a": 1, name: 5}, "x": {"a": 9, name: 5}})
    assert not page.all("mine") and name in page.one("legend").text


@pytest.mark.parametrize(
    "more", [["--runs", 1], ["--runs", 2, "--policy", "default"], ["--runs", 2, "--sweep", "model.reread=0,1"]]
)
def test_the_command_writes_the_verdict_that_it_prints(cli, tmp_path, read_page, more):
    result = cli("compare", "lost-morning", "--jobs", 1, "--report", "c.html", *more)
    assert read_page(tmp_path / "c.html").one("headline").text in " ".join(result.stdout.split())
