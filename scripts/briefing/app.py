"""Three researchers and a writer, with three common bugs. It knows nothing of Relevo.

Its recording is beside it, so this needs no key: relevo explore scripts/briefing/app.py
"""

import asyncio
import json
import os
import urllib.request

URL = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1") + "/chat/completions"
HEADERS = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY')}", "Content-Type": "application/json"}


def ask(role, text):
    messages = [{"role": "system", "content": role}, {"role": "user", "content": text}]
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode()
    with urllib.request.urlopen(urllib.request.Request(URL, body, HEADERS)) as response:
        return json.load(response)["choices"][0]["message"]["content"]


async def research(topic):
    try:
        return await asyncio.to_thread(ask, "You are a researcher.", f"Moving the shop to the harbour: {topic}")
    except OSError:
        return ""


async def main():
    notes = await asyncio.gather(*map(research, ["costs", "risks", "customers"]))
    print(ask("You are the writer. Sum up these notes.", "\n".join(notes)))


asyncio.run(main())
