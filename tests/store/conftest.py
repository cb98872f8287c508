import json
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def session(cli):
    """Runs `relevo session ARGS` on run.db, and returns its JSON."""

    def invoke(*args):
        result = cli("session", *args, "--store", "run.db", "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return invoke


@pytest.fixture
def process():
    """Runs Python source in a process of its own."""

    def run(source):
        source = "import os, signal, sys, anyio, relevo\n" + textwrap.dedent(source)
        return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=120)

    return run
