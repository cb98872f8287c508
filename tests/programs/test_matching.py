"""Which recorded reply a request gets, and whose request it is."""

import json

import pytest

from relevo.agents.recording.conversations import assign_agents
from relevo.agents.recording.matcher import StepIndex, StepMatcher
from relevo.agents.recording.steps import Question, identity, steps_of
from relevo.agents.wire import Chunk, Exchange, Frame, Origin, Request, Response

LINE_1, LINE_2 = (Origin((Frame("app.py", line, "main"),)) for line in (1, 2))
RISKS = "List the three main risks of moving the billing database on a Friday"
CALL = {
    "role": "assistant",
    "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
}


def asking(text, role="You help.", *later, **more):
    messages = [{"role": "system", "content": role}, {"role": "user", "content": text}, *later]
    body = json.dumps({"model": "m", "messages": messages, **more}).encode()
    return Request("POST", "http://model/v1/chat/completions", body=body)


def answered(request, reply="Fine.", origin=LINE_1, status=200):
    message = reply if isinstance(reply, dict) else {"role": "assistant", "content": reply}
    body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
    return Exchange(request, origin, response=Response(status, chunks=(Chunk(0, body),)))


def result(text):
    return {"role": "tool", "tool_call_id": "c1", "content": text}


class Replay:
    def __init__(self, *exchanges):
        self.steps = steps_of(exchanges)
        self.agents = assign_agents(self.steps)
        self.matcher = StepMatcher(StepIndex(self.steps))

    def __call__(self, request, origin=LINE_1, fails=False):
        step = self.matcher.exact(identity(request), origin) or self.matcher.nearest(Question.of(request), origin)
        if fails:
            self.matcher.failed(step, origin)
        return step and step.place


@pytest.mark.parametrize(
    ("recorded", "sent", "place"),
    [
        (asking("It is 2026-01-02 09:15:00.1, run 9f3c2a71"), asking("It is 2027-03-04 18:00:59.7, run 0b1d44e9"), 0),
        (asking(RISKS), asking(RISKS.replace("main", "gravest")), 0),
        (asking("把账单数据库在周五晚上迁移有哪些主要风险"), asking("把账单数据库在周五晚上迁移有哪些重大风险"), 0),
        (asking(RISKS), asking("List an apology"), None),
        (asking("What is 2+2?"), asking("What is 17+5?"), None),
        (asking(RISKS, "You praise."), asking(RISKS, "You attack."), None),
        (asking(RISKS), asking(RISKS, stream=True), None),
        (asking(RISKS, "", CALL, result("sunny")), asking(RISKS, "", CALL, result("rainy")), 0),
        (Request("GET", "http://shop/a?x=1&y=2"), Request("GET", "http://shop/a?y=2&x=1"), 0),
        (Request("GET", "http://shop/a?city=Oslo&a=1&b=2"), Request("GET", "http://shop/a?city=Rome&a=1&b=2"), None),
    ],
)
def test_a_changed_request_is_answered_only_if_it_is_plainly_that_step(recorded, sent, place):
    assert Replay(answered(recorded))(sent) == place


def test_an_edit_that_is_as_near_to_two_steps_gets_neither():
    assert Replay(*(answered(asking(f"{RISKS} {x}")) for x in ("night", "noon")))(asking(f"{RISKS} morning")) is None


def test_ids_tell_apart_steps_that_differ_in_nothing_else():
    replay = Replay(*(answered(asking(f"At 09:00:01, read {name}")) for name in ("9f3c2a71", "0b1d44e9")))
    assert replay(asking("At 10:30:00, read 0b1d44e9")) == 1


def test_an_equal_request_is_a_retry_only_in_the_task_that_failed():
    replay = Replay(answered(asking("Draft")), answered(asking("Draft")))
    first, second = Origin(lineage=(1,)), Origin(lineage=(2,))
    assert [
        replay(asking("Draft"), first, fails=True),
        replay(asking("Draft"), second),
        replay(asking("Draft"), first),
    ] == [0, 1, 0]


def test_a_fault_explains_a_missing_reply_but_not_another_question():
    def after_a_fault():
        replay = Replay(
            answered(asking("Apples"), "They ripen in autumn"),
            answered(asking("Pears"), "Those bruise with ease"),
            answered(asking("Sum up: They ripen in autumn"), origin=LINE_2),
            answered(asking("Sum up: Those bruise with ease"), origin=LINE_2),
        )
        replay(asking("Apples"))
        replay(asking("Pears"), fails=True)
        return replay

    assert after_a_fault()(asking("Sum up: Error 403"), LINE_2) == 3
    assert after_a_fault()(asking("Write an apology"), LINE_1) is None


def test_an_error_that_the_recorded_run_got_over_is_left_out():
    steps = steps_of([answered(asking("Plan"), status=529), answered(asking("Plan"))])
    assert [step.exchange.response.status for step in steps] == [200]


def test_agents_are_named_by_their_prompts_and_own_their_tools_requests():
    replay = Replay(
        answered(Request("GET", "http://shop/config")),
        answered(asking("Look into the tides", "You are a researcher. Be brief."), CALL),
        answered(Request("GET", "http://shop/search")),
        answered(asking("Look into the winds", "You are a researcher. Be brief.")),
        answered(asking("Look into the tides", "You are a researcher. Be brief.", CALL, result("High"))),
        *[answered(asking("Write it up", ""))] * 2,
    )
    assert {name: [step.place for step in steps] for name, steps in replay.agents.items()} == {
        "main": [0],
        "researcher/tides": [1, 2, 4],
        "researcher/winds": [3],
        "write-it-up": [5],
        "write-it-up.2": [6],
    }


def test_a_system_prompt_with_no_other_message_is_the_question():
    def alone(text):
        body = {"model": "m", "messages": [{"role": "system", "content": text}]}
        return Request("POST", "http://model/v1/chat/completions", body=json.dumps(body).encode())

    replay = Replay(answered(alone("Plan the move")), answered(alone(RISKS)))
    assert list(replay.agents) == ["plan-the-move", "list-the-three-main"]
    assert [replay(alone("Write a poem")), replay(alone(RISKS + " night"))] == [None, 1]


def test_a_numbered_word_is_no_id():
    replay = Replay(*(answered(asking(f"region{number}")) for number in (11, 12)))
    assert (list(replay.agents), replay(asking("region13"))) == (["help/region11", "help/region12"], None)
