import re

import pytest
from transcript_kit import tool_use


def cut(chat, **options):
    command = chat.check(**options).rewind_command
    return command and re.search(r"--resume-session-at (\S+)", command)[1]


def go_stale(chat):
    chat.read("auth.py", "TOKEN_TTL = 30\n")
    chat.put("auth.py", "TOKEN_TTL = 90\n")


@pytest.fixture
def valid(chat):
    """The last row that a rewind may keep."""
    chat.read("good.py", "fine = True\n")
    return chat.leaf


def test_it_is_offered_beside_the_verdict_and_only_when_something_is_retracted(chat, valid):
    chat.say("Well.")
    assert cut(chat) is None
    valid = chat.user("Go on")
    go_stale(chat)
    assert (cut(chat), chat.check().decision.action) == (valid, "fresh_summary")


def test_it_needs_something_valid_to_keep(chat):
    go_stale(chat)
    chat.read("good.py", "fine = True\n")
    assert cut(chat) is None


def test_it_does_not_part_a_call_from_its_message(chat, valid):
    calls = [tool_use("Bash", command="ls"), tool_use("Bash", command="cat auth.py")]
    for call, output in zip(calls, ["auth.py", "old"], strict=True):
        chat.assistant(call, message="both")
        chat.result(call, output)
    assert cut(chat) == valid


def test_it_goes_back_past_each_read_that_a_later_edit_outdated(chat, valid):
    chat.read("a.py", "a = 1\n")
    chat.read("b.py", "b = 1\n")
    chat.edit("a.py", "1", "2")
    go_stale(chat)
    chat.edit("b.py", "1", "2")
    assert cut(chat) == valid


@pytest.mark.parametrize("name", ["auth.py:", ""])
def test_it_goes_back_past_other_output_that_quotes_the_changed_file(chat, valid, name):
    chat.bash("git grep TTL", f"{name}TOKEN_TTL = 30")
    go_stale(chat)
    assert cut(chat) == valid


def test_it_goes_back_past_a_subagent_that_saw_the_changed_file(chat, valid):
    call, subagent = chat.launch()
    subagent.read("auth.py", "TOKEN_TTL = 30\n")
    chat.file_subagent(call, subagent)
    chat.result(call, "Half a minute.")
    go_stale(chat)
    assert cut(chat) == valid


def test_it_goes_back_past_the_first_thought_of_a_refuted_conclusion(chat, valid):
    chat.assistant({"type": "thinking", "thinking": "Perhaps the cache causes the timeouts"})
    chat.bash("ls")
    chat.say("The cache causes the timeouts.")
    assert cut(chat, refuted=["the cache causes the timeouts"]) == valid
    assert cut(chat, refuted=["Gremlins"]) is None


def test_it_cannot_go_back_past_a_compaction(chat, valid):
    go_stale(chat)
    chat.add("system", subtype="compact_boundary")
    chat.read("later.py", "x\n")
    chat.say("Well.")
    assert cut(chat) is None


def test_it_is_not_offered_if_what_it_keeps_is_too_large(chat, valid):
    chat.say("Well.", tokens=200_000)
    chat.user("Go on")
    chat.say("Looking.", tokens=200_000)
    chat.add("attachment", attachment={"type": "file", "filename": "gone.py", "content": {"file": {"content": "x"}}})
    assert chat.check().changed == ["gone.py"] and cut(chat) is None


def test_the_fork_is_told_what_came_after_unless_the_cut_has_gone_stale(chat, valid, cli):
    go_stale(chat)
    chat.user("Commit it")
    chat.bash("git commit -m wip")

    def told():
        return cli("claude", "summary", chat.save(), "--after", valid).output

    assert "Commit it" in told() and "Bash git commit -m wip" in told() and "Pending [auth.py]" in told()
    assert "Find the bug" not in told() and "good.py" not in told()
    chat.put("good.py", "other\n")
    assert "not valid now" in told()


@pytest.mark.parametrize("first", [(1, None), (1, 2)])
@pytest.mark.parametrize("again", [(1, None), (1, 2)])
def test_it_goes_back_past_a_read_that_a_reread_superseded(chat, valid, first, again):
    chat.read("pay.py", "WAIT = 10\nb\nc\n", *first)
    chat.read("pay.py", "WAIT = 20\nb\nc\n", *again)
    go_stale(chat)
    assert cut(chat) == valid


@pytest.mark.parametrize("later", [0, 13])
def test_it_goes_back_past_a_withheld_remark(chat, valid, later):
    for text in ["Tokens last 30 seconds.", *["Well."] * later]:
        chat.say(text)
        chat.user("Go on")
    go_stale(chat)
    assert cut(chat) == valid
