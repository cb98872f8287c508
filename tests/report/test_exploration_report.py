import pytest

from relevo.sim.explore import Search
from relevo.sim.report.diff import hunks


def cells(page, agent, kind):
    """The agent's cells under one fault: once, and then as an outage."""
    grid = page.one("grid")
    column = [head.text for head in grid.one("thead").all("th")].index(kind) - 1
    [group] = [each for each in grid.all("tbody") if each.one("agent").text == agent]
    return [row.all("td")[column] for row in group.all("tr")[1:]]


def words(page, agent, kind):
    return [button.text for cell in cells(page, agent, kind) for button in cell.all("cell")]


def test_cells_say_their_outcome_in_words_and_number_their_own_finding(explore):
    page = explore()
    assert words(page, "careless", "crash") == ["went on"]
    assert words(page, "careless", "hang") == ["hung ✓"]
    for number, agent in enumerate(["stubborn", "dogged"], 1):
        assert f"{agent} retries search without end" in page.all("finding")[number - 1].text
        assert words(page, agent, "crash") == ["recovered", f"{number}hung"]


def test_a_cell_holds_its_run_with_the_fault_the_retries_and_what_was_told(explore):
    page = explore()
    retried = cells(page, "stubborn", "crash")[0]
    assert [lane.one("name").text for lane in retried.all("lane")] == ["careless", "stubborn", "dogged"]
    assert retried.one("pin").text == "crash" and len(retried.all("calls")[1].all("call")) == 2
    assert "told the same as in the clean run" in retried.text
    [swallowed] = cells(page, "careless", "crash")
    assert "three hits" in swallowed.one("old").text and "<b id=mine>nothing" in swallowed.one("new").text
    assert not page.all("mine")


def test_a_scenario_has_no_table_so_its_page_lists_what_was_tried(explore):
    page = explore("valid-pause")
    assert page.one("headline").text.startswith("No findings") and "hang, timeout" in page.one("coverage").text


def test_ctrl_c_still_writes_the_page(cli, tmp_path, read_page, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Search, "_add", interrupt)
    cli("explore", "valid-pause", "--jobs", 1, "--report", "page.html")
    assert "stopped early (interrupted)" in read_page(tmp_path / "page.html").one("verdict").text


@pytest.mark.parametrize("filler", ["", "and so on " * 5000], ids=["short", "long"])
def test_a_diff_marks_only_the_words_that_changed(filler):
    [hunk] = hunks(
        f"Notes\n{filler}rent falls by a fifth in May {filler}\nEnd",
        f"Notes\n{filler}tax falls by a fifth in June {filler}\nEnd",
    )
    changed = [[text.strip() for has_changed, text in side if has_changed] for side in (hunk.old, hunk.new)]
    assert (hunk.above, changed, hunk.below) == ("Notes", [["rent", "May"], ["tax", "June"]], "End")
