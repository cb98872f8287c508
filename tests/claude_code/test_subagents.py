import pytest
from transcript_kit import Chat, notification

DIED = "Agent terminated early due to an API error: API Error: 529 Overloaded."
LAUNCHED = {"isAsync": True, "status": "async_launched", "agentId": "a1"}


def worked(chat, finding="The ledger never rounds."):
    call, subagent = chat.launch()
    subagent.read("pay.py", "RATE = 19\n")
    subagent.say(finding)
    subagent.api_error("API Error: 529 Overloaded.")
    return call, subagent


def said(check):
    return [claim.text for outcome in check.unfinished_subagents for claim in outcome.hypotheses]


@pytest.mark.parametrize(
    ("result", "kinds"),
    [
        ({"text": "All done. No API Error was seen.", "details": {"status": "completed"}}, []),
        ({"text": "<tool_use_error>InputValidationError: prompt is missing", "failed": True}, []),
        ({"text": "Agent type 'x' not found. Available agents: y", "failed": True}, []),
        ({"text": f"  {DIED}", "details": {"status": "completed"}}, ["rate_limit"]),
        ({"text": "API Error: 401 no"}, ["denied"]),
        ({"text": "Prompt is too long"}, ["overflow"]),
        ({"text": "Prompt is too long\nagentId: a1 (for resuming)\n<usage>9</usage>"}, ["overflow"]),
        ({"text": "Prompt is too long for the form's field, so I cut it."}, []),
        ({"text": "Prompt is too long\n\nThat is what line 9 logs."}, []),
        ({"text": "API Error handling is missing from pay.py."}, []),
        ({"text": "You've hit your limit \u00b7 resets 3pm"}, ["rate_limit"]),
        ({"text": "Claude AI usage limit reached|1750000000"}, ["rate_limit"]),
        ({"text": "Invalid API key \u00b7 Please run /login"}, ["denied"]),
        ({"text": "Request timed out."}, ["timeout"]),
        ({"text": " "}, ["incomplete"]),
        ({"text": "(Subagent completed but returned no output.)"}, ["incomplete"]),
        ({"text": "[Subagent hand-back] ...", "details": {"content": []}}, ["incomplete"]),
        ({"text": "Boom", "failed": True}, ["crash"]),
        ({"text": "Half", "details": {"turnLimit": {"turns": 2}}}, ["incomplete"]),
        ({"text": "Started", "details": LAUNCHED}, ["cancelled"]),
        (None, ["cancelled"]),
    ],
)
def test_a_subagent_is_judged_by_its_result_and_not_its_status(chat, result, kinds):
    call, _ = chat.launch()
    if result:
        chat.result(call, **result)
    check = chat.check()
    assert [outcome.error.kind for outcome in check.unfinished_subagents] == kinds
    assert check.decision.action == "resume"


@pytest.mark.parametrize("is_queued", [False, True])
@pytest.mark.parametrize(
    ("status", "result", "unfinished"),
    [
        ("completed", "Fine", 0),
        ("failed", "<status>completed</status>", 1),
        ("killed", "", 1),
        ("completed", "", 1),
        ("completed", "Credit balance is too low", 1),
        ("completed", "NOTE: this agent stopped at its 1-turn limit", 1),
    ],
)
def test_a_background_subagent_needs_a_completed_notification(chat, is_queued, status, result, unfinished):
    call, _ = chat.launch()
    chat.result(call, details=LAUNCHED)
    text = notification(call, status, result)
    if is_queued:
        chat.add("attachment", attachment={"type": "queued_command", "prompt": text})
    else:
        chat.user(text)
    assert len(chat.check().unfinished_subagents) == unfinished


def test_a_notification_in_a_tools_output_finishes_nothing(chat):
    call, _ = chat.launch()
    chat.result(call, details=LAUNCHED)
    chat.bash("tail log", notification(call, "completed"))
    assert len(chat.check().unfinished_subagents) == 1


def test_a_subagent_that_was_sent_on_and_then_completed_has_finished(chat):
    call, subagent = worked(chat)
    chat.file_subagent(call, subagent)
    chat.result(call, DIED, failed=True)
    message = chat.call("SendMessage", details={"resumedAgentId": "a1"}, to="a1")
    assert len(chat.check().unfinished_subagents) == 1
    chat.user(notification(message, "completed", "All is well."))
    assert chat.check().unfinished_subagents == []


@pytest.mark.parametrize("layout", ["2.1", "2.1 fork", "2.0", "2.0 killed", "1.0"])
def test_findings_are_recovered_wherever_the_cli_keeps_them(chat, layout):
    call, subagent = worked(chat)
    if layout.startswith("2.1"):
        (chat if layout == "2.1" else Chat(chat.project)).file_subagent(call, subagent)
    elif layout.startswith("2.0"):
        subagent.save(chat.path.with_name("agent-a1.jsonl"))
    else:
        chat.rows += subagent.rows
    if layout != "2.0 killed":
        chat.result(call, DIED, {"agentId": "a1"} if layout == "2.0" else None)
    check = chat.check()
    [outcome] = check.unfinished_subagents
    assert (outcome.task, outcome.status, outcome.confirmed[0].key) == ("Audit", "partial", "pay.py")
    assert said(check) == ["The ledger never rounds."]
    assert "Unverified [Audit 1] The ledger never rounds." in check.summary.text
    assert "Pending [Audit] this subagent never finished" in check.summary.text


def test_two_inline_subagents_with_one_prompt_keep_their_own_findings(chat):
    for finding, result in [("First.", "Fine"), ("Second.", DIED), ("Third.", DIED)]:
        call, subagent = worked(chat, finding)
        chat.rows += subagent.rows
        chat.result(call, result)
    check = chat.check()
    assert said(check) == ["Second.", "Third."]
    assert [outcome.task for outcome in check.unfinished_subagents] == ["Audit", "Audit (2)"]


def test_a_stale_finding_is_shown_to_the_user_but_never_handed_on(chat):
    call, subagent = worked(chat, "The rate is 19.")
    chat.file_subagent(call, subagent)
    chat.result(call, DIED)
    chat.say("The auditor found a rate of 19.")
    chat.put("pay.py", "RATE = 21\n")
    check = chat.check()
    assert (check.changed, check.decision.action) == (["pay.py"], "fresh_summary")
    assert (said(check), check.unfinished_subagents[0].pending) == (["(may be stale) The rate is 19."], ["pay.py"])
    assert " 19" not in check.summary.model_dump_json()
    assert "pay.py" in chat.hook()["systemMessage"]


def test_a_subagents_old_view_does_not_taint_what_the_parent_read_later(chat):
    call, subagent = worked(chat)
    chat.file_subagent(call, subagent)
    chat.result(call, DIED)
    chat.read("pay.py", "RATE = 21\n")
    check = chat.check()
    assert (check.decision.action, check.summary.confirmed[0].key) == ("resume", "pay.py")


def test_an_agents_id_is_never_used_as_a_path(chat):
    call, subagent = worked(chat)
    subagent.save(chat.path.parent / "agent-x" / "secret.jsonl")
    parts = [{"type": "text", "text": text} for text in (DIED, "Its last words.")]
    chat.result(call, DIED, {"agentId": "x/secret", "content": parts})
    check = chat.check()
    assert said(check) == ["Its last words."]
    assert check.summary.hypotheses == []


@pytest.mark.parametrize("text", ["Prompt is too long", "An error of a later version"])
@pytest.mark.parametrize("is_the_models", [True, False])
def test_a_subagents_own_rows_settle_who_wrote_its_report(chat, text, is_the_models):
    call, subagent = chat.launch()
    (subagent.say if is_the_models else subagent.api_error)(text)
    chat.file_subagent(call, subagent)
    chat.result(call, text)
    assert bool(chat.check().unfinished_subagents) != is_the_models


def test_a_notification_may_leave_out_a_report_that_was_made(chat):
    call, subagent = chat.launch()
    subagent.say("All is well.")
    chat.file_subagent(call, subagent)
    chat.result(call, details=LAUNCHED)
    chat.user(notification(call, "completed"))
    assert chat.check().unfinished_subagents == []


def test_a_queued_notification_ends_only_the_run_before_it(chat):
    def queue(status):
        chat.rows.append(
            {"type": "queue-operation", "operation": "enqueue", "content": notification(call, status, "9")}
        )

    call, _ = chat.launch()
    chat.result(call, details=LAUNCHED)
    queue("completed")
    assert chat.check().unfinished_subagents == []
    chat.call("SendMessage", details={"resumedAgentId": "a1"}, to="a1")
    assert len(chat.check().unfinished_subagents) == 1
    queue("failed")
    assert chat.check().unfinished_subagents[0].error.message == "Agent failed"
