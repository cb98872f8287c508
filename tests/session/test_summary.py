from contextlib import suppress

import anyio
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import step, task

import relevo
from relevo import Task


def test_a_long_summary_keeps_every_constraint_some_of_each_section_and_counts_the_rest():
    guesses = [{"tool": "think", "supposes": f"h{n}"} for n in range(40)]
    scenario = {
        "constraints": [f"Rule {n}" for n in range(35)],
        "tasks": [task("a", *(f"k{n}" for n in range(100)), *guesses, step("last"))],
        "events": [{"after_round": 1, "refute": "h0", "why": "measured"}],
    }
    summary = relevo.simulate(scenario, faults=["a:denied@get_last"]).summary
    lines = [line for line in summary.text.splitlines() if not line.startswith("Constraint")]
    assert (len(lines), summary.text.count("Constraint"), len(summary.confirmed)) == (30, 35, 100)
    assert {line.split()[0] for line in lines} == {"Confirmed", "Unverified", "Discarded", "Pending", "Last", "Not"}
    assert lines[-1] == "Not shown: 87 confirmed, 26 unverified"


@settings(max_examples=60)
@given(st.text(st.characters() | st.sampled_from("\n\r\x1b\u2028\x85\ud800\udfff")))
def test_any_text_stays_on_its_own_line_and_in_valid_json(text):
    async def body(ctx):
        ctx.confirm(f"a{text}", text)
        ctx.suppose(f"b{text}", text, because=[f"a{text}"])
        ctx.refute(f"b{text}", text)
        raise relevo.ToolError("denied", text)

    run = relevo.simulate([Task("a", body)], constraints=[text], goal=f"g{text}")
    labels = [line.split()[0] for line in run.summary.text.splitlines()]
    assert labels == ["Goal:", "Constraint:", "Confirmed", "Discarded", "Pending", "Last"]
    assert "\x1b" not in run.summary.text
    assert relevo.Run.model_validate_json(run.model_dump_json()) == run


def test_an_attempt_is_handed_the_claims_and_gaps_of_all_the_tasks_before_it_and_no_others():
    seen = []

    def agent(name, **terms):
        async def body(ctx):
            seen.append(ctx.summary)
            ctx.confirm(name)

        return Task(name, body, max_attempts=1, **terms)

    relevo.simulate([agent("a", expects=["gap"]), agent("other"), agent("b", after=["a"]), agent("c", after=["b"])])
    assert ([claim.key for claim in seen[-1].confirmed], [item.key for item in seen[-1].pending]) == (
        ["a", "b"],
        ["gap"],
    )


def lines_of(summary, label):
    return [line for line in summary.text.splitlines() if line.startswith(label)]


def test_what_matters_comes_before_what_is_latest_in_every_section():
    async def body(ctx):
        ctx.confirm("cause")
        ctx.decide("plan", because=[])
        ctx.suppose("root")
        for n in range(40):
            ctx.confirm(f"fallen-{n}", because=["root"])
            ctx.confirm(f"trivial-{n}", because=[])
        ctx.refute("root", "measured")
        await ctx.call("read", anyio.sleep, 1, source="doc:a")
        for key in (*(f"stale-{n}" for n in range(40)), "wanted"):
            ctx.confirm(key, because=["doc:a"])
        ctx.changed("doc:a")
        for n in range(40):
            with suppress(Exception):
                await ctx.call("refund", anyio.sleep, 1, effect=f"refund:{n}")
        seen.append(ctx.summary)

    seen = []
    faults = [f"t:crash@{n}" for n in range(2, 14)]
    relevo.simulate([Task("t", body, expects=["cause", "wanted"], max_attempts=1)], faults=faults)
    text = seen[0].text
    assert len(text.splitlines()) == 30 and all(f"[{key}]" in text for key in ("cause", "plan", "root", "wanted"))
    assert lines_of(seen[0], "Unknown") == [
        f"Unknown whether done, do not repeat: refund by t (refund:{n})" for n in range(12)
    ]


def test_an_effect_without_a_key_is_named_by_its_arguments_or_else_by_its_source_and_call():
    @relevo.tool(effect=True)
    async def refund(order):
        await anyio.sleep(1)

    async def body(ctx):
        await ctx.call("write", anyio.sleep, 1, effect=True, source="doc:a")
        await refund(1001)
        await refund(1002)

    assert (
        relevo.simulate([Task("t", body)], faults=["t:lost_reply@3"]).summary.text.count('refund by t ({"order":100')
        == 2
    )
    assert lines_of(relevo.simulate([Task("t", body)]).summary, "Done")[0].endswith("(doc:a, call 1 of attempt 1)")


def test_the_arguments_of_an_edit_are_not_shown_once_its_source_has_changed():
    @relevo.tool(effect=True, source="doc:a")
    async def write(text):
        pass

    async def body(ctx):
        await write("TTL = 30")
        assert "TTL = 30" in ctx.summary.text
        ctx.changed("doc:a")

    run = relevo.simulate([Task("t", body)])
    assert run.status == "complete" and "(doc:a, call 1 of attempt 1)" in run.summary.text


def test_a_summary_has_the_effects_of_its_whole_session_but_not_of_a_rival_branch():
    seen = {}

    def agent(name, delay=0, **terms):
        async def body(ctx):
            await anyio.sleep(delay)
            seen[name] = {effect.key for effect in ctx.summary.effects}
            await ctx.call("send", anyio.sleep, 1, effect=name)

        return Task(name, body, **terms)

    branches = Task("c", alternatives=[agent("one"), agent("two", 5)], session="a")
    relevo.simulate([agent("a"), agent("apart"), agent("b", session="a"), branches])
    assert (seen["b"], seen["two"]) == ({"a"}, {"a", "b"})


def test_a_stale_claims_line_names_every_source_to_read_again():
    session = relevo.Session("s")
    for name in "abc":
        session.observe(f"doc:{name}")
    session.confirm("first", because=["doc:a"])
    session.confirm("all", because=["first", "doc:b", "doc:c"])
    session.changed("doc:a", "edited")
    session.changed("doc:b")
    assert lines_of(session.summary, "Pending") == [
        "Pending [first] check again: read doc:a again, as it changed: edited",
        "Pending [all] check again: read doc:a and doc:b again, as they changed",
    ]


def test_a_discarded_claim_is_not_quoted_and_is_told_apart_from_its_replacement():
    session = relevo.Session("s")
    session.confirm("cause", "AUTH")
    session.refute("cause", "measured")
    assert (session.summary.text, session.summary.discarded[0].text) == ("Discarded [cause] refuted: measured", "AUTH")
    session.confirm("cause", "POOL", replaces=True)
    assert "earlier answer" in lines_of(session.summary, "Discarded")[0]
