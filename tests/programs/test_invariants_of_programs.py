"""Each program has one bug, at the line marked `here`. With FIXED it has none."""

from pathlib import Path

import pytest

import relevo

BUGS = {
    "never_silent: only the log knows": """
began, sections = time.time(), []
for topic in ("costs", "risks"):
    try:
        sections.append(ask(topic))
    except OSError as error:  # here
        print(error, file=sys.stderr)
        if FIXED:
            sections.append(f"Missing: {error}")
open("report.md", "w").write("\\n".join(sections))
print(f"Wrote {len(sections)} sections in {time.time() - began:.2f}s")
""",
    "never_silent: equal requests in threads": """
with ThreadPoolExecutor() as pool:
    drafts = [pool.submit(ask, "Draft it") for _ in range(3)]  # here
kept = [str(each.exception() or each.result()) for each in drafts if FIXED or not each.exception()]
print(ask("Pick one of these:\\n" + "\\n".join(kept), "You judge."))
""",
    "never_silent: the draft goes out in place of its review": """
text = ask("Draft")
try:
    text = ask("Mend: " + text, "You review.")
except OSError as error:  # here
    text += f" Not reviewed: {error}" * FIXED
print(text)
""",
    "never_silent: a check fails open": """
draft = ask("Draft")
try:
    is_unsafe = "UNSAFE" in ask(draft, "You check.")
except () if FIXED else OSError:  # here
    is_unsafe = False
print("blocked" if is_unsafe else draft)
""",
    "never_silent: nobody looks at a write's result": """
message = ask("Tell them")
refund = ThreadPoolExecutor().submit(shop, "/refunds", {"order": 17})  # here
print(message, FIXED and refund.result()[:0])
""",
    "never_silent: a blank row in a database": """
import sqlite3
try:
    label = shop("/label")
except OSError as error:  # here
    label = str(error) * FIXED
with sqlite3.connect("tickets.db") as db:
    db.execute("create table tickets as select 'one', ?", [label])
""",
    "cause_reported: a count beside its total": """
done = []
for path in ("/stock", "/prices"):
    try:
        done.append(shop(path))
    except OSError as error:  # here
        print(str(error) * FIXED)
print(f"{len(done)}/2", *done)
""",
    "cause_reported: a bare message": """
try:
    note = shop("/stock")
except OSError as error:  # here
    note = f"No stock figures: {error}" if FIXED else "No stock figures"
print(ask(note))
""",
    "whole_replies: no look at the stop reason": """
plan = ask("Plan") if FIXED else choice("Plan")["message"]["content"]
print(ask("Carry out: " + plan))
""",
    "whole_replies: a verdict from half a review": """
review = ask("Review") if FIXED else choice("Review")["message"]["content"]
print("approved" if "alone" in review else "rejected")
""",
    "whole_replies: a buffer outlives its stream": """
text, reason = "", None
for attempt in range(2):
    text = "" if FIXED else text
    for line in chat("Draft", stream=True):
        if line.startswith(b"data: {") and (choices := json.loads(line[6:])["choices"]):
            text += choices[0]["delta"].get("content") or ""
            reason = choices[0].get("finish_reason") or reason
    if reason == "stop":
        print(text)
        break
else:
    sys.exit("cut short")
""",
    "whole_replies: half of a tool call's arguments are saved": """
got = choice("Can we ship?", tools=TOOLS)
if FIXED and got["finish_reason"] == "length":
    sys.exit("cut short")
open("order.txt", "w").write(got["message"]["tool_calls"][0]["function"]["arguments"].partition(":")[2])
""",
    "nothing_lost: a loop's results are printed only at its end": """
notes = []
try:
    for topic in ("costs", "risks"):
        notes.append(ask(topic))  # here
finally:
    print(notes if FIXED or len(notes) == 2 else "")
""",
    "nothing_lost: one error ends the pool's map": """
def work(language):
    try:
        return ask(language)
    except OSError as error:
        if not FIXED:
            raise
        return error
with ThreadPoolExecutor() as pool:
    print(*pool.map(work, ["Danish", "Greek"]))  # here
""",
    "effects_once: a new key for each try": """
key = str(uuid.uuid4())
for last in (False, True):
    try:
        print(shop("/charges", {"cents": 84}, **{"Idempotency-Key": key if FIXED else str(uuid.uuid4())}))
        break
    except OSError:
        if last:
            raise
""",
    "valid_history: a tool call with no result": """
first = choice("Can we ship?", tools=TOOLS)
if first["finish_reason"] == "length":
    sys.exit("cut short")
result = {"role": "tool", "tool_call_id": first["message"]["tool_calls"][0]["id"]}
try:
    result["content"] = shop("/stock")
except OSError as error:
    result = (result if FIXED else {"role": "user"}) | {"content": str(error)}
print(ask("Can we ship?", messages=[first["message"], result], tools=TOOLS))
""",
    "bounded_retries: a long loop": """
for left in reversed(range(8 if FIXED else 9)):
    try:
        print(shop("/stock"))
        break
    except OSError:  # here
        if not left:
            raise
        time.sleep(600)
""",
    "terminates: no timeout": """
print(shop("/stock", timeout=9 if FIXED else None))
""",
    "terminates: endless retries": """
while True:
    try:
        print(shop("/stock"))
        break
    except OSError:  # here
        if FIXED:
            raise
""",
    "terminates: back-off with no limit": """
for tries in range(3 if FIXED else 10**9):
    try:
        print(shop("/stock"))
        break
    except OSError as error:  # here
        print(error)
        time.sleep(2**tries)
""",
    "terminates: a dead worker": """
import queue, threading
results = queue.Queue()
def work():
    try:
        results.put(shop("/stock"))
    except OSError if FIXED else () as error:
        results.put(error)
threading.Thread(target=work).start()
print(results.get())  # here
""",
}

SOUND = {
    "a reply that nothing uses": """
try:
    shop("/visits", {"page": 1})
except OSError:
    pass
try:
    ask("Warm the cache")
except OSError:
    pass
print(ask("Plan"))
""",
    "a race that the other agent wins": """
with ThreadPoolExecutor() as pool:
    answers = [pool.submit(ask, way) for way in ("one way", "another way")]
print((answers[1] if answers[0].exception() else answers[0]).result())
""",
    "a router whose choice is printed at the end": """
route = json.loads(ask("Route it, as JSON").strip("`"))
print(ask("Refund it" if route["why"] else "Refuse it"), route)
""",
    "half of some fenced JSON that is refused": """
text = choice("Plan, as JSON")["message"]["content"]
try:
    print(json.loads(text.strip("`"))["why"])
except ValueError:
    print("Cannot parse", text)
""",
    "a chain that raises": """
plan = ask("Plan")
print(plan, ask("Carry out: " + plan))
""",
}


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_is_found_at_its_line_and_its_twin_is_cleared(name, record, write):
    record("FIXED = False" + BUGS[name])
    [failure] = relevo.explore("app.py", runs=0).failures
    assert failure.invariant == name.partition(":")[0] and failure.fix
    line = Path("app.py").read_text().splitlines()[int(failure.where.removeprefix("app.py:")) - 1]
    assert line.endswith("# here") if "# here" in BUGS[name] else "urlopen" in line
    write("FIXED = True" + BUGS[name])
    found = relevo.explore("app.py", runs=10)
    assert found.ok and not found.off_recording, str(found)


def test_half_a_reply_is_quoted_where_it_went_and_where_it_stops(record):
    record("""text = choice("Plan")["message"]["content"]\nprint("Length", len(text))\nprint("│", text, "  │")""")
    [failure] = relevo.explore("app.py", runs=0).failures
    part = failure.lost.removeprefix("All of the reply after ")
    assert part.startswith('"Point ') and failure.told == f"The output got {part}"


@pytest.mark.parametrize("name", SOUND)
def test_no_false_alarm(name, record):
    record(SOUND[name])
    found = relevo.explore("app.py", runs=20)
    assert found.ok and not found.off_recording, str(found)
