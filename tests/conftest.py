import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from relevo.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# These modules import the providers' clients, which only the dev extra brings.
CLIENTS = ("aiohttp", "anthropic", "botocore", "google", "httpx", "openai", "requests")
collect_ignore = [] if all(map(find_spec, CLIENTS)) else ["wire"]

KEPT_VARIABLES = ("PATH", "LANG", "LC_", "TMPDIR", "PYTEST_", "OPENBLAS_")


@pytest.fixture(scope="session", autouse=True)
def scrubbed_environment(tmp_path_factory):
    """No test sees the developer's own keys, settings or Claude Code sessions, and no library phones home."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if not name.startswith(KEPT_VARIABLES)]:
            patch.delenv(name)
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.setenv("HOME", str(home))
        patch.setenv("CLAUDE_CONFIG_DIR", str(home / ".claude"))
        patch.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        patch.setenv("LANGSMITH_TRACING", "false")
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        patch.setenv("DO_NOT_TRACK", "1")
        yield


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `relevo ARGS` in this process, in an empty folder. Any exception that escapes fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("NO_COLOR", raising=False)

    def invoke(*args, **options):
        return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False, **options)

    return invoke
