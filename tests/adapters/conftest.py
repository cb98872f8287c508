import mock_claude
import pytest
from adapters import frameworks
from kit import keys, outcome, traced

from relevo import Task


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
def openai_agents():
    return frameworks.OpenAIAgents()


@pytest.fixture
def claude(tmp_path, monkeypatch):
    with mock_claude.MockAPI() as api:
        mock_claude.enter(mock_claude.isolated_environment(tmp_path / "machine", api), monkeypatch)
        yield frameworks.Claude(api, tmp_path)


@pytest.fixture(params=["plain", "pydantic_ai", "langgraph", "openai_agents", "claude"])
def framework(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["pydantic_ai", "langgraph", "openai_agents", "claude"])
def adapted(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["pydantic_ai", "langgraph", "openai_agents"])
def in_process(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def check_error():
    """Checks what becomes of an error that a framework's model raises in its second request."""

    def check(framework, error, kind, retry_after):
        run, events = traced([Task("t", framework.agent(frameworks.confirm("a"), error), max_attempts=1)])
        found = outcome(run, "t").error
        assert (found.kind, found.retry_after, found.where.tool, found.where.call) == (kind, retry_after, "model", 2)
        assert (keys(run.summary.confirmed), events("tool.result")[-1]["error"]) == ({"a"}, kind)

    return check
