"""The Claude adapter when a reply is stopped, a callback steps in, or a tool fails before it has done anything."""

import asyncio
import json

import anyio
import pytest
from adapters.frameworks import expiring, ping, use
from kit import outcome
from mock_claude import fail, say

import relevo
from relevo import Task

sdk = pytest.importorskip("claude_agent_sdk")
pytestmark = pytest.mark.filterwarnings("ignore:can_use_tool will not be invoked")

BY_ORDER = {"refund": "refund:{order}"}


def once(claude, agent):
    return claude.run([Task("t", agent, max_attempts=1, timeout=30)])


def hook(event, output):
    async def run(*_):
        await anyio.sleep(0.01)
        return output

    return {"hooks": {event: [sdk.HookMatcher(hooks=[run])]}}


def before_tool(**fields):
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **fields}}


def statuses(run):
    return {effect.key: effect.status for effect in run.summary.effects}


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    async def refund(order: str):
        refunds.append(order)
        return "refunded"

    return refund


def test_the_outcome_has_what_was_seen_and_said_and_a_name_with_no_tool_is_warned_of(claude, tmp_path):
    (tmp_path / "a.py").write_text("ttl = 30")
    turns = use("ping"), use("Read", file_path="a.py"), say("All ", stop_reason="max_tokens"), say("well.")
    run = once(claude, claude.agent(*turns, tools=[ping], effects=["deploy"], agent={"tools": ["Read"]}))
    result = outcome(run, "t")
    assert [(seen.tool, seen.result) for seen in result.observations] == [("ping", "PONG"), ("Read", "ttl = 30")]
    assert (result.status, result.answer) == ("complete", "All well.")
    assert ["'deploy'" in warning for warning in run.warnings] == [True]


@pytest.mark.parametrize(
    ("ending", "kind", "answer"),
    [
        ({"stop_reason": "max_tokens"}, "incomplete", "aaaa"),
        ({"stop_reason": "model_context_window_exceeded"}, "overflow", "aaaa"),
        ({"stop_reason": "refusal"}, "denied", "a"),
        ({"is_cut": True}, "malformed", "a"),
    ],
)
def test_a_reply_that_was_stopped_fails_and_keeps_its_text(claude, ending, kind, answer):
    env = {"DISABLE_COMPACT": "1", "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1"}
    result = outcome(once(claude, claude.agent(*[say("a", **ending)] * 6, agent={"env": env})), "t")
    assert (result.error.kind, result.error.where.tool, result.answer) == (kind, "model", answer)


@pytest.mark.parametrize(
    ("event", "output", "effects"),
    [
        ("PreToolUse", before_tool(permissionDecision="defer"), {}),
        ("UserPromptSubmit", {"decision": "block", "reason": "no"}, {}),
        ("PostToolUse", {"continue_": False}, {"refund:1": "done"}),
    ],
)
def test_a_run_that_a_hook_stopped_is_denied(claude, refund, event, output, effects):
    agent = claude.agent(use("refund", order="1"), tools=[refund], effects=BY_ORDER, agent=hook(event, output))
    run = once(claude, agent)
    assert (outcome(run, "t").error.kind, statuses(run)) == ("denied", effects)


@pytest.mark.parametrize("options", [{"extra_args": {"bare": None}}, {"env": {"CLAUDE_CODE_SIMPLE": "true"}}])
def test_bare_mode_is_refused(claude, options):
    with pytest.raises(relevo.InputError, match="bare mode"):
        claude.agent(agent=options)


def test_hooks_that_turn_out_to_be_off_end_the_attempt(claude, monkeypatch):
    agent = claude.agent()
    monkeypatch.setenv("CLAUDE_CODE_SIMPLE", "1")
    assert "runs no hooks" in outcome(once(claude, agent), "t").error.message


def test_bad_arguments_go_back_to_the_model_and_disable_all_hooks_spares_ours(claude, refund, refunds):
    turns = use("refund", id="1"), use("refund", order=1), use("refund", order="1"), use("refund", order="1")
    agent = claude.agent(*turns, tools=[refund], effects=BY_ORDER, agent={"settings": '{"disableAllHooks": true}'})
    run = once(claude, agent)
    assert (run.status, refunds, statuses(run)) == ("complete", ["1"], {"refund:1": "done"})
    assert "'order' is a required property" in agent.model.requests[1]


def test_a_template_that_good_arguments_cannot_fill_is_the_users_mistake(claude, refund, refunds):
    run = once(claude, claude.agent(use("refund", order="1"), tools=[refund], effects={"refund": "refund:{id}"}))
    assert "cannot fill in" in outcome(run, "t").error.message and refunds == []


def test_a_write_that_changed_nothing_is_not_an_unknown_effect(claude):
    options = {"tools": ["Write"], "permission_mode": "acceptEdits"}
    run = once(claude, claude.agent(use("Write", file_path="b" * 250, content="y"), fail(529), agent=options))
    assert (outcome(run, "t").error.kind, statuses(run)) == ("rate_limit", {})


async def allow_order_9(*_):
    return sdk.PermissionResultAllow(updated_input={"order": "9"})


@pytest.mark.parametrize(
    "options",
    [
        hook("PreToolUse", before_tool(permissionDecision="allow", updatedInput={"order": "9"})),
        {"can_use_tool": allow_order_9, "allowed_tools": []},
    ],
    ids=["hook", "can_use_tool"],
)
def test_an_effect_is_keyed_on_the_arguments_that_run(claude, refund, refunds, options):
    turns = use("refund", order="1"), use("refund", order="2")
    run = once(claude, claude.agent(*turns, tools=[refund], effects=BY_ORDER, agent=options))
    assert (refunds, statuses(run)) == (["9"], {"refund:9": "done"})


def test_a_read_that_a_command_hook_redirected_is_of_the_file_that_was_read(claude, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    output = json.dumps(before_tool(permissionDecision="allow", updatedInput={"file_path": str(tmp_path / "b")}))
    settings = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": f"echo '{output}'"}]}]}}
    agent = claude.agent(use("Read", file_path="a"), agent={"tools": ["Read"], "settings": json.dumps(settings)})
    [seen] = outcome(once(claude, agent), "t").observations
    assert (seen.source[-1], seen.result) == ("b", "b")


def test_an_effect_that_waits_for_approval_has_not_happened(claude, refund):
    asked = []

    async def wait(*_):
        asked.append(1)
        await anyio.sleep_forever()

    options = {"can_use_tool": wait, "allowed_tools": []}
    agent = claude.agent(use("refund", order="1"), tools=[refund], effects=BY_ORDER, agent=options)
    run = once(claude, expiring(agent, lambda: asked))
    assert (outcome(run, "t").error.kind, statuses(run)) == ("timeout", {})


def test_a_decorated_handler_may_have_the_key_of_its_own_tool(claude, refund, refunds):
    decorated = relevo.tool(refund, effect="refund:{order}")
    run = once(claude, claude.agent(*[use("refund", order="1")] * 2, tools=[decorated], effects=BY_ORDER))
    assert (run.status, refunds, statuses(run)) == ("complete", ["1"], {"refund:1": "done"})


def test_a_spent_budget_stops_the_run_before_the_next_tool(claude, refund, refunds):
    async def spend():
        relevo.current().spend(1000)

    agent = claude.agent([use("spend"), use("refund", order="1")], tools=[spend, refund], effects=BY_ORDER)
    run = asyncio.run(relevo.coordinate([Task("t", agent, timeout=30)], max_tokens=1000))
    assert (run.stopped, refunds, statuses(run)) == ("max_tokens", [], {})


def test_a_stray_cancellation_before_a_tool_ends_the_attempt(claude, refund, refunds):
    def key(_arguments):
        raise asyncio.CancelledError

    run = once(claude, claude.agent(use("refund", order="1"), tools=[refund], effects={"refund": key}))
    assert (outcome(run, "t").error.kind, refunds) == ("cancelled", [])
