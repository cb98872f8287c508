from functools import partial

import anyio
import pytest

import relevo


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def record():
    return lambda tasks, **options: anyio.run(partial(relevo.coordinate, tasks, record="rec.jsonl", **options))


@pytest.fixture
def replay():
    return partial(relevo.simulate, recording="rec.jsonl")
