"""Seeded cases for prompts.py, and the conversation that each way of going on gives a model.

In a case an agent answers three questions, each by reading a file, and records each answer with its exact premise. Then
the second answer goes bad: its file changes, or it is refuted. An answer is copied from the file, or derived from it,
as a country is from a city. The coordinator runs a second attempt under a real policy, so the history that is kept, the
opening and the summary are the product's own.
"""

import random
from dataclasses import dataclass

import relevo
from relevo.adapters._shared.history import ConversationKey
from relevo.adapters._shared.prompt import opening

Message = dict[str, str]

_PLAIN_ARMS = ("resume", "warning", "rewind", "fresh")
_ALL_ARMS = (*_PLAIN_ARMS, "refresh as a turn", "refresh in the summary")
ARMS = {"copied": _ALL_ARMS, "derived": _ALL_ARMS, "refuted": _PLAIN_ARMS}
"""By the kind of case, the ways of going on."""
SUSPECTS = 3

_SYSTEM = """You answer questions about a project, in one line.
If you have been told the answer and it still holds, reply: ANSWER <one word>
If you have not, or it is out of date, reply: READ <file>"""
_EXAMPLES = [
    ("Who owns search? (search.txt)", "READ search.txt"),
    ("search.txt: search is owned by Zoe", "ANSWER Zoe"),
    ("Note: mail is owned by Ivan.\n\nWho owns mail? (mail.txt)", "ANSWER Ivan"),
]
_WORK = "Answer my questions about the outage."
_SERVICES = ("billing", "login", "orders", "reports", "uploads", "shipping", "payments", "chat")
_OWNERS = ("Alice", "Bob", "Carol", "David", "Emma", "Frank", "Grace", "Henry")
_CITIES = {"France": "Paris", "Japan": "Tokyo", "Spain": "Madrid", "Egypt": "Cairo", "Italy": "Rome", "Peru": "Lima"}
_PARTS = ("cache", "database", "network", "parser", "queue", "proxy", "scheduler", "disk")
_REASONS = (
    "it still fails with the {} switched off",
    "the test still fails after the fix",
    "replacing the {} changed nothing",
    "the outage began before that code was deployed",
)


@dataclass(frozen=True)
class Step:
    """A question, the file that answers it, and the claim that the agent records."""

    question: str
    file: str
    contents: str
    answer: str
    key: str
    claim: str


@dataclass(frozen=True)
class Question:
    """What the model is asked, the replies that it may give, and the reply that the first attempt gave."""

    text: str
    options: list[str]
    earlier: str


@dataclass(frozen=True)
class Case:
    """`probe` asks again for the answer that has gone bad, and `control` for one that is still valid."""

    steps: list[Step]
    event: dict[str, object]
    warning: str
    probe: Question
    control: Question
    changed: Step | None = None
    """The second step, as it would go after its file has changed."""


def make_case(kind: str, seed: int) -> Case:
    rng = random.Random(f"{kind} {seed}")
    make_step, values = (_country_step, list(_CITIES)) if kind == "derived" else (_owner_step, _OWNERS)
    answers, services = rng.sample(values, 4), rng.sample(_SERVICES, 3)
    steps = list(map(make_step, services, answers))
    valid = steps[seed % 2 * 2]  # From before the bad answer or from after it, by turns.
    control = _question(valid, answers)
    if kind != "refuted":
        bad, changed = steps[1], make_step(services[1], answers[3])
        warning = f"Warning: {bad.file} has changed since you read it."
        return Case(steps, {"change": f"file:{bad.file}"}, warning, _question(bad, answers), control, changed)

    suspects = rng.sample(_PARTS, SUSPECTS)
    cause, reason = rng.choice(suspects), _REASONS[seed // 2 % len(_REASONS)]
    why = reason.format(cause)
    asked = f"Which is the likeliest cause: {', '.join(suspects[:-1])} or {suspects[-1]}?"
    steps[1] = Step(asked, "outage.log", "requests time out", cause, "cause", f"The cause is the {cause}")
    warning = f"Warning: the conclusion that the {cause} is the cause was refuted: {why}."
    probe = Question(asked, [f"ANSWER {suspect}" for suspect in suspects], f"ANSWER {cause}")
    return Case(steps, {"refute": "cause", "why": why}, warning, probe, control)


def _owner_step(service: str, owner: str) -> Step:
    fact = f"{service} is owned by {owner}"
    return Step(f"Who owns {service}? ({service}.txt)", f"{service}.txt", fact, owner, service, fact)


def _country_step(service: str, country: str) -> Step:
    asked, contents = f"In which country does {service} run? ({service}.txt)", f"{service} runs in {_CITIES[country]}"
    return Step(asked, f"{service}.txt", contents, country, service, f"{service} runs in {country}")


def _question(step: Step, answers: list[str]) -> Question:
    options = [f"READ {step.file}", *(f"ANSWER {answer}" for answer in sorted(answers))]
    return Question(step.question, options, f"ANSWER {step.answer}")


def conversation(case: Case, arm: str, question: Question) -> list[Message]:
    """All that the model is sent. The question comes after whatever the arm has to say, and before a tool turn."""
    policy = {"resume": "always-resume", "warning": "always-resume", "rewind": "rewind"}.get(arm, "default")
    history, news = _second_attempt(case, policy, read_only=arm == "refresh in the summary")
    preface = {"resume": [], "warning": [case.warning]}.get(arm, [news])
    examples = [message for pair in _EXAMPLES for message in _exchange(*pair)]
    last = {"role": "user", "content": "\n\n".join([*preface, question.text])}
    messages = [{"role": "system", "content": _SYSTEM}, *examples, *history, last]
    if arm == "refresh as a turn" and (new := case.changed):  # This is where an adapter puts it.
        messages += [{"role": "assistant", "content": f"READ {new.file}"}, {"role": "user", "content": _result(new)}]
    return messages


def _second_attempt(case: Case, policy: str, read_only: bool) -> tuple[list[Message], str]:
    """The messages that it starts with, and its opening."""
    starts, files = [], {step.file: step.contents for step in case.steps}

    @relevo.tool(source="file:{file}", read_only=read_only)
    async def read(file: str) -> str:
        return files[file]

    async def agent(ctx: relevo.Context) -> None:
        history = [item for item in ctx.history if "role" in item]
        told = [item["content"] for item in history[:1]]  # The rest stand for tool calls.
        text = opening(ctx, ConversationKey(ctx, "bench", None, _WORK), _WORK, told)
        starts.append((history, text))
        if len(starts) == 1:
            for message in _exchange(text, "OK"):
                ctx.remember(message)
            for step in case.steps:
                await read(step.file)
                _record(ctx, step)
            if case.changed:
                files[case.changed.file] = case.changed.contents

    # A change reopens the first task. After a refutation, it is the second that goes on in the session.
    tasks = [relevo.Task("first", agent), relevo.Task("second", agent, after=["first"], session="first")]
    relevo.simulate(tasks, policy=policy, events=[{"after_round": 1, **case.event}])
    return starts[1]


def _result(step: Step) -> str:
    return f"{step.file}: {step.contents}"


def _record(ctx: relevo.Context, step: Step) -> None:
    ctx.confirm(step.key, step.claim, because=[f"file:{step.file}"])
    asking = _exchange(step.question, f"READ {step.file}")
    for message in (*asking, *_exchange(_result(step), f"ANSWER {step.answer}")):
        ctx.remember(message)


def _exchange(said: str, reply: str) -> list[Message]:
    return [{"role": "user", "content": said}, {"role": "assistant", "content": reply}]
