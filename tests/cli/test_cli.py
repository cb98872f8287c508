import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import structlog
import yaml
from kit import ROOT, task

import relevo
from relevo.cli.catalog import SCHEMAS
from relevo.sim.scenario import bundled

NOISY = """
import relevo

async def body(ctx):
    print("thinking")
    ctx.confirm("k", "[bold]\\x1b[2J\\nConfirmed [fake] x")

def tasks():
    return [relevo.Task("a", body)]

number = 3
"""


def test_the_story_reads_as_a_sentence_and_fits_80_columns(cli):
    text = cli("run", "tool-timeout").stdout
    assert "confirmed onset and region; did not reach slow-hop: tool fetch_traces timed out" in " ".join(text.split())
    assert "\x1b" not in text and max(map(len, text.splitlines())) <= 80


def test_a_terminal_gets_colour_unless_no_color_is_set(cli):
    assert "\x1b[32m" in cli("run", "valid-pause", color=True).stdout
    assert "\x1b" not in cli("run", "valid-pause", color=True, env={"NO_COLOR": "1"}).stdout


def test_a_round_of_many_tasks_shows_its_failures_and_counts_the_rest(cli, tmp_path):
    (tmp_path / "s.json").write_text(json.dumps({"tasks": [task(f"t{n}", f"k{n}") for n in range(500)]}))
    text = cli("run", "s.json", "--fault", "t499:denied").stdout
    assert "t499 failed" in text and "480 more" in text and len(text.splitlines()) < 70


def test_an_agents_text_and_prints_stay_out_of_the_terminals_and_the_jsons_way(cli, tmp_path):
    (tmp_path / "mine.py").write_text(NOISY)
    assert json.loads(cli("run", "mine.py:tasks", "--json", "--trace", "t").stdout)["status"] == "complete"
    for shown in (cli("run", "mine.py:tasks", color=True), cli("trace", "t", color=True)):
        assert "[bold]\\x1b[2J" in shown.stdout and "\x1b[2J" not in shown.stdout


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["run", "lost-mourning"], "did you mean 'lost-morning'?"),
        (["run", "nowhere.yaml"], "nowhere.yaml: "),
        (["run", "."], "cannot read it"),
        (["run", "mine.py"], "mine.py:tasks"),
        (["run", "mine.py:task"], "did you mean 'tasks'?"),
        (["run", "mine.py:number"], "list of tasks"),
        (["run", "broken.py:tasks"], "broken.py:2: "),
        (["run", "mine.py:tasks", "--fault", "b:hang"], "unknown task 'b'"),
        (["run", "mine.py:tasks", "--trace", "mine.py"], "would overwrite the input"),
        (["run", "valid-pause", "--trace", "no/folder"], "no/folder"),
        (["run", "valid-pause", "--fault", "study"], "TASK:KIND"),
        (["run", "valid-pause", "--fault", "study:slow,dealy=3"], "did you mean 'delay'?"),
        (["run", "valid-pause", "--policy", "allways-fresh"], "did you mean 'always-fresh'?"),
        (["run", "valid-pause", "--set", "policy.max_ag=1h"], "did you mean 'max_age'?"),
        (["run", "valid-pause", "--set", "max_rounds"], "KEY=VALUE"),
        (["run", "valid-pause", "--event", "at: 1, chang: x"], "did you mean 'change'?"),
        (["run", "valid-pause", "--force", "build=fork"], "TASK@ROUND=ACTION"),
        (["decide", "--flag", "changed"], "did you mean 'file_changed'?"),
        (["trace", "mine.py"], "mine.py:2: this is not a trace"),
        (["schema", "senario"], "did you mean 'scenario'?"),
        (["scenarios", "nope"], "unknown scenario"),
        (["rnu"], "did you mean 'run'?"),
    ],
)
def test_bad_arguments_exit_2_with_the_fix(cli, tmp_path, args, said):
    (tmp_path / "mine.py").write_text(NOISY)
    (tmp_path / "broken.py").write_text("import relevo\ntasks = [relevo.Task('a')]\n")
    result = cli(*args)
    assert (result.exit_code, result.stdout) == (2, "") and said in result.stderr


def test_the_exit_status_says_whether_invariants_held(cli):
    assert cli("run", "lost-charge").exit_code == 0
    assert cli("run", "lost-morning", "--policy", "always-resume").exit_code == 1


def test_ctrl_c_exits_130(cli, tmp_path):
    (tmp_path / "mine.py").write_text(NOISY.replace('print("thinking")', "raise KeyboardInterrupt"))
    assert cli("run", "mine.py:tasks").exit_code == 130


def test_settings_events_and_forced_decisions_change_the_run(cli):
    def action(*args):
        return json.loads(cli("run", "valid-pause", "--json", *args).stdout)["rounds"][1]["decisions"][0]["action"]

    assert action() == "resume"
    assert action("--set", "policy.max_age=5m") == "fresh_summary"
    assert action("--event", "after_round: 1, revert: cursor") == "fresh_summary"
    assert action("--force", "build@2=fork") == "fork"


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--fault", "study:crash@9"], "never struck"),
        (["--event", "at: 9d, pause: 1h"], "never happened"),
        (["--event", "at: 0, refute: cusror"], "did you mean 'cursor'?"),
        (["--force", "build@9=fork"], "none was forced"),
    ],
)
def test_what_had_no_effect_earns_a_warning(cli, args, said):
    result = cli("run", "valid-pause", *args)
    assert result.exit_code == 0 and said in result.stderr


def test_a_trace_can_be_filtered_and_survives_a_torn_line(cli, tmp_path):
    cli("run", "middle-timeout", "--trace", "t.jsonl")
    with open(tmp_path / "t.jsonl", "a") as file:
        file.write('{"event": "tool.ca')
    result = cli("trace", "t.jsonl", "--task", "lead/db", "--event", "fault")
    assert result.stdout.split() == ["2s", "fault.injected", "lead/db", "hang", "strikes", "explain"]
    assert "skipped 1" in result.stderr
    assert "did you mean 'lead/db'?" in cli("trace", "t.jsonl", "--task", "lead/bd").stderr


def test_a_trace_can_go_to_a_users_own_logger_and_configures_nothing():
    logger = structlog.testing.CapturingLogger()
    relevo.simulate("lost-morning", trace=structlog.wrap_logger(logger, processors=[]))
    assert [call.kwargs["action"] for call in logger.calls if "reasons" in call.kwargs] == ["fresh_summary"]
    assert not structlog.is_configured()


def test_the_schemas_accept_real_scenarios_and_results_and_refuse_a_misspelling(cli):
    scenario, run = (json.loads(cli("schema", name).stdout) for name in ("scenario", "run"))
    for name in bundled():
        jsonschema.validate(yaml.safe_load(cli("scenarios", name).stdout), scenario)
    jsonschema.validate(json.loads(cli("run", "middle-timeout", "--json").stdout), run)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"tasks": [{"id": "a", "timeot": 3}]}, scenario)


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_schema_is_a_valid_json_schema(cli, name):
    jsonschema.Draft202012Validator.check_schema(json.loads(cli("schema", name).stdout))


def test_the_example_policy_and_agent_work_from_the_command_line(cli):
    scripts = ROOT / "scripts"
    assert "long_break" in cli("run", "valid-pause", "--policy", f"{scripts}/own_policy.py:cautious").stdout
    assert "tool grep timed out" in " ".join(
        cli("run", f"{scripts}/own_agent.py:tasks", "--fault", "logs:hang").stdout.split()
    )


def test_what_an_agents_subprocess_prints_stays_out_of_the_json(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY.replace('print("thinking")', '__import__("os").system("echo thinking")'))
    done = subprocess.run(["relevo", "run", "noisy.py:tasks", "--json"], cwd=tmp_path, capture_output=True, text=True)
    assert (json.loads(done.stdout)["status"], done.stderr) == ("complete", "thinking\n")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_trace_on_a_full_disk_is_refused_before_any_work(cli):
    result = cli("run", "lost-morning", "--trace", "/dev/full")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("/dev/full: cannot write the trace (No space left on device)")


def test_a_disk_that_fills_in_mid_run_costs_only_the_trace(tmp_path):
    limited = "import resource, relevo.cli; resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900)); relevo.cli.main()"
    command = [sys.executable, "-Bc", limited, "run", "lost-morning", "--trace", "t.jsonl", "--json"]
    run = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert run["status"] == "complete"
    assert run["warnings"] == ["t.jsonl: the trace stops short (File too large), but the run went on"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": "x"}, "give a whole number"),
        ({"settings": ["policy.max_age=1h"]}, "give a dict"),
        ({"trace": 3}, "give a path"),
        ({"constraints": 3}, "put strings in a list"),
    ],
)
def test_an_argument_of_the_wrong_type_is_bad_input(options, message):
    with pytest.raises(relevo.InputError, match=message):
        relevo.simulate("lost-morning", **options)
