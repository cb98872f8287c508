"""Old work never passes for new."""

from functools import partial
from pathlib import Path

import anyio
import pytest

import relevo
from relevo import InputError, Task

pytestmark = pytest.mark.usefixtures("cli")


def day(*tasks, **options):
    return anyio.run(partial(relevo.coordinate, tasks, store="run.db", **options))


async def note(ctx):
    ctx.confirm(ctx.task)


def test_a_new_goal_needs_new_ids():
    day(Task("book", note), goal="Book Paris")
    with pytest.raises(InputError, match="book's work for another goal, 'Book Paris'"):
        day(Task("book", note), goal="Book Rome")
    assert day(Task("book", note)).summary.goal == "Book Paris"
    assert day(Task("book-rome", note), goal="Book Rome").status == "complete"


def test_a_new_prompt_needs_a_new_id():
    agent = pytest.importorskip("pydantic_ai").Agent(pytest.importorskip("pydantic_ai.models.test").TestModel())
    from relevo.adapters.pydantic_ai import adapt

    for _ in range(2):
        assert day(Task("t", adapt(agent, "Look at order 7"))).status == "complete"
    with pytest.raises(InputError, match="another prompt"):
        day(Task("t", adapt(agent, "Look at order 8")))


async def answer(question, ctx):
    return question


@pytest.mark.parametrize("faults", [[], ["lead:crash@2"]])
@pytest.mark.parametrize(("second", "status"), [("order 7", "complete"), ("order 8", "partial")])
def test_a_second_question_to_a_subtask_needs_a_new_id(second, status, faults):
    async def lead(ctx):
        for step, question in enumerate(("order 7", second)):
            if not ctx.knows(step):
                await ctx.call("think", anyio.sleep, 0)
                [outcome] = await ctx.delegate([Task("billing", partial(answer, question))])
                ctx.confirm(step, outcome.answer)

    run = relevo.simulate([Task("lead", lead)], faults=faults)
    assert run.status == status
    assert status == "complete" or "a new id" in run.summary.last_error.message


def test_an_answer_is_given_again_when_its_file_changes_though_its_claims_stand():
    async def body(ctx):
        ctx.confirm("asked", because=[])
        return await ctx.call("read", anyio.Path("ttl").read_text, source="file:ttl")

    for text in ("30", "900"):
        Path("ttl").write_text(text)
        assert day(Task("t", body)).rounds[-1].outcomes[0].answer == text


def test_a_run_whose_answer_stays_stale_is_not_complete():
    async def body(ctx):
        await ctx.call("read", anyio.sleep, 0, source="log:app")
        return "Nothing is wrong"

    run = relevo.simulate([Task("t", body)], events=[{"after_round": n, "change": "log:app"} for n in range(1, 5)])
    assert (len(run.rounds), run.status) == (4, "failed")


def test_constraints_replace_only_those_from_the_same_giver():
    with relevo.Session("audit", constraints=["Read only"], store="run.db"):
        pass
    day(Task("monday", note), constraints=["Spend at most $500", "Be brief"])
    day(Task("tuesday", note), constraints=["Spend at most $100", "Be brief"])
    assert day(Task("wednesday", note)).summary.constraints == ["Read only", "Be brief", "Spend at most $100"]


@pytest.mark.parametrize("policy", [None, "default", "rewind", "cost-aware"])
@pytest.mark.parametrize("how", ["fork", "follow"])
def test_a_session_goes_on_with_nothing_stale(how, policy):
    session = relevo.Session("debug")
    for name, text in {"a": "kept", "b": "TTL = 30"}.items():
        Path(name).write_text(text)
        session.observe(f"file:{name}")
        session.remember(text)
        session.confirm(name, "seen", because=[f"file:{name}"])
    Path("b").write_text("TTL = 900")
    decision = session.decision(policy=policy or "default") if policy or how == "follow" else None
    session = session.fork("x") if how == "fork" else session.follow(decision)
    assert "TTL = 30" not in session.history and session.knows("a")
    assert policy != "rewind" or session.history == ["kept"]


def test_answers_are_work():
    async def crash(ctx):
        raise RuntimeError("boom")

    tasks = [Task("a", partial(answer, "Paris")), Task("b", crash, max_attempts=1)]
    assert relevo.simulate(tasks).status == "partial"
    run = relevo.simulate([Task("lead", lambda ctx: ctx.delegate(tasks))])
    assert (run.status, run.rounds[-1].outcomes[0].status) == ("partial", "partial")


def test_a_blocking_body_stops_the_run_at_its_first_use():
    ran = []
    with pytest.raises(InputError, match="the body of a is not async"):
        day(Task("a", ran.append), Task("b", ran.append))
    assert len(ran) == 1


@pytest.mark.parametrize("is_partial", [False, True])
def test_a_body_that_is_built_with_another_question_needs_a_new_id(is_partial):
    async def answer(ctx, question):
        return f"An answer to {question}"

    def ask(question):
        return Task("ask", partial(answer, question=question) if is_partial else lambda ctx: answer(ctx, question))

    assert [day(ask("Where is Lima?")).status for _ in range(2)] == ["complete", "complete"]
    with pytest.raises(InputError, match="another prompt"):
        day(ask("Where is Quito?"))


@relevo.tool(source="file:{path}")
async def read(path):
    return Path(path).read_text()


def test_an_answer_that_is_data_is_kept_and_goes_stale():
    async def lines(ctx):
        return (await read("a")).split()

    for text in ("old", "new"):
        Path("a").write_text(text)
        assert day(Task("t", lines)).rounds[-1].outcomes[0].answer == f'["{text}"]'


def test_a_claim_that_a_file_is_missing_goes_stale_when_it_appears():
    async def look(ctx):
        try:
            ctx.confirm("config", await read("local.cfg"))
        except FileNotFoundError:
            ctx.confirm("config", "There is none")

    day(Task("t", look))
    Path("local.cfg").write_text("debug=1")
    assert [claim.text for claim in day(Task("t", look)).summary.confirmed] == ["debug=1"]


def test_a_session_does_not_resume_what_has_changed_since_its_decision():
    Path("a").write_text("old")
    session = relevo.Session("debug")
    session.observe("file:a")
    session.remember("old")
    decision = session.decision()
    Path("a").write_text("new")
    assert not session.follow(decision).history
