import pytest
from transcript_kit import Chat


@pytest.fixture(autouse=True)
def own_sessions(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "config"))


@pytest.fixture
def chat(tmp_path, own_sessions):
    return Chat(tmp_path / "shop")
