"""A kill may come when SQLite has written only some pages of a commit."""

import subprocess
import sys
from pathlib import Path

import pytest

import relevo

DIE_IN_MID_COMMIT = """
import os, sqlite3
connection = sqlite3.connect("run.db", isolation_level=None)
connection.executescript('''
    PRAGMA cache_size = 1;
    BEGIN;
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000)
    INSERT INTO records (data) SELECT hex(randomblob(200)) FROM n;
    INSERT INTO hosts (data) VALUES (hex(randomblob(200000)));
''')
os._exit(0)
"""


@pytest.fixture(autouse=True)
def torn_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with relevo.Session("s", store="run.db") as session:
        session.confirm("before")
    whole = Path("run.db").read_bytes()
    subprocess.run([sys.executable, "-c", DIE_IN_MID_COMMIT], check=True)
    assert Path("run.db-journal").exists() and not Path("run.db").read_bytes().startswith(whole)


def test_a_reader_sees_the_store_as_it_was_and_changes_nothing(cli):
    files = {path: path.read_bytes() for path in Path().iterdir()}
    assert "[before]" in cli("session", "summary", "--store", "run.db").output
    assert {path: path.read_bytes() for path in Path().iterdir()} == files


def test_a_writer_rolls_it_back():
    with relevo.Session("s", store="run.db") as session:
        session.confirm("after")
    with relevo.Session("s", store="run.db") as session:
        assert session.knows("before") and session.knows("after")
    assert [path.name for path in Path().iterdir()] == ["run.db"]
