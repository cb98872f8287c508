import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from relevo.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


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
