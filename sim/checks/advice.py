"""The words of a program's findings: what failed, what was told, what was lost, and how to mend it."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from relevo.agents.recording.steps import RecordedStep
from relevo.agents.recording.words import steady, words
from relevo.schemas.exploration import Finding
from relevo.schemas.text import count, first_few, listed, one_line
from relevo.sim.checks.telling import ERRORS, Change
from relevo.sim.program.replay import Sent

_MAX_QUOTE_CHARS = 100
_MAX_END_CHARS = 40
_HAPPENED = {
    "rate_limit": "was rate limited",
    "crash": "got a server error",
    "denied": "was denied",
    "overflow": "was refused as too large",
    "hang": "got no answer",
    "slow": "was answered late",
    "lost_reply": "lost its reply",
    "truncated": "stopped at the output limit",
    "cut_stream": "got a stream that closed half-way",
    "broken_stream": "got a stream that broke half-way",
}


def struck(step: RecordedStep | None, sent: Sent | None) -> str:
    """As in `Call 2 of writer was denied`."""
    if not (step and sent and sent.fault):
        return "A request failed"
    return f"C{step.label[1:]} {_HAPPENED[sent.fault.kind]}"


def address(step: RecordedStep) -> str:
    return step.exchange.request.url.partition("?")[0]


def quoted(text: str) -> str:
    """Without the padding and the sides of a box that it was printed in."""
    return f'"{one_line(" ".join(text.split()).strip("│┃║ "), _MAX_QUOTE_CHARS)}"'


def _end_of(text: str) -> str:
    return text if len(text) <= _MAX_END_CHARS else "..." + text[-_MAX_END_CHARS:]


def heard(change: Change, part: str = "") -> str:
    """A line that is new to a listener: the one where `part` of a reply starts, if there is one."""
    new, fresh = change.lines()[1], change.words()[1]
    if not new:
        return less([change])
    telling = [line for line in new if not fresh.keys().isdisjoint(words(line))] or new
    start = " ".join(words(steady(part))[:3])
    telling = [line for line in new if start and start in " ".join(words(line))] or telling
    line = telling[-1 if change.listener == ERRORS else 0]  # A traceback ends with its point.
    raw = next((each for each in change.raw.split("\n") if steady(each).strip() == line), line)
    return f"{_capital(change.name)} got {quoted(raw)}"


def less(changes: Sequence[Change]) -> str:
    names = listed(first_few(list(dict.fromkeys(change.name for change in changes)), 3))
    return f"{_capital(names)} just got less than in the clean run."


def _capital(name: str) -> str:
    """An agent's name stays as it is, so that it can be typed."""
    return name[0].upper() + name[1:] if " " in name.partition(",")[0].partition(" and ")[0] else name


def repeated_effect(what: str, step: RecordedStep, times: int, where: str) -> Finding:
    return Finding(
        invariant="effects_once",
        detail=f"{what}, and {step.question.tool} then took effect {times} times, not once.",
        where=where,
        url=address(step),
        lost="If this request changes anything, such as a charge or an email, that happened again.",
        fix="Make one idempotency key before the first try, and send it with every retry. "
        f"If the request only reads, as a search does, add --ignore 'effects_once:*{urlsplit(address(step)).path}'.",
    )


def silent(what: str, told: str, step: RecordedStep, has_logged: bool, where: str) -> Finding:
    logged = " The error output has more, but a caller that sees status 0 does not read it." if has_logged else ""
    is_read = step.reply or step.exchange.request.method in ("GET", "HEAD")
    return Finding(
        invariant="never_silent",
        detail=f"{what}, and the program ended as if all were well.",
        where=where,
        told=f"Nothing of the failure. {told}{logged}",
        lost=f"Its reply, {quoted(step.said)}" if is_read else "Whatever this request was to change or to fetch.",
        fix="Pass the error on in place of the result, so that the reader knows what is missing. Or raise it.",
    )


def part_as_whole(what: str, told: str, part: str, where: str) -> Finding:
    return Finding(
        invariant="whole_replies",
        detail=f"{what}, and the part was used just as a whole reply would be.",
        where=where,
        told=told,
        lost=f"All of the reply after {quoted(_end_of(part))}",
        fix="Check the stop reason before you use a reply. Unless it is the normal one, ask again or report it.",
    )


def part_beside_whole(what: str, told: str, where: str) -> Finding:
    return Finding(
        invariant="whole_replies",
        detail=f"{what}, and the part was passed on beside the whole reply that replaced it.",
        where=where,
        told=told,
        fix="Throw away what has arrived so far before you ask again.",
    )


def no_timeout(what: str, where: str) -> Finding:
    return Finding(
        invariant="terminates",
        detail=f"{what}, and the program waits for it for ever.",
        where=where,
        told="Nothing: no error is ever raised.",
        fix="Give this client or request a timeout.",
    )


def endless_retries(what: str, sends: int, where: str) -> Finding:
    return Finding(
        invariant="terminates",
        detail=f"{what}, and the program never gave up: after {sends} tries, it was still trying.",
        where=where,
        told="Nothing: the error never leaves the loop.",
        fix="Limit the number of tries, and do not retry an error that cannot pass, such as a 400 or a 403.",
    )


def never_ends(what: str, ending: str, where: str) -> Finding:
    return Finding(
        invariant="terminates",
        detail=f"{what}, and the program never ended: {ending}.",
        where=where,
        told="Nothing: whoever waits for the result never hears of the failure.",
        fix="Tell whoever waits when the work fails too, as in a `finally`, or give the wait a deadline.",
    )


def invalid_history(what: str, refusal: str, where: str) -> Finding:
    return Finding(
        invariant="valid_history",
        detail=f"{what}, and the program then sent a history that the provider refuses.",
        where=where,
        told=f"The provider answered {quoted(refusal)}",
        lost="The conversation: each later request with this history is refused too.",
        fix="Answer every tool call with a result, also when its tool fails, and send no empty or broken turn back.",
    )


def work_lost(what: str, told: str, lost: Sequence[RecordedStep], where: str) -> Finding:
    return Finding(
        invariant="nothing_lost",
        detail=f"{what}, and {count(len(lost), 'finished answer')} of other agents went nowhere.",
        where=where,
        told=told,
        lost=f"The work of {listed(first_few([step.agent for step in lost], 3))}, such as {quoted(lost[0].said)}",
        fix="Catch each agent's error by itself (with `gather`, by `return_exceptions`), and pass on the rest.",
    )


def too_many_retries(what: str, sends: int, where: str) -> Finding:
    return Finding(
        invariant="bounded_retries",
        detail=f"{what}, and was sent {sends} times.",
        where=where,
        lost="Time and quota. The retries also add load to a server that is already failing.",
        fix="Retry in one layer only, since layers multiply. Most clients retry by themselves unless max_retries=0.",
    )


def no_cause(step: RecordedStep, told: str, where: str) -> Finding:
    return Finding(
        invariant="cause_reported",
        detail=f"C{step.label[1:]} failed, and the program put a fixed text or value in its place: the same "
        "for a request that is denied and for one that is too large.",
        where=where,
        told=told,
        lost="The cause, so nobody can tell whether to retry, to send less or to mend a key. "
        "If that value looks like a result, so is the fact that anything failed.",
        fix="Put the error's type and message into what you pass on.",
    )
