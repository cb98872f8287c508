"""Scenario files as people save them, and as they get them wrong."""

import codecs
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import relevo
from relevo.schemas.duration import format_duration, parse_duration
from relevo.schemas.fault import Fault, FaultKind
from relevo.sim.scenario import bundled

CLEAN = "goal: Café\ntasks:\n  - id: a\n    timeout: 1h\n    steps:\n      - {tool: t, confirms: k}\n"


def simulate_text(tmp_path, text, name="s.yaml"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return relevo.simulate(tmp_path / name)


@pytest.mark.parametrize("name", bundled())
def test_each_bundled_scenario_meets_its_expectations(name):
    run = relevo.simulate(name)
    assert (run.violations, run.unmet, run.warnings) == ([], [], [])
    assert "expect:" in bundled()[name].read_text()


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("  ", "\xa0 ").replace("goal: ", "goal:\xa0").encode(),
        f"```yaml\n{CLEAN}```\n".encode(),
        CLEAN.replace("1h", "1 HOUR").encode(),
        f"---\n{CLEAN}faults:\n  # - a:hang\n---\n".encode(),
        b'{\n\t// why\n\t"goal": "Caf\\u00e9",\n\t"tasks": [{"id":"a", "steps": [{"tool": "t", "confirms": "k"},]}]\n}',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert simulate_text(tmp_path, saved, "mañana 2.YAML") == simulate_text(tmp_path, CLEAN, "mañana 2.yml")


def test_words_that_yaml_would_turn_into_other_things_stay_text(tmp_path):
    run = simulate_text(tmp_path, "tasks: [{id: 007, steps: [{tool: on, confirms: no, text: 1.10}]}]")
    assert (run.rounds[0].outcomes[0].task, run.summary.text) == ("007", "Confirmed [no] 1.10")


def test_json_escapes_and_raw_separators_survive(tmp_path):
    scenario = {
        "tasks": [{"id": "a", "steps": [{"tool": "t", "confirms": "k", "text": "😀 \ud800 \\ud83d \u2028\x7f"}]}]
    }
    run = simulate_text(tmp_path, json.dumps(scenario).replace("\\u2028", "\u2028"), "s.json")
    assert run.summary.confirmed[0].text == "😀 \\ud800 \\ud83d \u2028\x7f"


def test_anchors_and_merges_work(tmp_path):
    run = simulate_text(
        tmp_path, "tasks:\n  - &a {id: a, steps: [{tool: t, takes: 5}]}\n  - {<<: *a, id: b, after: [a]}"
    )
    assert run.metrics.seconds == 10


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 10)
)
STEPS = "tasks:\n  - id: a\n    steps:\n      - {tool: t, confirms: key}\n"


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("", 1, "start it with `tasks:`"),
        ("task:\n  - id: a\n", 1, "did you mean 'tasks'?"),
        ("tasks: []\n", 1, "at least 1"),
        ("tasks:\n  - id: a\n    timeot: 3s\n", 3, "did you mean 'timeout'?"),
        ("tasks:\n  - id: a\n    id: b\n", 3, "duplicate key 'id'"),
        ("tasks:\n  - id: a\n  - id: b\n  - id: a\n", 4, "duplicate task id 'a'"),
        ("tasks:\n  - id: a/b\n", 2, "without '/'"),
        ("tasks:\n  - id: build\n  - id: b\n    after:\n      - biuld\n", 5, "did you mean 'build'?"),
        ("tasks:\n  - id: a\n    after: b\n", 3, "a list, such as [a, b]"),
        ("tasks:\n  - {id: a, after: [b]}\n  - {id: b, after: [a]}\n", 2, "a -> b -> a"),
        ("tasks:\n  - id: a\n    timeout: 1:30\n", 3, "'1:30' is not a duration"),
        ("tasks:\n  - id: a\n    timeout: -5\n", 3, "not a duration"),
        ("tasks:\n  - id: a\n    max_attempts: 0\n", 3, "greater than 0"),
        ("tasks:\n\t- id: a\n", 2, "not tabs"),
        ("tasks:\n  - id: a\n    session: \x1b\n", 3, "control character"),
        (STEPS + "      - {tool: u, needs: [kye]}\n", 5, "did you mean 'key'?"),
        (STEPS + "      - {confirms: x}\n", 5, "'tool' is missing"),
        (STEPS + "      - {tool: u, confirms: x, supposes: y}\n", 5, "one claim"),
        (STEPS + "  - id: b\n    steps:\n      - {tool: u, needs: [key]}\n", 7, "put it after 'a'"),
        (STEPS + "    alternatives: [{id: x}]\n", 5, "beside steps"),
        (STEPS + "faults:\n  - a:hang\n  - a:hagn\n", 7, "did you mean 'hang'?"),
        (STEPS + "faults:\n  - aa:hang\n", 6, "did you mean 'a'?"),
        (STEPS + "faults: ['a:hang@0']\n", 5, "from 1"),
        (STEPS + "events:\n  - {pause: 1h}\n", 6, "after_round or at"),
        (STEPS + "expect: {status: compete}\n", 5, "did you mean 'complete'?"),
        (STEPS + "model:\n  trust_stale: 2\n", 6, "less than or equal to 1"),
        (STEPS + "---\ntasks: []\n", 6, "a second document"),
        ('{"tasks": [\n{"id": "a",\n"stpes": []}]}', 3, "did you mean 'steps'?"),
        ("tasks: &loop [*loop]\n", 1, "no finished anchor"),
        ("tasks: " + "[" * 100_000, 1, "levels deep"),
        (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 40}*a{']' * 40}", 2, "levels deep"),
        (BOMB, 7, "2,000,000 nodes"),
        ("a: &a [" + "{id: x}," * 1000 + "]\nb: [" + "*a," * 300 + "]", 2, "200,000 tasks"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_bad_input_is_given_its_line_and_its_fix(cli, tmp_path, text, line, said):
    (tmp_path / "s.yaml").write_text(text)
    result = cli("run", "s.yaml", "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith(f"s.yaml:{line}: ") and said in result.stderr


def test_a_file_past_the_size_limit_is_refused_unread(cli, tmp_path):
    with open(tmp_path / "s.yaml", "wb") as file:
        file.truncate(2**30)
    assert "limit of 16 MiB" in cli("run", "s.yaml").stderr


def test_unmet_expectations_are_each_named():
    expect = {
        "status": "failed",
        "correct": False,
        "pending": ["k"],
        "decisions": {"a": "fork"},
        "errors": {"a": "crash"},
    }
    run = relevo.simulate({"tasks": [{"id": "a"}], "expect": expect})
    assert (len(run.unmet), run.ok) == (5, False)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("250ms", 0.25), ("1h30m", 5400), ("2 Weeks", 1209600), ("1.5 H", 5400)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == parse_duration(format_duration(seconds)) == seconds


@given(
    st.sampled_from(["a", "lead/*", "ns:job", "with space"]),
    st.sampled_from([kind for kind in FaultKind.__args__ if kind != "returns"]),
    st.integers(1, 99) | st.sampled_from(["grep", "mcp:read"]),
    st.integers(1, 5) | st.just("always"),
    st.none() | st.floats(0, 1e6),
)
def test_a_fault_survives_its_one_line_form(task, kind, at, times, retry_after):
    fault = Fault(task=task, kind=kind, at=at, times=times, retry_after=retry_after)
    assert Fault.parse(str(fault)) == fault
