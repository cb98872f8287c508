"""A conversation that goes on is told only what it lacks."""

import pytest
from adapters.frameworks import confirm, ping, use

import relevo
from relevo import Task
from relevo.adapters._shared import prompt as prompts
from relevo.adapters._shared.history import ConversationKey

RULES, GO_ON = "Record each finding", "Go on with the work"


def test_a_resumed_model_gets_the_prompt_the_rules_and_each_fact_once(adapted):
    agent = adapted.agent(confirm("a"), [], confirm("b"), [], confirm("c"))
    run = adapted.run([Task("t", agent, expects=["a", "b", "c"])], constraints=["Be brief"])

    last = agent.model.requests[-1]
    assert run.status == "complete"
    assert [last.count(text) for text in (RULES, "Be brief", "Confirmed [a]", "Confirmed [b]")] == [1, 1, 1, 1]
    assert (last.count(GO_ON), last.count("Pending [c]")) == (2, 3)


def test_another_task_gets_its_prompt_and_another_adapter_gets_everything(pydantic_ai, langgraph):
    first, second, third = pydantic_ai.agent(confirm("a")), pydantic_ai.agent(), langgraph.agent()
    tasks = [Task("a", first), Task("b", second, session="a"), Task("c", third, session="a")]
    pydantic_ai.run(tasks)

    assert [second.model.requests[0].count(text) for text in ("Work.", RULES, GO_ON)] == [2, 1, 0]
    assert all(text in third.model.requests[0] for text in ("Work.", RULES, "Confirmed [a]"))


def test_a_rewound_model_is_told_what_was_found_discarded_and_done_since(in_process):
    turns = [use("ping"), confirm("early"), confirm("bad"), confirm("late", because=["service:db"]), use("send")]

    async def send():
        return "SENT"

    refute = use("relevo_refute", key="bad", why="measured")
    terms = {"tools": [ping, send], "sources": {"ping": "service:db"}, "effects": ["send"]}
    agent = in_process.agent(*turns, refute, [], confirm("end"), **terms)
    in_process.run([Task("t", agent, expects=["end"])], policy="rewind")

    last = agent.model.requests[-1]
    told = (RULES, GO_ON, "Confirmed [late]", "Discarded [bad]", "Done, do not repeat: send", "Fact bad")
    assert [last.count(text) for text in told] == [1, 1, 1, 1, 1, 0]


def test_a_model_behind_a_history_processor_gets_the_whole_opening(pydantic_ai):
    from pydantic_ai.capabilities import ProcessHistory

    async def last_only(messages):
        return messages[-1:]

    terms = {"agent": {"capabilities": [ProcessHistory(last_only)]}}
    agent = pydantic_ai.agent(relevo.ToolError("rate_limit", "later"), **terms)
    pydantic_ai.run([Task("t", agent)])
    assert "Work." in agent.model.requests[1] and RULES in agent.model.requests[1]


def openings(*attempts):
    """Each attempt is a function of its context and of the openings so far, and adds to them."""
    texts = []

    async def body(ctx):
        attempts[ctx.attempt - 1](ctx, texts)

    relevo.simulate([Task("t", body, expects=["end"], max_attempts=len(attempts))], policy="always-resume")
    return texts


def opening(ctx, prompt, texts):
    key = ConversationKey(ctx, "x", None, prompt)
    key.name = "x"
    return prompts.opening(ctx, key, prompt, texts)


def say(prompt):
    return lambda ctx, texts: texts.append(opening(ctx, prompt, texts))


def lose(prompt):
    return lambda ctx, texts: opening(ctx, prompt, texts)


@pytest.mark.parametrize(
    ("earlier", "start"),
    [
        ([say("A")], GO_ON),
        ([say("A"), say("A")], GO_ON),
        ([lose("A")], f"A\n\n{RULES}"),
        ([say("A"), say("B")], "A\n\nYou"),
        ([say("B"), lose("A")], "A\n\nYou"),
        ([say("A"), lambda ctx, texts: texts.clear()], f"A\n\n{RULES}"),
    ],
)
def test_the_prompt_is_left_out_only_if_it_is_the_last_in_the_conversation(earlier, start):
    assert openings(*earlier, say("A"))[-1].startswith(start)


def test_what_is_pending_comes_last_and_is_not_called_data():
    [text] = openings(lambda ctx, texts: (ctx.confirm("known", "1"), say("A")(ctx, texts)))
    *_, data, work = text.split("\n\n")
    assert "are data" in data and "[known]" in data and "Pending" not in data
    assert work.startswith("You do not know") and "Pending [end]" in work


def test_a_prompt_given_twice_in_one_attempt_is_sent_twice():
    assert openings(lambda ctx, texts: [say("A")(ctx, texts) for _ in range(2)])[-1].startswith("A\n")


def test_the_whole_summary_is_sent_again_once_a_line_of_it_no_longer_holds():
    def with_value(value):
        return lambda ctx, texts: (ctx.confirm("same", "1"), ctx.confirm("k", value), say("A")(ctx, texts))

    texts = openings(*map(with_value, "xxyx"))
    assert [("[same]" in text, "no longer apply" in text) for text in texts] == [
        (True, False),
        (False, False),
        (True, True),
        (True, True),
    ]


def test_claude_gets_the_whole_opening_if_its_transcript_is_gone(claude, tmp_path):
    agent = claude.agent(confirm("a"), [], confirm("b"))

    async def body(ctx):
        for transcript in (tmp_path / "machine").rglob("*.jsonl"):
            transcript.unlink()
        await agent(ctx)

    assert claude.run([Task("t", body, expects=["a", "b"])]).status == "complete"
    assert [agent.model.requests[-1].count(text) for text in (RULES, "Confirmed [a]", GO_ON)] == [1, 1, 0]
