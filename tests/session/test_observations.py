"""What an outcome and a fresh session are given of what an agent saw and said."""

import anyio
from kit import outcome

import relevo
from relevo import Task

FRESH = {"policy": "always-fresh"}


@relevo.tool(source="file:{path}")
async def read(path, size=1):
    await anyio.sleep(1)
    return f"text of {path}" * size


def results(holder):
    return [each.result for each in holder.observations]


async def reads_three(ctx):
    for path in "abc":
        await read(path)
    return "all is well"


def test_observations_go_up_through_a_parent_that_times_out():
    async def lead(ctx):
        await ctx.delegate([Task("w", reads_three)])

    first = outcome(relevo.simulate([Task("lead", lead, timeout=10)], faults=["lead/w:hang@3"]), "lead")
    assert (first.status, results(first), first.answer) == ("failed", ["text of a", "text of b"], None)


def test_a_fresh_session_is_given_only_what_is_still_valid():
    prompts = []

    async def body(ctx):
        prompts.append(ctx.summary.text)
        if ctx.attempt == 1:
            await reads_three(ctx)
            ctx.changed("file:a")
            raise RuntimeError("lost")

    relevo.simulate([Task("t", body)], **FRESH)
    assert "text of b" in prompts[1] and "text of a" not in prompts[1]


def test_observations_are_bounded_and_a_cut_one_says_so():
    summaries = []

    async def body(ctx):
        summaries.append(ctx.summary)
        for n in range(300 if ctx.attempt == 1 else 0):
            await read(n, size=1000)

    first = outcome(relevo.simulate([Task("t", body)], faults=["t:crash@300"], **FRESH), "t")
    assert len(first.observations) == 200 and first.observations[-1].source == "file:298"
    assert all(len(result) == 2000 and "cut from" in result for result in results(first))
    assert 6000 < sum(map(len, results(summaries[1]))) <= 12_000


def test_a_plain_call_keeps_its_result_only_when_asked():
    async def echo(text):
        return text

    async def body(ctx):
        await ctx.call("echo", echo, "secret")
        await ctx.call("echo", echo, "kept", keep=True)
        await ctx.call("model", echo, "reply", keep=True)

    assert results(outcome(relevo.simulate([Task("t", body)]), "t")) == [None, "kept"]


def test_a_task_that_only_answered_runs_again_when_what_it_read_changes():
    async def edit(ctx):
        ctx.changed("file:b")

    run = relevo.simulate([Task("t", reads_three), Task("edit", edit, after=["t"])])
    assert outcome(run, "t", 2).answer == "all is well"


def test_the_terminal_and_the_report_show_them_as_text(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import relevo\n"
        "@relevo.tool(source='file:{path}')\n"
        "async def read(path): return '<b>seen</b>'\n"
        "async def body(ctx):\n"
        "    await read('a'); await read('b'); return '<i>said</i>'\n"
        "tasks = [relevo.Task('t', body)]\n"
    )
    shown = cli("run", f"{tmp_path}/mine.py:tasks", "--fault", "t:crash@2", "--report", f"{tmp_path}/run.html").output
    assert "saw file:a\n" in shown and 'answered "<i>said</i>"' in shown
    page = (tmp_path / "run.html").read_text()
    assert "&lt;b&gt;seen" in page and "&lt;i&gt;said" in page


def test_an_answer_that_may_be_out_of_date_is_given_again():
    async def study(ctx):
        ctx.confirm("a", await read("a"))

    async def mixed(ctx):
        ctx.confirm("b", await read("b"))
        return await read("a")

    async def report(ctx):
        return ctx.get("a").text

    tasks = [Task("study", study), Task("mixed", mixed), Task("report", report, after=["study"])]
    assert len(relevo.simulate(tasks).rounds) == 2
    run = relevo.simulate(tasks, events=[{"at": 5, "change": "file:a"}, {"after_round": 2, "pause": 10}])
    assert [[found.task for found in each.outcomes] for each in run.rounds[2:]] == [["study", "mixed"], ["report"]]
