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
