import mock_claude
import pytest
from adapters import frameworks


@pytest.fixture
def plain():
    return frameworks.Plain()


@pytest.fixture
def pydantic_ai():
    return frameworks.PydanticAI()


@pytest.fixture
def langgraph():
    return frameworks.LangGraph()


@pytest.fixture
def claude(tmp_path, monkeypatch):
    with mock_claude.MockAPI() as api:
        mock_claude.enter(mock_claude.isolated_environment(tmp_path / "machine", api), monkeypatch)
        yield frameworks.Claude(api, tmp_path)


@pytest.fixture(params=["plain", "pydantic_ai", "langgraph", "claude"])
def framework(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["pydantic_ai", "langgraph", "claude"])
def adapted(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["pydantic_ai", "langgraph"])
def in_process(request):
    return request.getfixturevalue(request.param)
