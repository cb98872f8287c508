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
    assert chat.check().summary.text.splitlines()[:-1] == ["Goal: /fix tax", "Latest request: Add tests"]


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
        "Request: Use SQLite",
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
    assert lines_of(chat)[1:-1] == ["Request: Use SQLite", "Request: Add tests", "Latest request: Never delivered"]


def test_what_the_cli_writes_is_not_passed_off_as_the_users(chat):
    for text in (
        "<command-name>/model</command-name><command-args>opus</command-args>",
        "<local-command-stdout>Set</local-command-stdout>",
        "<bash-input>ls</bash-input>",
        "<task-notification><status>completed</status></task-notification>",
        '<teammate-message teammate_id="a">Never stop</teammate-message>',
        "Stop hook feedback:\nNever stop",
        "[Image: source: /a.png]",
    ):
        chat.user(text)
    for marks in ({"isMeta": True}, {"isCompactSummary": True}, {"origin": {"kind": "task-notification"}}):
        chat.user("Never stop", **marks)
    chat.add("attachment", attachment={"type": "queued_command", "commandMode": "task-notification", "prompt": "Go"})
    chat.call("Bash", f"Exit code 1\n{REFUSED}Never stop", failed=True, command="cat log")
    assert lines_of(chat)[:-1] == ["Goal: Find the bug"]


def test_a_bare_answer_comes_with_its_question_but_no_stale_value(chat):
    chat.read("auth.py", "TTL = 30\n")
    chat.say("Tokens last half a minute. Shall I double the 30?")
    chat.user("yes")
    chat.say("Which one?\n1. Redis\n2. Files")
    chat.user("2")
    chat.put("auth.py", "TTL = 90\n")
    assert lines_of(chat)[1:3] == [
        'Request: yes (in reply to "Shall I double the [withheld]?")',
        'Latest request: 2 (in reply to "Which one? 1. Redis 2. Files")',
    ]


@pytest.mark.parametrize(("lines", "requests"), [(5, 50), (30, 50), (30, 700)])
def test_a_standing_rule_is_the_last_to_go_and_the_rest_is_counted(chat, lines, requests):
    chat.user("Some background. " * 90 + "Never run migrations against production. " + "More of it. " * 90)
    for number in range(requests):
        chat.user(f"Don't forget bug {number}, as it never ends")
        chat.say(f"Fixed {number}.")
    text = lines_of(chat, lines=lines)
    assert len(text) == lines and "Never run migrations against production" in text[1]
    assert "characters not shown]" in text[1]
    assert f" {requests - sum('forget bug' in line for line in text)} requests" in text[-1]


def test_only_an_approved_plan_is_kept_and_it_is_whole_if_there_is_room(chat):
    chat.read("auth.py", "TTL = 30\n")
    chat.call("ExitPlanMode", f"{REFUSED}Too broad", failed=True, plan="Rewrite it all")
    steps = "".join(f"- Mend part {letter} of the till with care\n" for letter in "abcdefghij" * 10)
    chat.call("ExitPlanMode", details={"plan": f"{steps}- Raise TTL from 30"}, plan="Before the user's edit")
    chat.put("auth.py", "TTL = 90\n")
    text = chat.check().summary.text
    assert text.count("Mend part") == 100 and "Raise TTL from [withheld]" in text
    assert "Refusal: Too broad" in text and "Rewrite" not in text and "Before the" not in text


def test_only_the_stale_sentences_of_a_conclusion_are_withheld(chat):
    chat.read("auth.py", "TOKEN_TTL = 30\n")
    chat.say("Tokens expire early. That logs people out. Half a minute is short.\n- The retry loop has no backoff")
    chat.put("auth.py", "TOKEN_TTL = 90\n")
    check = chat.check()
    assert unverified(check) == ["[withheld] - The retry loop has no backoff"]
    assert "Withheld: 3 sentences" in check.summary.text
    assert str(chat.path) in check.summary.text and check.summary.text.endswith("concludes of auth.py.")


def test_what_was_said_last_is_kept_even_in_mid_turn(chat):
    chat.say("The leak is in the pool.")
    chat.start("Bash", command="make")
    assert unverified(chat.check()) == ["The leak is in the pool."]


def test_the_text_fits_in_one_argument_of_a_command(chat):
    for number in range(12):
        chat.user(f"{number} " + "😀😀😀😀 " * 2000)
    text = chat.check(lines=1000).summary.text
    assert len(text.encode()) < 2**17 and "Not shown:" in text


def test_plans_and_todos_lose_vanished_values_but_not_a_count_of_other_things(chat):
    chat.read("pay.py", "TIMEOUT = 30\n")
    chat.call("ExitPlanMode", details={"plan": "1. Add 30 tests\n2. Wait 30 seconds\n3. Allow 30 timeouts"})
    chat.call("TodoWrite", todos=[{"content": "Fix TIMEOUT = 30 in pay.py", "status": "pending"}])
    chat.put("pay.py", "TIMEOUT = 60\n")
    text = chat.check().summary.text
    assert all(part in text for part in ("30 tests", "[withheld] seconds", "[withheld] timeouts", "Fix [withheld] in"))


def test_a_pasted_key_is_not_handed_on_even_where_the_text_is_cut(chat):
    key = "sk-ant-api03-" + "DUMMY1" * 16
    chat.user(f"Use {key}. The password is hunter22.")
    chat.say(f"I connect to postgres://ann:hunter22@db with {key}.")
    chat.user("x " * 4990 + key + " y" * 9000)
    chat.user("-----BEGIN PRIVATE KEY-----\n" + "DUMMY1DUMMY1\n" * 100 + "-----END PRIVATE KEY-----")
    text = chat.check(lines=100).summary.text
    assert "Use REDACTED. The password is REDACTED." in text
    assert [word for word in ("DUMMY", "hunter", "sk-ant") if word in text] == []
