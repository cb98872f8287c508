"""What a replay answers, and what it refuses to."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from pathlib import Path

import anyio
import pytest
from kit import outcome, outcomes

import relevo
from relevo import Task


@dataclass
class Order:
    id: int
    tags: set


class OutOfStockError(KeyError):
    def __init__(self, item, *, left):
        super().__init__(item)
        self.left = left


def texts(run):
    return {claim.key: claim.text for claim in run.summary.confirmed}


def test_results_and_exceptions_come_back_with_their_types_and_no_tool_runs(record, replay):
    ran = []

    @relevo.tool
    def fetch(id):
        ran.append(id)
        if id == 2:
            raise OutOfStockError("tea", left=0)
        return Order(id, {"new"})

    async def body(ctx):
        ctx.confirm("order", repr(await fetch(1)))
        try:
            await fetch(id=2)
        except OutOfStockError as error:
            ctx.confirm("error", f"{error} {error.left}")

    real = record([Task("t", body)])
    assert texts(replay([Task("t", body)])) == texts(real) and len(texts(real)) == 2 and ran == [1, 2]


def test_calls_alike_are_answered_in_order_and_then_the_last_is_repeated(record, replay):
    class Job:
        polls = 0

        @relevo.tool
        async def poll(self):
            self.polls += 1
            return str(self.polls)

    def tasks(times):
        async def body(ctx):
            job = Job()
            return "".join([await job.poll() for _ in range(times)])

        return [Task("t", body)]

    record(tasks(3))
    assert outcome(replay(tasks(5)), "t").answer == "12333"


def test_calls_that_differ_only_in_a_closure_are_told_apart(record, replay):
    def tasks(names):
        async def body(ctx):
            found = ""
            for name in names:

                async def read(name=name):
                    return name

                found += await ctx.call("read", read)
            return found

        return [Task("t", body)]

    record(tasks("abc"))
    assert outcome(replay(tasks("abc"), faults=["t:crash@3"]), "t", 2).answer == "abc"
    assert "off the recording" in outcome(replay(tasks("abd")), "t").error.message


def test_leaving_the_recording_ends_the_attempt_whatever_is_caught_and_leaves_no_effect_unknown(record, replay):
    def tasks(order):
        async def body(ctx):
            try:
                await ctx.call("pay", anyio.sleep, order, effect=True)
            except BaseException:
                return "swallowed"

        return [Task("t", body)]

    record(tasks(0))
    run = replay(tasks(1))
    [only] = outcomes(run)
    assert "pay [1] is off the recording" in only.error.message and run.summary.effects == []


def test_a_call_that_never_answered_times_out_again(record, replay):
    async def body(ctx):
        await ctx.call("wait", anyio.sleep, 30 if ctx.attempt == 1 else 0)

    tasks = [Task("t", body, timeout=0.05)]
    record(tasks)
    assert [each.error and each.error.kind for each in outcomes(replay(tasks))] == ["timeout", None]


def test_a_fault_injected_while_recording_is_not_recorded(record, replay):
    async def body(ctx):
        await ctx.call("a", anyio.sleep, 0)

    record([Task("t", body)], faults=["t:rate_limit,retry_after=0"])
    assert len(outcomes(replay([Task("t", body)]))) == 1


def test_a_source_changes_where_it_did(record, replay):
    @relevo.tool(source="file:{path}")
    async def read(path):
        return Path(path).read_text()

    @relevo.tool
    async def deploy():
        Path("a").write_text("new")

    async def study(ctx):
        ctx.confirm("a", await read("a"))

    async def other(ctx):
        await deploy()

    Path("a").write_text("old")
    tasks = [Task("study", study), Task("other", other, after=["study"])]
    record(tasks)
    Path("a").unlink()
    run = replay(tasks)
    assert (texts(run), len(run.rounds), run.ok) == ({"a": "new"}, 3, True)


def test_what_cannot_be_replayed_is_said_while_recording(record, replay):
    @relevo.tool
    async def connect():
        return object()

    @relevo.tool
    async def note():
        relevo.current().confirm("a")

    async def body(ctx):
        await note()
        await connect()

    first, second = record([Task("t", body)]).warnings
    assert "note records a claim" in first and "connect returned a" in second
    assert "cannot keep" in outcome(replay([Task("t", body)]), "t").error.message


def asker(*prompts):
    @relevo.tool(name="model")
    async def ask(prompt):
        return prompt.split()[-1].upper()

    async def body(ctx):
        return " ".join([await ask(f"Attempt {ctx.attempt}. Be brief and exact. {prompt}") for prompt in prompts])

    return [Task("t", body)]


def test_a_reworded_request_gets_the_reply_to_the_most_similar_one(record, replay):
    tasks = asker("Summarise a", "Summarise b")
    record(tasks)
    assert outcome(replay(tasks, faults=["t:crash@2"]), "t", 2).answer == "A B"
    assert "no request like this one" in outcome(replay(asker("Summarise c")), "t").error.message
    assert "if the prompt has changed" in replay(asker("Now summarise a")).warnings[0]


def chat(turns):
    @relevo.tool(name="model")
    async def ask(messages):
        return {"role": "assistant", "tool_calls": [{"id": "call_0"}]} if len(messages) < turns * 2 else None

    async def body(ctx):
        messages = [{"role": "user", "content": f"Attempt {ctx.attempt}\n" + "A long prompt. " * 20}]
        while reply := await ask(messages):
            messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "x" * 99}]
        return str(len(messages))

    return [Task("t", body)]


def test_a_server_that_gives_every_call_one_id_is_followed(record, replay):
    record(chat(3))
    assert outcome(replay(chat(3), faults=["t:crash@3"]), "t", 2).answer == "7"


def test_a_conversation_that_outruns_its_recording_ends(record, replay):
    record(chat(3))
    Path("rec.jsonl").write_text("".join(Path("rec.jsonl").read_text().splitlines(keepends=True)[:2]))
    assert "ends before this request" in outcome(replay(chat(3)), "t").error.message


@pytest.mark.parametrize("tokens", [("BTC", "ETH"), ("page-one-" + "x" * 20, "page-two-" + "x" * 20)])
def test_an_argument_called_token_still_tells_calls_apart(record, replay, tokens):
    @relevo.tool
    async def price(token):
        return tokens.index(token)

    async def body(ctx):
        return str([await price(token) for token in tokens])

    record([Task("t", body)])
    assert outcomes(replay([Task("t", body)], faults=["t:lost_reply@1"]))[-1].answer == "[0, 1]"
    assert "x" * 20 not in Path("rec.jsonl").read_text()


def test_collections_and_errors_keep_what_code_reads_of_them(record, replay):
    httpx = pytest.importorskip("httpx")

    async def count():
        return Counter("aab"), defaultdict(list, a=[1]), deque([1], 2)

    async def fetch():
        headers = {"retry-after": "7", "set-cookie": "opaque"}
        httpx.Response(404, headers=headers, text="gone", request=httpx.Request("GET", "http://x")).raise_for_status()

    async def body(ctx):
        letters, lists, queue = await ctx.call("count", count)
        with pytest.raises(httpx.HTTPStatusError) as http:
            await ctx.call("fetch", fetch)
        with pytest.raises(FileNotFoundError) as file:
            await ctx.call("read", anyio.Path("nope").read_text)
        response = http.value.response
        assert response.headers["retry-after"] == "7"
        return str(
            [letters.most_common(1), lists["b"], queue, response.status_code, response.text, file.value.filename]
        )

    real = outcomes(record([Task("t", body)]))[0].answer
    assert "404, 'gone', 'nope'" in real and outcomes(replay([Task("t", body)]))[0].answer == real
    assert "opaque" not in Path("rec.jsonl").read_text()


def test_headers_that_are_no_secret_are_kept_and_tell_calls_apart(record, replay):
    @relevo.tool
    async def read(column_headers):
        return {"headers": {"Subject": column_headers[0]}}

    async def body(ctx):
        found = [(await read([name]))["headers"]["Subject"] for name in "ab"]
        await ctx.call("report", anyio.sleep, 0)
        return "".join(found)

    record([Task("t", body)])
    assert outcomes(replay([Task("t", body)], faults=["t:crash@report"]))[-1].answer == "ab"


def test_a_misspelt_field_is_damage(record, replay):
    tasks = [Task("t", lambda ctx: ctx.call("size", anyio.Path().exists))]
    record(tasks)
    Path("rec.jsonl").write_text(Path("rec.jsonl").read_text().replace('"result"', '"reslt"'))
    with pytest.raises(relevo.InputError, match=r"rec.jsonl:2.*reslt"):
        replay(tasks)
