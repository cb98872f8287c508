"""`relevo.tool` and `relevo.current`."""

import inspect
import runpy
import threading
from functools import partial

import anyio
import pytest
from kit import ROOT, outcome
from mock_providers import MockProvider, anthropic_client, fail, say, use

import relevo
from relevo import Task


@relevo.tool(source="file:{path}")
async def read(path, limit=10):
    """Reads a file."""
    return f"text of {path}"


def test_outside_a_task_a_tool_just_runs_and_keeps_its_signature():
    assert anyio.run(read, "a") == "text of a" and relevo.current() is None
    assert (read.__name__, read.__doc__, str(inspect.signature(read))) == ("read", "Reads a file.", "(path, limit=10)")


def test_a_use_at_any_depth_is_a_call_of_the_current_task():
    async def helper():
        return relevo.current().task + ": " + await read(path="a")

    async def body(ctx):
        return await helper()

    done = outcome(relevo.simulate([Task("t", body)]), "t")
    assert done.answer == "t: text of a"
    assert done.observations == [
        relevo.Observation(tool="read", source="file:a", arguments='{"path":"a","limit":10}', result="text of a")
    ]


def test_an_effect_is_the_same_however_its_arguments_are_passed():
    paid = []

    class Bank:
        @relevo.tool(effect=True)
        def pay(self, cents, account="main"):
            paid.append((cents, threading.current_thread() is threading.main_thread()))

    bank = Bank()

    async def body(ctx):
        await (bank.pay(5) if ctx.attempt == 1 else bank.pay(account="main", cents=5))
        await read("a")

    run = relevo.simulate([Task("t", body)], faults=["t:crash@read"])
    assert (run.status, paid, run.warnings) == ("complete", [(5, False)], [])


def test_bad_arguments_leave_no_effect_unknown():
    @relevo.tool(effect=True)
    async def pay(cents):
        pass

    async def body(ctx):
        await pay(euros=1)

    assert relevo.simulate([Task("t", body)]).summary.effects == []


def test_an_error_names_the_innermost_call():
    @relevo.tool
    async def research():
        await read("a")

    async def body(ctx):
        await research()

    for kind in ("hang", "crash"):
        assert outcome(relevo.simulate([Task("t", body)], faults=[f"t:{kind}@read"]), "t").error.where.tool == "read"


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_deadline_abandons_a_thread_and_a_retry_beside_it_is_warned_of(backend):
    release = threading.Event()

    @relevo.tool(timeout=0.3)  # Long enough for the thread to start on a busy machine.
    def wait(attempt):
        if attempt == 1:
            release.wait(30)

    async def body(ctx):
        await wait(ctx.attempt)

    run = anyio.run(relevo.coordinate, [Task("t", body)], backend=backend)
    release.set()
    assert outcome(run, "t").error.kind == "timeout" and "may still be running" in run.warnings[0]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"source": "file:{pth}"}, "unknown argument 'pth'"),
        ({"effect": "pay:{}"}, "a field with no name"),
        ({"source": "file:{path"}, "is no template"),
        ({"source": 3}, "is no name"),
    ],
)
def test_a_bad_template_is_refused_at_once(terms, message):
    with pytest.raises(relevo.InputError, match=message):
        relevo.tool(lambda path: None, **terms)


def test_the_example_loop_recovers_over_a_real_client_and_refunds_once(capsys):
    pytest.importorskip("anthropic")
    make_tasks = runpy.run_path(ROOT / "scripts/own_loop.py")["make_tasks"]
    turns = use("look_up", order="7"), use("refund", order="7")
    with MockProvider(*turns, fail(429, retry_after=0), *turns, say("Done.").but(input_tokens=900)) as api:
        run = anyio.run(partial(relevo.coordinate, make_tasks(anthropic_client(api.url).messages.create)))
    assert (outcome(run, "support").error.kind, outcome(run, "support", 2).answer) == ("rate_limit", "Done.")
    assert capsys.readouterr().out.count("refunding") == 1 and run.metrics.tokens >= 900 and not api.rejected


@pytest.mark.parametrize(
    ("terms", "value"),
    [({"effect": "pay:{x}"}, object()), ({"effect": "pay:{x}"}, {"a"}), ({"source": "file:{x}"}, ["a"])],
)
def test_an_argument_that_makes_no_name_is_refused_before_the_tool_runs(terms, value):
    ran = []

    async def body(ctx):
        await relevo.tool(lambda x: ran.append(x), **terms)(value)

    assert "`x`" in outcome(relevo.simulate([Task("t", body)]), "t").error.message and not ran


def test_a_method_is_known_whatever_it_calls_its_object():
    class Shop:
        charges = 0

        @relevo.tool(effect=True)
        async def charge(shop, order):
            shop.charges += 1

    shop = Shop()

    async def body(ctx):
        await shop.charge("a")
        await ctx.call("look", anyio.sleep, 1)

    run = relevo.simulate([Task("t", body)], faults=["t:rate_limit@look"])
    assert (shop.charges, run.status) == (1, "complete")
