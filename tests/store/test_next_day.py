"""The same store, and a program or a folder that is not quite the same."""

import os
import shutil
from functools import partial
from pathlib import Path

import anyio
import pytest
from kit import keys, task

import relevo
from relevo import Task


def day(tasks, store="run.db", **options):
    return anyio.run(partial(relevo.coordinate, tasks, store=store, **options))


async def look(ctx):
    ctx.confirm("k", await ctx.call("read", anyio.Path("f").read_text, source="file:f"))


@pytest.fixture
def project(tmp_path):
    for name in ("project", "cron"):
        Path(name).mkdir()
    os.chdir("project")
    Path("f").write_text("1")
    day([Task("t", look)])
    return tmp_path / "project"


@pytest.mark.parametrize("namesake", [False, True])
@pytest.mark.parametrize(
    "start", [lambda store: day([Task("t", look)], store), lambda store: relevo.Session("t", store=store)]
)
def test_a_start_from_the_wrong_folder_is_refused_and_loses_nothing(project, start, namesake):
    os.chdir("../cron")
    if namesake:
        Path("f").write_text("something else")
    with pytest.raises(relevo.InputError, match=f"its run was in {project}"):
        start(project / "run.db")
    os.chdir(project)
    run = day([Task("t", look)])
    assert (run.status, len(run.rounds), run.warnings) == ("complete", 1, [])


def test_a_copy_of_the_project_goes_on_with_its_own_store_and_warns_with_the_old_one(project):
    os.chdir(shutil.copytree(project, "../copy"))
    assert "now looked for in" in day([Task("t", look)], project / "run.db").warnings[0]
    Path("f").write_text("2")
    run = day([Task("t", look)])
    assert (run.summary.text, run.warnings) == ("Confirmed [k] 2", [])


def choosing(*names):
    return {"tasks": [task("t", alternatives=[task(name, f"key-{name}", score=-n) for n, name in enumerate(names)])]}


@pytest.mark.parametrize(("names", "winner"), [("xy", "x"), ("by", "b"), ("ab", "a")])
def test_alternatives_are_tried_again_when_the_winner_is_no_longer_among_them(names, winner):
    relevo.simulate(choosing("a", "b"), store="run.db")
    run = relevo.simulate(choosing(*names), store="run.db")
    assert (run.status, keys(run.summary.confirmed), run.violations) == ("complete", {f"key-{winner}"}, [])
    assert f"t/{winner}" not in keys(run.summary.discarded)


def test_a_new_alternative_for_a_settled_task_is_refused():
    relevo.simulate(choosing("a", "b"), store="run.db")
    with pytest.raises(relevo.InputError, match="to try t/x, give the task a new id"):
        relevo.simulate(choosing("x", "a", "b"), store="run.db")


def test_a_constraint_can_be_withdrawn(session, cli):
    day([], constraints=["Spend $500", "Be kind"])
    assert "did you mean 'Spend $500'" in cli("session", "flag", "--withdrawn", "Spend 500", "--store", "run.db").stderr
    session("flag", "--withdrawn", "Spend $500")
    assert day([]).summary.constraints == ["Be kind"]
