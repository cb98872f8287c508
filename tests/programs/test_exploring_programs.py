"""The commands on a program: their options, what they print, and what they refuse."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from kit import ROOT

import relevo


@pytest.fixture
def briefing(cli, tmp_path):
    shutil.copytree(ROOT / "scripts/briefing", tmp_path, dirs_exist_ok=True)


def run(cli, *args):
    return json.loads(cli("run", "app.py", "--json", *args).stdout)


def test_the_example_has_three_findings_and_each_replay_shows_its_own(cli, briefing):
    found = relevo.explore("app.py", runs=0)
    assert [failure.invariant for failure in found.failures] == ["never_silent", "whole_replies", "terminates"]
    for failure in found.failures:
        again = cli(*shlex.split(failure.replay)[1:])
        assert again.exit_code == 1 and f"{failure.invariant} at {failure.where}" in again.stdout
    cells = {(cell.agent, cell.kind, cell.lasting): (cell.outcome, cell.broken) for cell in found.table}
    assert cells["researcher/risks", "denied", True] == ("went_on", ["never_silent"])
    assert cells["writer", "crash", False] == ("raised", [])


def test_a_recording_with_sorted_keys_replays(cli, briefing):
    path = Path("app.recording.jsonl")
    lines = [json.dumps(json.loads(line), sort_keys=True) for line in path.read_text().splitlines()]
    path.write_text("\n".join(lines) + "\n")
    assert "no findings" in cli("run", "app.py").stdout


def test_its_twin_on_the_coordinator_has_none(explore, briefing):
    assert explore("mended.py", runs=20).off_recording == 0


def test_findings_can_be_ignored_by_invariant_line_and_url(briefing):
    def broken(*ignore):
        found = relevo.explore("app.py", replay={"faults": ["researcher/costs:crash"]}, ignore=ignore)
        return [failure.invariant for failure in found.failures]

    assert broken("terminates", "never_silent:other.py:*") == ["never_silent"]
    assert broken("never_silent:app.py:*") == broken("never_silent:*/completions") == []


def test_a_check_gets_the_run_and_its_replay_names_it(cli, record):
    record("print(shop('/stock'))")
    Path("checks.py").write_text("def prints(run):\n    return 'warehouse' in run.output\n")
    [failure] = relevo.explore("app.py", runs=5, checks="checks.py:prints", jobs=2).failures
    assert (failure.invariant, failure.faults) == ("prints", ["main:crash@1"])
    assert cli(*shlex.split(failure.replay)[1:]).exit_code == 1
    with pytest.raises(relevo.InputError, match=r"raised TypeError.*attributes: .*output"):
        relevo.explore("app.py", checks=lambda run: run["output"])


def test_input_that_the_recorded_run_consumed_is_named(record):
    Path("ticket.txt").write_text("Plan")
    record("print(ask(open('ticket.txt').read())); os.rename('ticket.txt', 'done.txt')")
    with pytest.raises(relevo.InputError, match=r"put back ticket\.txt, which"):
        relevo.explore("app.py")


def test_an_outage_passes_and_the_story_trace_and_page_tell_of_it(cli, record):
    record("while 1:\n  try:\n    print(ask('<b>Plan'))\n    break\n  except OSError:\n    time.sleep(60)")
    told = cli("run", "app.py", "--fault", "*:crash,for=150s", "--trace", "t.jsonl", "--report", "run.html").stdout
    assert "help call 1: crash (500), 3 times" in told and "3m  help call 1: answered" in told
    assert cli("trace", "t.jsonl", "--event", "fault").stdout.count("crash strikes model") == 3
    assert Path("run.html").read_text().count("crash (500)</b> after 50ms") == 3  # Without the minute's sleep.
    cli("explore", "app.py", "--runs", 0, "--jobs", 1, "--report", "all.html")
    assert "&lt;b&gt;Plan" in Path("all.html").read_text()


def test_an_outage_spares_a_fallback_and_an_unrecorded_request_gets_no_reply(cli, record, write):
    source = "try:\n    print(ask('Plan'))\nexcept OSError:\n    print(ask({}))"
    printed = record(source.format("'Plan', model='small'"))
    result = run(cli, "--fault", "*:crash,for=ever")
    assert (result["outcome"], result["output"]) == ("recovered", printed)
    write(source.format("'Apologise'"))
    result = run(cli, "--fault", "*:crash")
    assert (result["outcome"], result["output"], result["violations"]) == ("off_recording", "", [])
    with pytest.raises(relevo.InputError, match="nothing could be judged"):
        relevo.explore("app.py", runs=0)


def test_a_long_agent_gets_faults_at_a_few_calls_and_a_module_is_a_program(cli, record):
    record(
        "for page in range(9):\n    print(shop(f'/pages/{page}', {'n': 1} if page == 2 else None))",
        target=("-m", "app"),
    )
    assert {cell.call for cell in relevo.explore("-m app", runs=0).table} == {1, 3, 6, 9}
    assert "at 4 of 9 calls" in " ".join(cli("explore", "-m", "app", "--time-limit", 0).stdout.split())


@pytest.mark.parametrize(
    ("old", "new", "args", "words"),
    [
        ("", "", ["run", "--fault", "writr:hang"], "did you mean 'writer'"),
        ("", "", ["run", "--fault", "writer:hang@2"], "makes 1 call"),
        ("", "", ["run", "--fault", "writer:cut_stream"], "cannot happen to call 1 of writer"),
        ("", "", ["run", "--fault", "writer:silent"], "a program takes no `silent`"),
        ("", "", ["run", "--fault", "writer:crash,attempt=2"], "never struck"),
        ("", "", ["run", "--real"], "relevo record app.py"),
        ("", "", ["explore", "--ignore", "silent"], "unknown invariant"),
        ("", "", ["explore", "--policy", "rewind"], "no policy"),
        ("", "", ["explore", "--recording", "app.py"], "app.py"),
        ("Moving the shop to the harbour", "Sell up", ["explore"], "+Sell up: costs"),
        ("asyncio.run(main())", "1 / 0", ["explore"], "with no fault it raised ZeroDivisionError"),
        ("asyncio.run(main())", "", ["explore"], "no fault could strike"),
    ],
)
def test_bad_input_is_refused_with_its_fix(cli, briefing, old, new, args, words):
    Path("app.py").write_text(Path("app.py").read_text().replace(old, new))
    done = cli(args[0], "app.py", *args[1:])
    assert done.exit_code == 2 and words in done.stderr
