"""Which rows of a transcript count."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transcript_kit import Chat, read_details, tool_use

from relevo.claude_code.transcript import reader


def read_then_change(chat, name="a.py"):
    chat.read(name, "old\n")
    chat.put(name, "new\n")


def codes(check):
    return [reason.code for reason in check.decision.reasons]


def test_a_rewound_branch_is_out_of_context(chat):
    fork = chat.say("Hello")
    read_then_change(chat)
    chat.say("Big", tokens=9000)
    chat.leaf = fork
    chat.user("Try again")
    check = chat.check()
    assert (check.changed, check.context_tokens, check.decision.action) == ([], 1000, "resume")


def test_parallel_reads_count_though_they_hang_off_the_chain(chat):
    calls = [tool_use("Read", file_path=name) for name in ("a.py", "b.py", "c.py")]
    blocks = [chat.assistant(call, message="msg") for call in calls]
    for call, chat.leaf in zip(calls, blocks, strict=True):
        chat.result(call, details=read_details("old"))
    chat.say("Done")
    assert chat.check().changed == ["a.py", "b.py", "c.py"]


def test_a_read_before_a_compaction_counts_and_the_old_size_does_not_bar_a_resume(chat):
    read_then_change(chat)
    before = chat.say("Done", tokens=190_000)
    assert "too_large" in codes(chat.check())
    boundary = {"subtype": "compact_boundary", "compactMetadata": {"postTokens": 3000}}
    chat.add("system", parentUuid=None, logicalParentUuid=before, **boundary)
    chat.user("Summary of it all", isCompactSummary=True)
    check = chat.check()
    assert (check.changed, codes(check), check.context_tokens) == (["a.py"], ["file_changed"], 190_000)
    assert "Summary of it all" not in check.summary.text


@pytest.mark.parametrize("damage", ["torn", "cycle", "self", "no links", "no ids", "repeated", "out of order"])
def test_damaged_links_hide_no_read(chat, damage):
    read_then_change(chat)
    chat.say("Middle")
    chat.user("Go on")
    middle, last = chat.rows[-2:]
    if damage == "torn":
        chat.rows[-2] = json.dumps(middle).encode()[:50]
    elif damage in ("cycle", "self"):
        middle["parentUuid"] = (last if damage == "cycle" else middle)["uuid"]
    elif damage == "repeated":
        chat.rows += chat.rows
    elif damage == "out of order":
        chat.rows[1:3] = chat.rows[2:0:-1]
    else:
        for row in chat.rows:
            row.update({"parentUuid": None} | ({"uuid": None} if damage == "no ids" else {}))
    assert chat.check().changed == ["a.py"]


def test_bad_lines_are_counted_and_unknown_records_passed_through(chat):
    chat.read("a.txt", "one\u2028two\n")
    chat.add("from-the-future")
    chat.rows += [b'{"type": "user", "mess', b"[1]", b"\xff\xfe", b"[" * 100_000, b"", b'{"type": "novel"}']
    chat.say("Done")
    check = chat.check()
    assert (check.unchanged, check.warnings) == (["a.txt"], ["skipped 4 unreadable lines of the transcript"])


def test_an_overlong_line_is_skipped(chat, monkeypatch):
    monkeypatch.setattr(reader, "MAX_LINE_BYTES", 2000)
    read_then_change(chat)
    chat.say("x" * 9000)
    chat.say("Done", tokens=777)
    check = chat.check()
    assert (check.changed, check.context_tokens) == (["a.py"], 777)
    assert "1 unreadable line" in check.warnings[0]


def test_size_comes_from_the_last_real_main_line_reply(chat):
    chat.say("One", message="msg", tokens=5000)
    chat.say("Two", message="msg", tokens=5000)
    chat.say("No response requested.", model="<synthetic>", tokens=300)
    chat.say("A subagent", isSidechain=True, parentUuid=None, tokens=70_000)
    assert chat.check().context_tokens == 5000


@pytest.mark.parametrize("size", [160_000.0, "160000"])
def test_a_size_in_another_type_still_counts(chat, size):
    chat.say("Big")
    chat.rows[-1]["message"]["usage"] = {"input_tokens": size}
    assert codes(chat.check()) == ["too_large"]


def test_age_runs_from_the_latest_time_wherever_it_stands(chat):
    chat.say("Later", timestamp="2026-03-01T09:30:00Z")
    chat.say("Earlier", timestamp="2026-01-01T00:00:00Z")
    assert chat.check().age == 1800


def test_a_prompt_that_was_too_long_calls_for_a_fresh_start(chat):
    chat.api_error("Prompt is too long")
    assert codes(chat.check()) == ["too_large"]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


ODD = st.sampled_from([None, True, -1, 1e400, 10**30, "", "\0", "\ud800", "../..", [], [[]], [{}], {}, {"a": []}])


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 10_000), ODD), min_size=5, max_size=25))
def test_a_field_of_any_type_still_gives_a_result(tmp_path, damage):
    chat = Chat(tmp_path / "shop")
    chat.read("a.py", "one\ntwo\n", 2, 1)
    chat.edit("a.py", "two", "2")
    chat.bash("cat a.py", "one")
    chat.call("TodoWrite", todos=[{"content": "Test", "status": "pending"}])
    chat.call("TaskCreate", details={"task": {"id": "1"}}, subject="Ship")
    chat.call("Agent", "API Error", {"agentId": "a1", "content": []}, description="Audit", prompt="Audit")
    chat.say("Done")
    chat.start("Bash", description="Test")
    spots = list(places(chat.rows[1:]))
    for place, value in damage:
        container, key = spots[place % len(spots)]
        container[key] = value
    chat.rows = [json.dumps(row).encode() for row in chat.rows]
    assert json.loads(chat.check().model_dump_json())["command"].isprintable()
