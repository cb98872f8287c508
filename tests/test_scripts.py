import subprocess
import sys

import pytest
from kit import ROOT

SHOWS = {
    "own_orchestrator.py": "Confirmed [auth] ttl = 900",
    "first_run.py": "round 2: investigate -> fresh_summary",
    "inject_failures.py": "silent      incomplete  disk, network",
    "lost_morning.py": "no_poisoned_context",
    "own_agent.py": "On the real clock: complete",
    "own_loop.py": "Answer: Order 7 was late",
    "own_policy.py": "cautious  fresh_summary",
    "record_and_replay.py": "look_up ran again",
}


@pytest.mark.parametrize("script", sorted(p.name for p in ROOT.glob("scripts/*.py")))
def test_each_example_script_runs(script, tmp_path):
    done = subprocess.run([sys.executable, ROOT / "scripts" / script], cwd=tmp_path, capture_output=True, text=True)
    assert SHOWS[script] in done.stdout, done.stderr
