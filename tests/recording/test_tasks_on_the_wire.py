"""Tasks over the providers' own clients: unmarked requests, faults, unfinished replies, tokens and replays."""

import asyncio
import json
import struct
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import pytest
from kit import outcomes
from mock_providers import MockProvider, fail, say, use
from wire_kit import watching

import relevo
from relevo import Task
from relevo.agents.calls import PendingCall
from relevo.agents.runtime import invoke
from relevo.agents.wire import Chunk, Request, Response, reply_of

openai = pytest.importorskip("openai")
httpx = pytest.importorskip("httpx")


def asker(server, *, marked=True, retries=0, client=openai.AsyncOpenAI):
    create = client(api_key="dummy", base_url=f"{server.url}/v1", max_retries=retries).chat.completions.create
    create = relevo.tool(create, name="model") if marked else create
    return lambda text="Hi", **more: create(model="m", messages=[{"role": "user", "content": text}], **more)


def once(body, **terms):
    return [Task("t", body, max_attempts=1, **terms)]


def go(tasks, **options):
    return anyio.run(partial(relevo.coordinate, tasks, **options))


def answering(ask):
    async def body(ctx):
        try:
            return (await ask()).choices[0].message.content
        except openai.APIError as error:
            return type(error).__name__

    return once(body)


@pytest.mark.parametrize("marked", [True, False])
def test_a_fault_raises_the_clients_own_exception_on_both_clocks(marked, record, replay):
    raised = {"denied": "PermissionDeniedError", "timeout": "APITimeoutError", "lost_reply": "APIConnectionError"}
    with MockProvider(say("Whole"), say("Lost")) as server:
        tasks = answering(asker(server, marked=marked))
        assert record(tasks).metrics.tool_calls == 1
        assert {kind: outcomes(go(tasks, faults=[f"t:{kind}"]))[0].answer for kind in raised} == raised
    assert {kind: outcomes(replay(tasks, faults=[f"t:{kind}"]))[0].answer for kind in raised} == raised
    assert outcomes(replay(tasks))[0].answer == "Whole"


@pytest.mark.parametrize("client", [openai.AsyncOpenAI, openai.OpenAI])
def test_a_fault_strikes_the_clients_repeats_in_virtual_time(client, record, replay):
    with MockProvider(say("Whole")) as server:
        tasks = answering(asker(server, retries=2, client=client))
        record(tasks)
    run = replay(tasks, faults=["t:rate_limit,retry_after=50"])
    assert (outcomes(run)[0].answer, round(run.metrics.seconds)) == ("RateLimitError", 100)
    assert outcomes(replay(tasks, faults=["t:hang"]))[0].error.kind == "timeout"


def test_an_outage_strikes_each_repeat_of_its_call_until_it_ends():
    async def body(ctx):
        while True:
            await ctx.call("wait", anyio.sleep, 10)
            with suppress(RuntimeError):
                return await ctx.call("wait", anyio.sleep, 1)

    assert relevo.simulate(once(body), faults=["t:crash@2,for=35s"]).metrics.seconds == 51


def test_an_unfinished_reply_holds_back_effects_until_a_finished_one_follows():
    ran = []
    pay = relevo.tool(lambda: ran.append("paid"), name="pay", effect=True)
    with MockProvider(say("Whole reply"), say("Whole reply"), say("Whole reply")) as server:
        ask = asker(server)

        async def careless(ctx):
            ctx.confirm("stop", (await ask()).choices[0].finish_reason)
            with pytest.raises(relevo.ToolError, match="pay was not run"):
                await pay()

        async def careful(ctx):
            while (await ask()).choices[0].finish_reason != "stop":
                pass
            await pay()

        [ended] = outcomes(go(once(careless), faults=["t:truncated"]))
        assert (ended.confirmed[0].text, ended.error.kind, ran) == ("length", "incomplete", [])
        assert (go(once(careful), faults=["t:truncated"]).status, ran) == ("complete", ["paid"])


def failures(run):
    return [(each.tool, each.kind) for each in outcomes(run)[-1].failed_calls]


@pytest.mark.parametrize(("later", "left"), [("Name it", [("model", "incomplete")]), ("Briefly: Write it", [])])
def test_a_cut_reply_stays_failed_until_it_is_asked_for_again(later, left):
    with MockProvider(say("Half").but(stop="length"), say("Whole")) as server:
        ask = asker(server, marked=False)

        async def body(ctx):
            await ask("Write it")
            await ask(later)

        assert failures(go(once(body), store="run.db")) == left
    assert [each.kind for each in go(once(body), store="run.db").summary.failed_calls] == [kind for _, kind in left]


@pytest.mark.parametrize(("reply", "kind"), [(fail(500), "crash"), (say("Half").but(stop="length"), "incomplete")])
def test_a_request_that_fails_inside_a_tool_is_a_failed_call_in_its_replay_too(reply, kind, record, replay):
    with MockProvider(reply) as server:

        @relevo.tool
        async def sum_up():
            with suppress(openai.APIError):
                await asker(server, marked=False)()

        real = record(tasks := once(lambda ctx: sum_up()))
    again = replay(tasks)
    assert failures(real) == failures(again) == [("sum_up", kind)]
    assert (again.status, again.metrics.tokens, again.metrics.correct) == (real.status, real.metrics.tokens, False)


def test_a_garbled_or_broken_reply_is_a_failed_call_if_it_is_swallowed(record, replay):
    async def body(ctx):
        with suppress(Exception):
            await ask(stream=False)
        with suppress(Exception):
            [each async for each in await marked("More", stream=True)]

    with MockProvider(say("One"), say("One two three")) as server:
        ask, marked = asker(server, marked=False), asker(server)
        record(once(body))
    assert failures(replay(once(body), faults=["t:malformed@1"])) == [("model", "malformed")]
    [broken] = outcomes(replay(once(body), faults=["t:broken_stream@2"]))[0].failed_calls
    assert broken.kind == "crash" and "More" in broken.arguments and "Omit" not in broken.arguments


def test_a_request_in_a_pools_job_is_seen(record, replay):
    async def body(ctx):
        return (await asyncio.get_running_loop().run_in_executor(None, ask)).choices[0].message.content

    with MockProvider(say("Whole")) as server:
        ask = asker(server, marked=False, client=openai.OpenAI)
        assert record(once(body)).metrics.tokens == 110
    assert outcomes(replay(once(body)))[0].answer == "Whole"


def test_a_stream_that_ends_with_no_stop_reason_is_unfinished():
    body = b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\ndata: [DONE]\n\n'
    stream = Response(200, {"content-type": "text/event-stream"}, (Chunk(0, body),), ending="silence")

    async def work(ctx):
        return str([each async for each in await asker(server)(stream=True)])

    with MockProvider() as server, watching(stream):
        assert outcomes(go(once(work)))[0].error.kind == "malformed"


def test_an_unmarked_request_for_another_id_is_off_the_recording_and_one_with_another_time_is_not(record, replay):
    def tasks(order):
        async def body(ctx):
            async with httpx.AsyncClient(verify=False) as client:
                await client.post("http://127.0.0.1:1/refund", json={"order": order, "at": time.time()})

        return once(body)

    with watching(Response(200)):
        record(tasks("550e8400-e29b-41d4-a716-446655440001"))
    assert replay(tasks("550e8400-e29b-41d4-a716-446655440001")).status == "complete"
    assert "lacks 11111111-" in outcomes(replay(tasks("11111111-e29b-41d4-a716-446655440001")))[0].error.message


def test_a_stream_counts_its_tokens_and_can_be_cut(record, replay):
    with MockProvider(say("One two three four")) as server:
        ask = asker(server)

        async def body(ctx):
            stream = await ask(stream=True, stream_options={"include_usage": True})
            return "".join([each.delta.content or "" async for chunk in stream for each in chunk.choices])

        real = record(once(body))
    assert replay(once(body)).metrics.tokens == real.metrics.tokens > 0
    [cut] = outcomes(replay(once(body), faults=["t:cut_stream"]))
    assert (cut.answer, cut.error.kind) == ("One two t", "malformed")


def test_a_request_that_the_agent_counts_itself_is_counted_once():
    async def body(ctx):
        ctx.spend((await asker(server, marked=False)()).usage.total_tokens)
        return str(ctx.tokens)

    with MockProvider(say("Fine")) as server:
        run = go(once(body))
    assert (outcomes(run)[0].answer, run.metrics.tokens) == ("110", 110)


def test_a_fresh_context_that_overflows_at_once_is_not_retried(record, replay):
    with MockProvider(use("look"), say("Done")) as server:
        ask = asker(server, marked=False)

        async def body(ctx):
            await ask("Plan")
            await ask("Write it all up")

        record([Task("t", body)])
    first, second = (replay([Task("t", body)], faults=[f"t:overflow@{call}"]) for call in (1, 2))
    assert ([each.error.retryable for each in outcomes(first)], second.status) == ([False], "complete")
    found = relevo.explore([Task("t", body)], recording="rec.jsonl", runs=0)
    assert (found.ok, found.off_recording, "truncated" in found.coverage.faults) == (True, 0, True)


@pytest.mark.parametrize(("effect", "raised"), [(False, "429 7"), (True, "ToolError")])
def test_a_tool_with_requests_is_struck_on_the_wire_unless_it_is_an_effect(effect, raised, record, replay):
    ran = []
    with MockProvider(say("Fine")) as server:

        @relevo.tool(effect=effect)
        async def post():
            ran.append(1)
            async with httpx.AsyncClient(verify=False) as client:
                data = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
                return (
                    (await client.post(f"{server.url}/v1/chat/completions", json=data)).raise_for_status().status_code
                )

        async def body(ctx):
            try:
                return str(await post())
            except httpx.HTTPStatusError as error:
                return f"{error.response.status_code} {error.response.headers['retry-after']}"
            except relevo.ToolError:
                return "ToolError"

        record(once(body))
    assert (outcomes(replay(once(body)))[0].answer, ran) == ("200", [1])
    assert outcomes(replay(once(body), faults=["t:rate_limit,retry_after=7"]))[0].answer == raised


def test_a_recorded_error_is_raised_by_the_real_client(record, replay):
    with MockProvider(fail(429, retry_after=3)) as server:
        ask = asker(server)

        async def body(ctx):
            with pytest.raises(openai.RateLimitError) as raised:
                await ask()
            return f"{raised.value.response.headers['retry-after']} {raised.value.body}"

        real = outcomes(record(once(body)))[0].answer
    assert outcomes(replay(once(body)))[0].answer == real and "dummy" not in Path("rec.jsonl").read_text()


def test_an_answer_waits_for_the_effects_that_came_before_it(record, replay):
    order = ["paid"]
    status = relevo.tool(lambda: order[-1], name="status")
    refund = relevo.tool(lambda: order.append("refunded"), name="refund", effect=True)

    async def body(ctx):
        if await status() == "paid":
            await refund()
        return await status()

    record([Task("t", body)])
    run = replay([Task("t", body)], faults=["t:rate_limit@refund"])
    assert (outcomes(run)[-1].answer, [effect.status for effect in run.summary.effects]) == ("refunded", ["done"])


def test_a_run_recorded_across_an_approval_replays_across_it(record, replay, cli):
    approved = []

    @relevo.tool
    async def deploy():
        if not approved:
            raise relevo.ToolError("denied", "it needs approval")
        return "deployed"

    tasks = [Task("t", lambda ctx: deploy())]
    for run, store in ((record, "real.db"), (replay, "replay.db")):
        assert run(tasks, store=store).status == "failed"
        approved.append(True)
        assert cli("session", "retry", "t", "--store", store).exit_code == 0
        assert outcomes(run(tasks, store=store))[-1].answer == "deployed"
    assert [each.answer for each in outcomes(replay(tasks))] == [None, "deployed"]
    assert replay(tasks, faults=["t:denied"]).status == "failed"
    assert relevo.explore(tasks, recording="rec.jsonl", runs=0).ok


@pytest.mark.parametrize("marked", [True, False])
def test_two_users_of_one_url_get_their_own_answers_after_a_restart(marked, record, replay):
    with MockProvider() as server, watching(*(Response(200, chunks=(Chunk(0, name),)) for name in (b"ann", b"bob"))):

        async def get(headers):
            async with httpx.AsyncClient(verify=False) as client:
                return (await client.get(f"{server.url}/me", headers=headers)).text

        async def body(ctx):
            me = relevo.tool(get) if marked else get
            names = [await me({"Authorization": f"Bearer {name * 9}"}) for name in ("ann", "bob")]
            await ctx.call("report", anyio.sleep, 0)
            return " ".join(names)

        record([Task("t", body)])
    assert outcomes(replay([Task("t", body)], faults=["t:crash@report"]))[-1].answer == "ann bob"
    assert "annann" not in Path("rec.jsonl").read_text()


def test_a_server_tools_summed_usage_is_not_the_size_of_the_context():
    request = Request("POST", "https://api.anthropic.com/v1/messages", body=b'{"model": "m", "messages": []}')
    body = {"content": [{"type": "server_tool_use"}], "stop_reason": "end_turn", "usage": {"input_tokens": 90_000}}
    reply = reply_of(request, Response(200, chunks=(Chunk(0, json.dumps(body).encode()),)))

    async def work(ctx):
        call = PendingCall("model", anyio.sleep, (0,), read_reply=lambda _: reply)
        await invoke(ctx, call)
        raise relevo.ToolError("crash", retry_after=0)

    run = relevo.simulate([Task("t", work, max_attempts=2)], settings={"policy.max_context_tokens": 50_000})
    assert (run.rounds[1].decisions[0].action, run.metrics.tokens) == ("resume", 180_000)


def test_a_bedrock_stream_is_read():
    events = [
        {"contentBlockIndex": 0, "delta": {"text": "Hi"}},
        {"stopReason": "max_tokens"},
        {"usage": {"inputTokens": 5, "outputTokens": 1, "cacheReadInputTokens": 100}},
    ]
    frames = [
        struct.pack(">III", len(data) + 16, 0, 0) + data + bytes(4) for data in map(str.encode, map(json.dumps, events))
    ]
    request = Request("POST", "http://127.0.0.1/model/m/converse-stream", body=b'{"messages": []}')
    headers = {"content-type": "application/vnd.amazon.eventstream"}
    reply = reply_of(request, Response(200, headers, (Chunk(0, b"".join(frames)),)))
    assert (reply.text, reply.finished, reply.usage.input, reply.provider) == ("Hi", False, 105, "aws.bedrock")
