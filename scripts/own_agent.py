"""An agent of your own, on both clocks. Also try: relevo run scripts/own_agent.py:tasks --fault logs:hang@2"""

import anyio

import relevo


async def grep(pattern):
    await anyio.sleep(0.01)  # A real tool would do its work here.
    return [f"{pattern} query on orders"] * 3


async def open_ticket(title):
    await anyio.sleep(0.01)
    return "OPS-7"


async def logs(ctx):
    if not ctx.knows("slow-db"):  # True once confirmed, so a retry skips this.
        lines = await ctx.call("grep", grep, "slow", source="log:app")
        ctx.confirm("slow-db", f"{len(lines)} slow queries", because=["log:app"])
    if not ctx.knows("locks"):
        lines = await ctx.call("grep", grep, "blocked", source="log:db")
        ctx.confirm("locks", f"{len(lines)} blocked queries", because=["log:db"])


async def report(ctx):
    # An effect runs at most once, however often this task is retried.
    ticket = await ctx.call("open_ticket", open_ticket, ctx.get("slow-db").text, effect="ticket")
    ctx.confirm("reported", f"Opened {ticket}")


tasks = [
    relevo.Task("logs", logs, timeout=30, expects=["slow-db", "locks"]),
    relevo.Task("report", report, after=["logs"], expects=["reported"]),
]

if __name__ == "__main__":
    simulated = relevo.simulate(tasks, faults=["logs:hang@2"])
    print(f"Simulated, with a hang: {simulated.status} in {len(simulated.rounds)} rounds")
    real = anyio.run(relevo.coordinate, tasks)
    print(f"On the real clock: {real.status} in {len(real.rounds)} rounds")
    print(real.summary.text)
