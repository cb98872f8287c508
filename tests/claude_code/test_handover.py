import pytest
from transcript_kit import Chat


def pending(chat):
    return [item.text for item in chat.check().summary.pending]


def unverified(check):
    return [claim.text for claim in check.summary.hypotheses]


def test_the_last_todowrite_that_succeeded_wins(chat):
    def write(failed=False, **items):
        chat.call("TodoWrite", failed=failed, todos=[{"content": k, "status": v} for k, v in items.items()])

    write(dropped="pending")
    write(done="completed", begun="in_progress", waiting="pending")
    write(failed=True, rejected="pending")
    assert pending(chat) == ["begun", "waiting"]


def test_tasks_are_renamed_deleted_and_reopened(chat):
    for number, subject in enumerate(["old name", "deleted", "reopened", "done", "stays\n  as written"], 1):
        chat.call("TaskCreate", f"Task #{number} created successfully", subject=subject)
    chat.call("TaskUpdate", taskId="1", subject="new name", status="in_progress")
    for number, status in [(2, "deleted"), (3, "completed"), (3, "pending"), (4, "completed"), (9, "pending")]:
        chat.call("TaskUpdate", taskId=str(number), status=status)
    chat.call("TaskUpdate", details={"success": False}, taskId="5", status="completed")
    assert pending(chat) == ["new name", "reopened", "stays\n  as written"]


def test_the_goal_is_the_first_thing_that_the_user_asked(chat):
    chat = Chat(chat.project, "<command-name>/clear</command-name>")
    chat.user("Caveat", isMeta=True)
    chat.user("<command-message>x</command-message><command-name>/fix</command-name><command-args>tax</command-args>")
    chat.user([{"type": "text", "text": "<ide_opened_file>a</ide_opened_file>"}, {"type": "text", "text": "Add tests"}])
    chat.user("[Request interrupted by user]")
    assert chat.check().summary.text == "Goal: /fix tax\nLatest request: Add tests"


def test_conclusions_are_unverified_and_hold_no_code(chat):
    chat.say("Let me look.")
    chat.read("a.py", "x = 1\n")
    chat.say("It is fine.\n```python\nx = 1\n```")
    check = chat.check()
    assert (unverified(check), [claim.key for claim in check.summary.confirmed]) == (["It is fine."], ["a.py"])


@pytest.mark.parametrize(
    "remark", ["They last 30 seconds.", "TOKEN_TTL is short.", "auth.py is fine.", "It is hunter."]
)
def test_a_remark_that_may_repeat_a_changed_file_is_withheld(chat, remark):
    chat.read("auth.py", "TOKEN_TTL = 30\nword = 'hunter'\n")
    chat.say("Half a minute.")
    for text in (remark, "The docs need a rewrite."):
        chat.user("And?")
        chat.say(text)
    chat.put("auth.py", "TOKEN_TTL = 90\n")
    check = chat.check()
    assert unverified(check) == ["The docs need a rewrite."]
    assert "Withheld: 2 remarks" in check.summary.text


def test_a_remark_is_dropped_once_the_agent_has_seen_its_subject_change(chat):
    chat.read("auth.py", "TTL = 30\n")
    chat.say("It is 30.")
    chat.user("Look again")
    chat.read("auth.py", "TTL = 90\n")
    chat.say("It is 90.")
    assert unverified(chat.check()) == ["It is 90."]


@pytest.mark.parametrize("refuted", ["the CACHE causes the timeouts", "timeout is caused by caches"])
def test_a_refuted_conclusion_appears_only_as_discarded(chat, refuted):
    call, subagent = chat.launch()
    subagent.say("I think the cache causes the timeouts.")
    chat.file_subagent(call, subagent)
    for text in ("So the `cache` causes the timeouts.", "Logging is off."):
        chat.user("Well?")
        chat.say(text)
    check = chat.check(refuted=[refuted])
    assert (check.decision.action, check.decision.reasons[0].code) == ("fresh_summary", "hypothesis_refuted")
    assert unverified(check) == ["Logging is off."]
    assert [item.text for item in check.summary.discarded] == [refuted]
    assert check.warnings == []


def test_a_refutation_that_matches_no_remark_withholds_them_all(chat):
    chat.say("Small creatures are at work.")
    check = chat.check(refuted=["Gremlins"])
    assert unverified(check) == []
    assert "no remark reads like" in check.warnings[0]


def test_hundreds_of_files_do_not_crowd_out_the_todos(chat):
    for number in range(200):
        chat.read(f"f{number}.py", "old")
        chat.put(f"f{number}.py", "new" if number % 2 else "old")
    chat.call("TodoWrite", todos=[{"content": f"Step\n{n}", "status": "pending"} for n in range(25)])
    summary = chat.check().summary
    assert (len(summary.confirmed), len(summary.pending)) == (100, 125)
    assert "Step 24" in summary.text
    chat.call("TodoWrite", todos=[{"content": f"Step {n}", "status": "pending"} for n in range(90)])
    lines = chat.check().summary.text.splitlines()
    assert (len(lines), lines[-1][:10]) == (30, "Not shown:")
