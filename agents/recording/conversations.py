"""Sorting steps into agents, and naming those.

An agent is one conversation: model requests that extend one another, under one system prompt. A tool's request belongs
to the agent whose tool call was waiting for its result at the time. Any other request belongs to `main`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import takewhile

from relevo.agents.recording.steps import MODEL, RecordedStep, mark_of
from relevo.agents.recording.words import is_small_edit, steady, words

_MAIN = "main"
_NAME_WORDS = 4
_NAME_CHARS = 28
_ADDRESS = re.compile(r"^\W*you(\s+are|'re)?\s+(an?\s+|the\s+)?", re.IGNORECASE)
"""Nearly every system prompt starts like this, so it would tell no agent apart."""


def assign_agents(steps: Sequence[RecordedStep]) -> dict[str, list[RecordedStep]]:
    """Gives each step its agent and number. Returns the steps of each agent, in the order of their first."""
    conversations = _conversations(steps)
    models = [each for each in conversations if each[0].question.tool == MODEL]
    names = iter(_names([each[0] for each in models]))
    agents = {next(names) if each[0].question.tool == MODEL else _MAIN: each for each in conversations}
    for name, own in agents.items():
        for number, step in enumerate(own, 1):
            step.agent, step.number = name, number
    return agents


def _conversations(steps: Sequence[RecordedStep]) -> list[list[RecordedStep]]:
    owners: dict[RecordedStep, list[RecordedStep]] = {}
    main: list[RecordedStep] = []
    ends: defaultdict[Hashable, list[RecordedStep]] = defaultdict(list)
    """The latest request of each conversation, under each thing that its next one may be known by."""
    continued: dict[RecordedStep, RecordedStep] = {}
    for step in steps:
        if step.question.tool == MODEL:
            before = _step_before(step, ends, continued)
            if before:
                continued[before] = step
            for key in _ends(step):
                ends[key].append(step)
            owners[step] = owners[before] if before else []
    waiting: dict[RecordedStep, None] = {}
    for step in steps:
        waiting = {each: None for each in waiting if continued.get(each, step).place >= step.place}
        if step.question.tool != MODEL:
            cause = _cause(step, list(waiting))
            owners[step] = owners[cause] if cause else main
        elif step.reply and step.reply.calls and step in continued:
            waiting[step] = None
        owners[step].append(step)
    return list({id(owners[step]): owners[step] for step in steps}.values())


def _ends(step: RecordedStep) -> list[Hashable]:
    """Some frameworks rewrite a reply before they send it back. Then only the turns before it show the link."""
    reply = step.reply
    return [mark_of(reply.text, reply.calls), reply.id, step.question.turns] if reply else []


def _step_before(
    step: RecordedStep, ends: dict[Hashable, list[RecordedStep]], continued: dict[RecordedStep, RecordedStep]
) -> RecordedStep | None:
    question = step.question
    if not question.follows and not question.turn:
        return None
    last = max((place for place, turn in enumerate(question.turns) if turn.role == "assistant"), default=0)
    by_reply, by_turns = ends[question.follows], ends[question.turns[:last]]
    for each in (*(both for both in by_reply if both in by_turns), *by_reply, *by_turns):
        system = question.system or each.question.system  # With `previous_response_id`, the server may keep it.
        if each not in continued and is_small_edit(steady(each.question.system), steady(system)):
            return each
    return None


def _cause(step: RecordedStep, waiting: list[RecordedStep]) -> RecordedStep | None:
    """Of the replies with open tool calls, the one nearest in tasks and threads, then in words, then in time."""
    lineage, asked = step.exchange.origin.lineage, set(words(step.question.tool + " " + step.question.news))

    def nearness(each: RecordedStep) -> tuple[int, int, int]:
        shared = _shared_start([each.exchange.origin.lineage, lineage])
        return shared, len(asked.intersection(words(each.said))), each.place

    answered = (each for each in waiting if (each.exchange.ended or 0) <= step.exchange.started)
    return max(answered, key=nearness, default=None)


def _names(firsts: Sequence[RecordedStep]) -> list[str]:
    """The start of the system prompt. Agents that share it get the first words that tell them apart, or a number."""
    alike: defaultdict[str, dict[RecordedStep, list[str]]] = defaultdict(dict)
    for step in firsts:
        opening = _ADDRESS.sub("", steady(step.question.text))
        sentence = re.split(r"[.!?:]\s|\n", opening.strip(), maxsplit=1)[0]
        alike[_slug(words(sentence)) or "agent"][step] = [word for word in words(opening) if word.isalnum()]
    names = {}
    for role, texts in alike.items():
        start = _shared_start(texts.values())
        shared = set.intersection(*(set(text[start:]) for text in texts.values()))
        for step, text in texts.items():
            own = [word for word in text[start + 1 : start + 3] if word not in shared]
            names[step] = "/".join(filter(None, [role, _slug(text[start : start + 1] + own)]))
    seen = Counter([_MAIN])
    for step in firsts:
        seen[names[step]] += 1
        if seen[names[step]] > 1:
            names[step] += f".{seen[names[step]]}"
    return [names[step] for step in firsts]


def _shared_start(sequences: Iterable[Sequence[Hashable]]) -> int:
    """How many items at their start are the same in all."""
    return sum(1 for _ in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False)))


def _slug(text: Sequence[str]) -> str:
    slug = "-".join([word for word in text if word.isalnum()][:_NAME_WORDS])
    return slug if len(slug) <= _NAME_CHARS else slug[: _NAME_CHARS + 1].rsplit("-", 1)[0]
