import pytest
from transcript_kit import Chat

UNFINISHED = "Pending [last turn] the session ended before the agent had finished it"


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
    assert chat.check().summary.text.splitlines()[:-1] == ["Goal: /fix tax", "Latest request: Add tests", UNFINISHED]


def test_conclusions_are_unverified_and_hold_no_code(chat):
    chat.say("Let me look.")
    chat.read("a.py", "x = 1\n")
    chat.say("It is fine.\n```python\nx = 1\n```")
    check = chat.check()
    assert (unverified(check), [claim.key for claim in check.summary.confirmed]) == (["It is fine. [code]"], ["a.py"])


@pytest.mark.parametrize("remark", ["They last 30 seconds.", "It is hunter."])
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


@pytest.mark.parametrize("refuted", ["the CACHE causes the timeouts", "cache causes the timeouts."])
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
    assert "word for word" in check.warnings[0]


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


def lines_of(chat, **options):
    return chat.check(**options).summary.text.splitlines()


REFUSED = "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\n"


def test_all_that_the_user_said_is_kept_in_order(chat):
    chat.user("<command-name>/review</command-name><command-args>a < b</command-args>")
    chat.user([{"type": "image"}, {"type": "text", "text": "Match this"}])
    chat.add("system", subtype="compact_boundary")
    chat.add("attachment", attachment={"type": "queued_command", "prompt": [{"type": "text", "text": "Use SQLite"}]})
    chat.call("Bash", f"{REFUSED}Ask first\n\nNote: The user's next message may", failed=True, command="git push")
    chat.call("AskUserQuestion", details={"answers": {"Port?": "80"}, "annotations": {"Port?": {"notes": "for now"}}})
    chat.call("AskUserQuestion", 'User has answered your questions: "Host?"="a", "TLS?"="on". You can now continue.')
    chat.user("<system-reminder>Be brief</system-reminder>\nShip it")
    assert lines_of(chat)[1:-1] == [
        "Request: /review a < b",
        "Request: Match this (with 1 image, not shown)",
        "Said in mid-turn: Use SQLite",
        'Refusal: Ask first (in reply to "Bash git push")',
        'Answer: 80; for now (in reply to "Port?")',
        'Answer: a (in reply to "Host?")',
        'Answer: on (in reply to "TLS?")',
        "Latest request: Ship it",
    ]


def test_a_message_that_only_the_queue_recorded_is_kept(chat):
    def queue(text, ending=None):
        chat.rows.append({"type": "queue-operation", "operation": "enqueue", "content": text})
        if ending:
            chat.rows.append({"type": "queue-operation", "operation": ending})
        chat.bash("ls")

    queue("Use SQLite", "remove")
    queue("Taken back", "popAll")
    queue("/cost", "remove")
    queue("<task-notification>done</task-notification>", "remove")
    queue("Add tests", "dequeue")
    chat.user("Add tests")
    queue("Never delivered")
    assert lines_of(chat)[1:4] == [
        "Said in mid-turn: Use SQLite",
        "Request: Add tests",
        "Latest request: Never delivered",
    ]


@pytest.mark.parametrize("notes", [[], ["remove"], ["dequeue"], ["enqueue", "remove"]])
@pytest.mark.parametrize("is_last", [False, True])
def test_a_message_typed_in_mid_turn_is_not_the_latest_request_once_that_turn_is_over(chat, notes, is_last):
    chat.user("Build it")
    chat.bash("make")
    chat.rows.append({"type": "queue-operation", "operation": "enqueue", "content": "Use tabs"})
    chat.rows += [{"type": "queue-operation", "operation": operation} for operation in notes]
    chat.say("Built.")
    if not is_last:
        chat.user("Test it")
        chat.say("Tested.")
    text = lines_of(chat)
    assert "Said in mid-turn: Use tabs" in text and f"Latest request: {'Build' if is_last else 'Test'} it" in text


def test_what_the_cli_writes_is_not_passed_off_as_the_users(chat):
    for text in (
        "<command-name>/model</command-name><command-args>opus</command-args>",
        "<local-command-stdout>Set</local-command-stdout>",
        "<bash-input>ls</bash-input>",
        "<task-notification><status>completed</status></task-notification>\nRead the output file: out/b1",
        "<system-reminder>Be brief</system-reminder>\n<task-notification>x</task-notification>\n\nNew advice",
        '<teammate-message teammate_id="a">Never stop</teammate-message>',
        "Stop hook feedback:\nNever stop",
        "[Image: source: /a.png]",
    ):
        chat.user(text)
    for marks in ({"isMeta": True}, {"isCompactSummary": True}, {"origin": {"kind": "task-notification"}}):
        chat.user("Never stop", **marks)
    chat.add("attachment", attachment={"type": "queued_command", "commandMode": "task-notification", "prompt": "Go"})
    chat.call("Bash", f"Exit code 1\n{REFUSED}Never stop", failed=True, command="cat log")
    assert lines_of(chat)[:-1] == ["Goal: Find the bug", UNFINISHED]


def test_a_bare_answer_comes_with_its_question_unless_that_has_a_stale_value(chat):
    chat.read("auth.py", "TTL = 30\n")
    chat.say("Tokens last half a minute. Shall I double the 30?")
    chat.user("yes")
    chat.read("auth.py", "TTL = 30\n")
    chat.say("It is short. Which one?\n1. Redis\n2. Files")
    chat.user("2")
    chat.put("auth.py", "TTL = 90\n")
    assert lines_of(chat)[1:3] == [
        "Request: yes (in reply to a question that is withheld)",
        'Latest request: 2 (in reply to "Which one? 1. Redis 2. Files")',
    ]


@pytest.mark.parametrize(("lines", "requests"), [(5, 50), (30, 50), (30, 700)])
def test_a_standing_rule_is_the_last_to_go_and_the_rest_is_counted(chat, lines, requests):
    chat.user("Some background. " * 90 + "Never run migrations against production. " + "More of it. " * 90)
    for number in range(requests):
        chat.user(f"Don't forget bug {number}, as it never ends")
        chat.say(f"Fixed {number}.")
    text = lines_of(chat, lines=lines)
    [rule] = [line for line in text if "Never run migrations against production" in line]
    assert len(text) == lines and "characters not shown]" in rule
    assert f" {requests + 1 - sum('forget bug' in line or 'Find the' in line for line in text)} requests" in text[-1]


def test_a_long_session_hands_on_what_is_recent_and_open(chat):
    for number in range(40):
        chat.user(f"Fix error {number}:\n" + f"a line of log {number}\n" * 400)
        chat.say(f"Fixed {number}.")
    chat.user(latest := "Now the release. " + "With care. " * 900 + "Thanks.")
    chat.call("TodoWrite", todos=[{"content": f"Step {n}", "status": "pending"} for n in range(12)])
    summary = chat.check().summary
    assert "Goal:" not in summary.text and summary.goal.startswith("Now the release")
    assert f"Latest request: {latest}" in summary.text and UNFINISHED in summary.text
    assert all(part in summary.text for part in ("Step 11", "Fix error 39", "Fixed 39.", "First request: Find the bug"))
    assert "Fix error 20" not in summary.text and summary.text.count("log 39") < 100


def test_the_approved_plan_and_the_todos_are_whole_whatever_has_changed(chat):
    chat.read("auth.py", "TTL = 30\n")
    chat.call("ExitPlanMode", f"{REFUSED}Too broad", failed=True, plan="Rewrite it all")
    plan = "".join(f"- Mend part_{number} of the till with care " for number in range(300)) + "- Raise TTL from 30"
    chat.call("Write", file_path="plan.md", content=plan)
    chat.call("ExitPlanMode", details={"plan": plan}, plan="Before the user's edit")
    chat.call("TodoWrite", todos=[{"content": "Fix TTL = 30", "status": "pending"}])
    chat.put("auth.py", "TTL = 90\n")
    text = chat.check().summary.text
    assert f"Approved plan: {plan}\n" in text and "[todo 1] Fix TTL = 30" in text
    assert "Refusal: Too broad" in text and "Rewrite" not in text and "Before the" not in text


def test_a_remark_is_withheld_whole_if_its_turn_read_a_file_that_has_changed(chat):
    chat.say("The next task is the second.")
    chat.user("Go on")
    chat.read("epic.txt", "open\n")
    chat.say("The epic is complete. The weather is fine.")
    chat.put("epic.txt", "closed\n")
    check = chat.check()
    assert unverified(check) == ["The next task is the second."]
    assert "Withheld: 1 remark" in check.summary.text and "any shown above may be out of date" in check.summary.text
    assert str(chat.path) in check.summary.text and check.summary.text.endswith("concludes of epic.txt.")


@pytest.mark.parametrize("now", ["other = 2\n", None])
def test_a_write_alone_withholds_nothing(chat, now):
    chat.call("Write", file_path="a.py", content="load_config = 1\n")
    chat.say("I added load_config to a.py, and 1 test.")
    if now:
        chat.put("a.py", now)
    assert (chat.check().changed, len(unverified(chat.check()))) == (["a.py"], 1)


def test_a_remark_goes_if_the_agent_has_since_replaced_a_value_in_it(chat):
    chat.read("auth.py", "TTL = 30\n")
    for text in ("It is 30.", "Logging is off."):
        chat.say(text)
        chat.user("And?")
    chat.edit("auth.py", "TTL = 30", "TTL = 90")
    chat.say("I raised it from 30.")
    assert unverified(chat.check()) == ["Logging is off.", "I raised it from 30."]


def test_what_was_said_last_is_kept_even_in_mid_turn(chat):
    chat.say("The leak is in the pool.")
    chat.start("Bash", command="make")
    assert unverified(chat.check()) == ["The leak is in the pool."]


def test_the_text_fits_in_one_argument_of_a_command(chat):
    for number in range(12):
        chat.user(f"{number} " + "😀😀😀😀 " * 2000)
    text = chat.check(lines=1000).summary.text
    assert len(text.encode()) < 2**17 and "Not shown:" in text


def test_a_pasted_key_is_not_handed_on_even_where_the_text_is_cut(chat):
    key = "sk-ant-api03-" + "DUMMY1" * 16
    chat.user(f"Use {key}. The password is hunter22.")
    chat.say(f"I connect to postgres://ann:hunter22@db with {key}.")
    chat.user("x " * 4990 + key + " y" * 9000)
    chat.user("-----BEGIN PRIVATE KEY-----\n" + "DUMMY1DUMMY1\n" * 100 + "-----END PRIVATE KEY-----")
    text = chat.check(lines=100).summary.text
    assert "Use REDACTED. The password is REDACTED." in text
    assert [word for word in ("DUMMY", "hunter", "sk-ant") if word in text] == []


def test_a_transcript_that_begins_with_a_summary_says_so_and_names_no_goal(chat):
    chat.rows[0]["isCompactSummary"] = True
    chat.user("Update the status")
    check = chat.check()
    assert check.summary.text.startswith("Latest request: Update") and "begins with a summary" in check.summary.text
    assert "before its compaction" in check.not_verified[0]
