"""What holds of every agent under the coordinator, whatever it is built on."""

from functools import partial
from pathlib import Path

import anyio
import pytest
from adapters.frameworks import confirm, expiring, explode, ping, use
from kit import decisions, keys, outcome

import relevo
from relevo import Task


async def read(path: str):
    return Path(path).read_text()


def test_five_of_five_facts_pass_a_coordinator_that_times_out_and_the_hung_call_is_blamed(framework):
    settled = []

    async def hang():
        settled.append("b")
        await anyio.sleep_forever()

    a = framework.agent([confirm("a1"), confirm("a2")])
    b = framework.agent([confirm("b1"), confirm("b2")], use("hang"), tools=[hang])
    c = framework.agent(confirm("c1"), use("explode"), tools=[explode])

    def noting(body):
        async def run(ctx):
            try:
                await body(ctx)
            finally:
                settled.append(ctx.task)

        return run

    async def fan_out(ctx):
        return await ctx.delegate([Task("a", noting(a)), Task("b", b), Task("c", noting(c), expects=["c1", "c2"])])

    lead = expiring(framework.agent(use("fan_out"), context_tools=[fan_out]), lambda: len(settled) == 3)
    top = framework.agent()
    run = framework.run([Task("lead", lead, max_attempts=1), Task("top", top, after=["lead"])])

    facts, result = {"a1", "a2", "b1", "b2", "c1"}, outcome(run, "lead")
    assert (result.status, keys(result.confirmed)) == ("partial", facts)
    assert (result.error.kind, result.error.where.task, result.error.where.tool) == ("timeout", "lead/b", "hang")
    assert [child.status for child in result.children] == ["complete", "partial", "partial"]
    assert all(f"Fact {key}" in top.model.requests[0] for key in facts)


def test_a_refuted_claim_reaches_the_next_request_only_as_a_discarded_premise(framework):
    first = framework.agent(
        confirm("ttl", because=[]),
        use("relevo_suppose", key="cause", text="EXPIRED TOKENS"),
        use("relevo_confirm", key="fix", text="RAISE THE TTL", because=["cause"]),
        use("relevo_refute", key="cause", why="it fails with a new token too"),
    )
    second = framework.agent()
    run = framework.run([Task("debug", first), Task("go-on", second, after=["debug"], session="debug")])

    assert decisions(run, "go-on") == [("fresh_summary", "hypothesis_refuted")]
    lines = second.model.requests[0].split("\\n")
    assert [line.split()[1] for line in lines if line.startswith("Discarded")] == ["[cause]", "[fix]"]
    assert not any(text in line for text in ("EXPIRED TOKENS", "RAISE THE TTL") for line in lines)
    assert any(line.startswith("Confirmed [ttl]") for line in lines)


def test_stale_tool_output_is_absent_from_the_next_request(framework, tmp_path):
    config = tmp_path / "config.txt"
    config.write_text("OLD CONTENT")
    reading = use("read", path=str(config))
    agent = framework.agent(
        *(reading, use("relevo_confirm", key="ttl", text="OLD CLAIM"), []),
        *(reading, confirm("ttl")),
        tools=[read],
        sources={"read": "file:{path}"},
    )

    async def edit(ctx):
        config.write_text("NEW CONTENT")

    run = anyio.run(relevo.coordinate, [Task("look", agent, expects=["ttl"]), Task("edit", edit, after=["look"])])

    assert decisions(run, "look") == [("fresh_summary", "file_changed")]
    before, after = agent.model.requests[2], agent.model.requests[3:]
    assert "OLD CONTENT" in before and "OLD CLAIM" in before
    assert not any("OLD C" in request for request in after)
    assert "NEW CONTENT" in after[-1]
    assert (run.status, [claim.text for claim in run.summary.confirmed]) == ("complete", ["Fact ttl"])


def test_forks_share_their_trunk_and_never_see_each_other_even_on_a_retry(framework):
    def branch(name, score):
        # The first attempt ends without its key, so the second goes on in the branch's own session.
        note = use("relevo_suppose", key=f"{name}-idea", text=f"ONLY IN {name}")
        return framework.agent(note, [], [confirm(name), use("relevo_score", score=score)])

    trunk, left, right = framework.agent(use("ping"), tools=[ping]), branch("left", 0.2), branch("right", 0.9)
    later = framework.agent()
    branches = [Task("left", left, expects=["left"]), Task("right", right, expects=["right"])]
    run = framework.run(
        [
            Task("trunk", trunk),
            Task("fix", alternatives=branches, after=["trunk"], session="trunk"),
            Task("later", later, after=["fix"], session="trunk"),
        ]
    )

    assert all("PONG" in request for agent in (left, right, later) for request in agent.model.requests)
    assert not any("ONLY IN right" in request for request in left.model.requests)
    assert not any("ONLY IN left" in request for request in (*right.model.requests, *later.model.requests))
    assert left.model.requests[2].count("left-idea") > 1  # In its history, and not just in the summary.
    assert keys(run.summary.confirmed) == {"right"}


def test_a_retry_resumes_the_conversation_and_does_not_repeat_an_effect(framework):
    tickets = []

    async def open_ticket(title: str):
        tickets.append(title)
        return f"TICKET-{len(tickets)}"

    opening = use("open_ticket", title="Slow checkout")
    agent = framework.agent(opening, [], opening, confirm("filed"), tools=[open_ticket], effects=["open_ticket"])
    run = framework.run([Task("file", agent, expects=["filed"])])

    assert (run.status, decisions(run, "file")) == ("complete", [("resume", "context_valid")])
    assert tickets == ["Slow checkout"]
    assert [agent.model.requests[n].count("TICKET-1") for n in (2, 3)] == [1, 2]


def test_a_conversation_and_its_effects_are_resumed_from_a_store(framework, tmp_path):
    pings = []

    async def page():
        pings.append(1)
        return {"sent": "PAGED"}

    def go_on(*turns, **options):
        agent = framework.agent(*turns, tools=[page], effects=["page"])
        tasks = [Task("t", agent, expects=["a"])]
        return anyio.run(partial(relevo.coordinate, tasks, store=tmp_path / "run.db", **options)), agent.model

    assert go_on(use("page"), max_rounds=1)[0].status == "failed"
    run, model = go_on(use("page"), confirm("a"))
    assert (run.status, pings) == ("complete", [1])
    assert [request.count("PAGED") for request in model.requests[:2]] == [1, 2]


@pytest.mark.parametrize("order", [1, -1], ids=["read-first", "claim-first"])
def test_a_claim_in_the_same_turn_as_a_read_rests_on_it(framework, order):
    async def look():
        await anyio.sleep(0.01)
        return "seen"

    async def change(ctx):
        ctx.changed("doc")

    if type(framework).__name__ == "Plain":
        pytest.skip("a plain agent has no turns")
    body = framework.agent([use("look"), confirm("k")][::order], tools=[look], sources={"look": "doc"})
    run = framework.run([Task("a", body), Task("b", change, after=["a"])], max_rounds=2)
    assert (keys(outcome(run, "a").confirmed), keys(run.summary.pending)) == ({"k"}, {"k"})


@pytest.mark.parametrize("flag", ["change", "refute"])
def test_a_rewound_agent_keeps_its_valid_turns_and_loses_the_rest(framework, tmp_path, flag):
    if type(framework).__name__ == "Plain":
        pytest.skip("a plain agent has no turns")
    # Too long for a summary, so the model has its end only if it has the conversation.
    (tmp_path / "a").write_text("." * 3000 + "STILL TRUE")
    (tmp_path / "b").write_text("UNTRUE")
    late = {"change": use("read", path=str(tmp_path / "b")), "refute": use("relevo_suppose", key="k", text="UNTRUE")}
    turns = use("read", path=str(tmp_path / "a")), late[flag], use("ping")
    first = framework.agent(*turns, tools=[read, ping], sources={"read": "file:{path}"})
    second, third = framework.agent(), framework.agent()

    async def retract(ctx):
        ctx.changed(f"file:{tmp_path / 'b'}") if flag == "change" else ctx.refute("k")

    tasks = [Task("s", first), Task("flag", retract, after=["s"]), Task("on", second, session="s", after=["flag"])]
    run = framework.run([*tasks, Task("last", third, session="s", after=["on"])], policy="rewind")
    assert "rewound" in [code for name in ("s", "on") for decision in decisions(run, name) for code in decision]
    for request in (second.model.requests[0], third.model.requests[0]):
        assert "STILL TRUE" in request and "UNTRUE" not in request.replace('(was: \\"UNTRUE', "")
