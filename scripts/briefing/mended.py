"""app.py, mended with `relevo.coordinate`: a researcher has a deadline and retries, and its error reaches the writer.

relevo explore scripts/briefing/mended.py
"""

import asyncio
import json
import os
import urllib.request

import relevo

URL = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1") + "/chat/completions"
HEADERS = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY')}", "Content-Type": "application/json"}


def ask(role, text):
    messages = [{"role": "system", "content": role}, {"role": "user", "content": text}]
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode()
    with urllib.request.urlopen(urllib.request.Request(URL, body, HEADERS), timeout=60) as response:
        [choice] = json.load(response)["choices"]
    if choice["finish_reason"] != "stop":
        raise relevo.ToolError("malformed", f"the reply stopped early: {choice['finish_reason']}")
    return choice["message"]["content"]


def researcher(topic):
    async def research(ctx):
        question = f"Moving the shop to the harbour: {topic}"
        ctx.confirm(topic, await ctx.call("ask", asyncio.to_thread, ask, "You are a researcher.", question))

    return relevo.Task(topic, research, timeout=90, expects=[topic])


def note(outcome):
    if outcome.error:
        return f"Nothing on {outcome.task}: {outcome.error.kind}, {outcome.error.message}"
    return outcome.confirmed[0].text


async def main():
    run = await relevo.coordinate([researcher(topic) for topic in ["costs", "risks", "customers"]])
    latest = {outcome.task: outcome for each in run.rounds for outcome in each.outcomes}
    print(ask("You are the writer. Sum up these notes.", "\n".join(map(note, latest.values()))))


asyncio.run(main())
