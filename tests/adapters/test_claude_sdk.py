"""The Claude adapter, on the CLI that the SDK bundles and a mock of the Messages API."""

import shutil

import anyio
import pytest
from adapters.frameworks import confirm, expiring, explode, hang, ping, use
from kit import decisions, keys, outcome
from mock_claude import fail, say, stall

import relevo
from relevo import Task

sdk = pytest.importorskip("claude_agent_sdk")


def first_outcome(claude, agent, **terms):
    return outcome(claude.run([Task("t", agent, max_attempts=1, **terms)]), "t")


@pytest.mark.parametrize(
    ("status", "kind"), [(429, "rate_limit"), (529, "rate_limit"), (500, "crash"), (401, "denied")]
)
def test_an_api_error_has_its_kind_and_blames_the_request(claude, status, kind):
    result = first_outcome(claude, claude.agent(confirm("a"), *[fail(status)] * 3))
    assert (keys(result.confirmed), result.error.kind) == ({"a"}, kind)
    assert (result.error.where.tool, result.error.where.call) == ("model", 2)


def test_an_overflow_is_followed_by_a_fresh_summary(claude):
    too_long = fail(400, "prompt is too long: 250000 tokens > 200000 maximum")
    agent = claude.agent(use("ping"), too_long, tools=[ping], agent={"env": {"DISABLE_COMPACT": "1"}})
    run = claude.run([Task("t", agent)])
    assert (outcome(run, "t").error.kind, decisions(run, "t")) == ("overflow", [("fresh_summary", "too_large")])
    assert "tool_result" not in agent.model.requests[-1]


def test_a_stall_in_mid_stream_is_a_timeout_and_its_session_is_resumed(claude):
    agent = claude.agent([use("ping"), confirm("a")], stall(), tools=[ping])
    stalling = expiring(agent, claude.api.stalled.is_set)
    run = claude.run([Task("t", lambda ctx: (stalling if ctx.attempt == 1 else agent)(ctx))])

    first = outcome(run, "t")
    assert (keys(first.confirmed), first.error.kind, first.error.where.tool) == ({"a"}, "timeout", "model")
    assert run.status == "complete" and "PONG" in agent.model.requests[-1]


def test_a_session_that_was_cancelled_in_a_tool_is_resumed_with_no_dangling_call(claude):
    began = []

    async def wait():
        began.append(1)
        await anyio.sleep_forever()

    agent = claude.agent(use("wait"), tools=[wait])
    waiting = expiring(agent, lambda: began)
    assert claude.run([Task("t", lambda ctx: (waiting if ctx.attempt == 1 else agent)(ctx))]).status == "complete"
    assert [agent.model.requests[-1].count(f'"type": "{kind}"') for kind in ("tool_use", "tool_result")] == [1, 1]


@pytest.mark.parametrize("limit", [{"max_turns": 1}, {"max_budget_usd": 1e-9}])
def test_a_limit_leaves_the_task_incomplete(claude, limit):
    result = first_outcome(claude, claude.agent(confirm("a"), confirm("b"), confirm("c"), agent=limit))
    assert result.error.kind == "incomplete" and "c" not in keys(result.confirmed)


def test_ignoring_the_output_schema_is_malformed(claude):
    schema = {"type": "json_schema", "schema": {"type": "object", "properties": {"n": {"type": "integer"}}}}
    result = first_outcome(claude, claude.agent(confirm("a"), agent={"output_format": schema}))
    assert (keys(result.confirmed), result.error.kind) == ({"a"}, "malformed")


def with_subagent(claude, *turns, background):
    claude.agent(*turns)  # Number 0, whose model plays the subagent.
    launch = use(
        "Agent", description="dig", prompt="Work as number <0>.", subagent_type="w", run_in_background=background
    )
    options = {"tools": ["Agent"], "agents": {"w": sdk.AgentDefinition("Digs", "Dig.", maxTurns=2)}}
    return claude.agent(launch, agent=options)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(("ending", "kind"), [(fail(429), "rate_limit"), (confirm("b"), "incomplete")])
def test_a_subagent_that_dies_is_a_failed_call_and_its_findings_are_kept(claude, background, ending, kind):
    result = first_outcome(claude, with_subagent(claude, confirm("a"), ending, background=background))
    assert (result.status, [(call.tool, call.kind) for call in result.failed_calls]) == ("complete", [("Agent", kind)])
    assert "a" in keys(result.confirmed)


def test_the_built_in_read_is_an_observation_and_the_agents_own_edits_do_not_make_it_stale(claude, tmp_path):
    file = tmp_path / "auth.py"
    file.write_text("ttl = 30\n")
    edits = [use("Edit", file_path="auth.py", old_string=a, new_string=b) for a, b in ["36", "63", "36"]]
    options = {"tools": ["Read", "Edit"], "permission_mode": "acceptEdits"}
    agent = claude.agent(use("Read", file_path="auth.py"), confirm("ttl"), *edits, [], confirm("ttl"), agent=options)

    async def overwrite(ctx):
        assert (file.read_text(), ctx.knows("ttl")) == ("ttl = 60\n", True)
        file.write_text("ttl = 1\n")

    run = claude.run([Task("t", agent), Task("other", overwrite, after=["t"])])
    assert [[each.task for each in round.outcomes] for round in run.rounds] == [["t"], ["other"], ["t"]]
    assert (run.status, decisions(run, "t")) == ("complete", [("fresh_summary", "file_changed")])
    assert "ttl = 30" not in agent.model.requests[-1]


def test_an_effect_that_failed_is_not_run_again_and_ends_the_attempt(claude):
    charges = []

    async def charge():
        charges.append(1)
        await explode()

    result = first_outcome(claude, claude.agent(*[use("charge")] * 3, tools=[charge], effects=["charge"]))
    assert (charges, result.error.unknown_effects) == ([1], ["charge"])


def test_an_effect_that_claude_code_gave_up_on_may_have_happened(claude):
    agent = claude.agent(use("hang"), tools=[hang], effects=["hang"], agent={"env": {"MCP_TOOL_TIMEOUT": "1000"}})
    assert [effect.status for effect in claude.run([Task("t", agent, timeout=30)]).summary.effects] == ["unknown"]
    assert len(agent.model.requests) == 2


def test_an_effect_that_was_refused_permission_did_not_happen(claude):
    agent = claude.agent(use("ping"), tools=[ping], effects=["ping"], agent={"allowed_tools": []})
    assert claude.run([Task("t", agent)]).summary.effects == []
    assert "PONG" not in agent.model.requests[-1]


def test_the_users_own_hooks_still_run(claude):
    seen = []

    async def hook(event, *_):
        seen.append(event["tool_name"])
        return {}

    hooks = {"PreToolUse": [sdk.HookMatcher(hooks=[hook])]}
    claude.run([Task("t", claude.agent(use("ping"), tools=[ping], agent={"hooks": hooks}))])
    assert (seen, len(hooks["PreToolUse"])) == (["mcp__desk__ping"], 1)


def test_a_deleted_transcript_gives_way_to_the_summary(claude, tmp_path):
    agent = claude.agent([use("ping"), confirm("a")], tools=[ping])

    async def tidy(ctx):
        shutil.rmtree(tmp_path / "machine/config/projects")

    tasks = [Task("t", agent), Task("tidy", tidy, after=["t"]), Task("u", agent, after=["tidy"], session="t")]
    assert outcome(claude.run(tasks), "u").status == "complete"
    assert "Fact a" in agent.model.requests[-1] and "PONG" not in agent.model.requests[-1]


def test_a_path_in_a_claim_stays_text(claude, tmp_path):
    (tmp_path / "notes.txt").write_text("PRIVATE")
    agent = claude.agent(agent={"tools": ["Read"]})

    async def body(ctx):
        ctx.confirm("where", f"See @{tmp_path}/notes.txt for more")
        await agent(ctx)

    claude.run([Task("t", body)])
    assert "notes.txt" in agent.model.requests[0] and "PRIVATE" not in agent.model.requests[0]


def test_it_counts_the_context_and_returns_the_result_under_trio_too(claude):
    pytest.importorskip("trio")
    agent, seen = claude.agent(use("ping"), say("All well.", input_tokens=5000), tools=[ping]), []

    async def body(ctx):
        seen.extend([(await agent(ctx)).result, ctx.tokens])

    anyio.run(relevo.coordinate, [Task("t", body)], backend="trio")
    assert seen == ["All well.", 5010]


@pytest.mark.parametrize("options", [{"resume": "abc"}, {"continue_conversation": True}, {"mcp_servers": "mcp.json"}])
def test_options_that_the_adapter_must_control_are_refused(claude, options):
    with pytest.raises(relevo.InputError, match=next(iter(options))):
        claude.agent(agent=options)
