"""The scripts that users run and copy."""

import runpy

import pytest
from kit import ROOT


@pytest.fixture
def output_of(capsys, monkeypatch, tmp_path):
    """Runs a script in this process, which has imported the frameworks already."""

    def run(script, *args):
        path = ROOT / "scripts" / script
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(path.parent)
        monkeypatch.setattr("sys.argv", [str(path), *args])
        runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("name", "setback"),
    [
        ("pydantic_ai", "rate_limit"),
        ("openai_agents", "rate_limit"),
        ("langgraph", "ran past its limit"),
        ("claude", "ended incomplete"),
    ],
)
def test_an_example_needs_no_key_and_recovers_from_its_setback(name, setback, request, output_of):
    request.getfixturevalue(name)
    output = output_of(f"adapters/with_{name}.py")
    assert setback in output and "The run is complete." in output
    assert output.count("Done, do not repeat: open_ticket") == 1


def test_an_example_takes_faults_from_the_command_line(in_process, cli):
    name = in_process.adapter.__name__.rpartition(".")[2]
    result = cli("run", f"{ROOT}/scripts/adapters/with_{name}.py:tasks", "--fault", "logs:lost_reply@open_ticket")
    assert result.exit_code == 0 and "Unknown whether done" in result.output


def test_the_published_rows_are_what_the_script_measures(pydantic_ai, output_of):
    rows = output_of("bench/frameworks.py", "pydantic-ai").splitlines()
    page = (ROOT / "docs/adapters.md").read_text()
    assert len(rows) == 3
    for row in rows[2:]:
        _, framework, figures = row.split("|", 2)
        assert next(line for line in page.splitlines() if line.startswith(f"| {framework.split()[0]} ")).endswith(
            figures
        )
