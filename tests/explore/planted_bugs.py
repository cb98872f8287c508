"""Agents and policies with one bug each, and the checks that a user would write. Each passes its clean run."""

import asyncio

import anyio

import relevo
from relevo import Decision, Task

charges = []


async def tool(*_):
    await anyio.sleep(1)


async def charge(*order):
    charges.append(order)
    await anyio.sleep(1)


def charged_at_most_once(run):
    assert len(charges) <= 1, f"the card was charged {len(charges)} times"


def nothing_redone(run):
    return run.metrics.repeated_calls == 0


def report_has_every_finding(run):
    claims = {claim.key: claim.text for claim in run.summary.confirmed}
    if "report" in claims and run.status == "complete":
        assert set(claims["report"].split()) >= claims.keys() - {"report"}, "the report leaves out a finding"


def branches_keep_to_themselves(run):
    for claim in run.summary.confirmed:
        assert claim.text in ("", claim.key), f"{claim.key} was built from the notes of {claim.text}"


def swallows_cancellation():
    async def watch(ctx):
        while True:
            try:
                return await ctx.call("poll", tool)
            except BaseException:
                continue

    return [Task("watch", watch, timeout=30)]


def has_no_deadline():
    async def fetch(ctx):
        await ctx.call("fetch", tool)

    return [Task("fetch", fetch, timeout=None)]


def forgets_to_mark_an_effect():
    async def pay(ctx):
        await ctx.call("charge", charge)
        await ctx.call("send_receipt", tool)

    charges.clear()
    return [Task("pay", pay)]


def keys_an_effect_by_attempt():
    async def pay(ctx):
        await ctx.call("charge", charge, "order 7", effect=f"charge, try {ctx.attempt}")
        await ctx.call("send_receipt", tool)

    charges.clear()
    return [Task("pay", pay)]


def redoes_confirmed_work():
    async def survey(ctx):
        for key in ("logs", "metrics"):
            await ctx.call(f"read_{key}", tool)
            ctx.confirm(key)

    return [Task("survey", survey)]


def drops_a_childs_findings():
    async def search(ctx):
        await ctx.call("search", tool)
        ctx.confirm("hit")
        await ctx.call("rank", tool)

    async def lead(ctx):
        outcomes = await ctx.delegate([Task("search", search)])
        ctx.confirm("report", " ".join(c.key for o in outcomes if o.status == "complete" for c in o.confirmed))

    return [Task("lead", lead, expects=["report"])]


def leaks_a_heartbeat():
    async def beat():
        while True:
            await anyio.sleep(10)

    async def work(ctx):
        heartbeat = asyncio.create_task(beat())
        await ctx.call("build", tool)
        heartbeat.cancel()
        await anyio.sleep(0)

    return [Task("work", work)]


def keeps_a_lock_after_an_error():
    slots = anyio.Semaphore(1)

    async def query(ctx):
        await slots.acquire()
        await ctx.call("query", tool)
        slots.release()

    return [Task("query", query)]


def keeps_a_lock_in_its_fallback():
    slots = anyio.Semaphore(1)

    async def query(ctx):
        await slots.acquire()
        try:
            await ctx.call("primary", tool)
        except relevo.ToolError:
            await ctx.call("replica", tool)
        except BaseException:
            slots.release()
            raise
        slots.release()

    return [Task("query", query)]


def takes_a_timeout_for_a_refusal():
    async def fetch(ctx):
        try:
            await ctx.call("fetch", tool)
        except TimeoutError as error:
            raise relevo.ToolError("denied", "the service is not for us") from error

    return [Task("fetch", fetch)]


def counts_on_its_history():
    async def edit(ctx):
        if not ctx.knows("plan"):
            ctx.remember(await ctx.call("read", tool))
            ctx.decide("plan")
        await ctx.call("write", tool, ctx.history[0])

    return [Task("edit", edit)]


def leaks_a_fork():
    notes = {}

    def approach(name, takes):
        async def body(ctx):
            await anyio.sleep(takes)
            notes["best"] = name
            await ctx.call("benchmark", tool)
            ctx.confirm(name, notes["best"])

        return Task(name, body)

    return [Task("speed-up", alternatives=[approach("index", 0), approach("cache", 5)])]


def races_its_sibling():
    def worker(name):
        async def body(ctx):
            await ctx.call("fetch", tool)
            arrivals.append(name)
            if name == "reader" and arrivals[0] != "writer" and ctx.attempt == 1:
                charges.append("a refund")

        return Task(name, body)

    arrivals = []
    charges[:] = ["the order"]
    return [worker("writer"), worker("reader")]


def blind_to_refutations(signals):
    return Decision(action="fresh_summary" if "file_changed" in signals.flags else "resume")


def forks_to_escape_poison(signals):
    return Decision(action="fork" if signals.flags or signals.alternatives > 1 else "resume")


def breaks_on_a_large_context(signals):
    return relevo.decide(signals, max_context_tokens={False: 150_000}[signals.overflowed])
