"""The pytest plugin, in a pytest of its own."""

import os
import re
import shlex
import subprocess
import sys

import pytest

TESTS = """
import anyio, relevo

async def fetch(ctx):
    await ctx.call("get", anyio.sleep, 1)

def test_sound(explore):
    assert explore([relevo.Task("fetch", fetch)], runs=1000).seeded_runs == 5

def test_broken(explore):
    explore([relevo.Task("fetch", fetch, timeout=None)], seed=3)
"""


def run_pytest(folder, *args):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "relevo.pytest_plugin", *args]
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout


def test_a_failing_test_prints_its_replay_and_the_seed_repeats_it(tmp_path):
    (tmp_path / "test_mine.py").write_text(TESTS)
    first = run_pytest(tmp_path, "--relevo-seed=random", "--relevo-runs=5")
    assert "1 failed, 1 passed" in first
    replay = re.search(r"replay: relevo.explore\(tasks, replay=\{'faults': \['fetch:hang@get'\]\}, seed=(\d+)\)", first)
    assert replay[1] != "3"
    again = run_pytest(tmp_path, *shlex.split(re.search("with: pytest (.*)", first)[1]))
    assert replay[0] in again and "passed" not in again


def test_loading_the_plugin_imports_nothing_else():
    code = "import pytest, sys; had = set(sys.modules); import relevo.pytest_plugin; print(*set(sys.modules) - had)"
    added = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert {name for name in added if name.split(".")[0] not in sys.stdlib_module_names} == {
        "relevo",
        "relevo.pytest_plugin",
    }


def test_a_passing_test_shows_what_could_not_be_judged(explore):
    with pytest.warns(UserWarning, match="recovery was not judged"):
        explore("lost-charge", runs=0)
