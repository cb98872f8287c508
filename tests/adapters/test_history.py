import random
from types import SimpleNamespace

from relevo.adapters._shared.history import MessageLog


def session():
    history = []
    return SimpleNamespace(history=history, remember=history.append)


def texts(messages):
    return [message.text for message in messages]


def test_a_growing_conversation_is_not_converted_again_and_again():
    transcript, messages, converted = MessageLog(session(), "x"), [], []
    for number in range(100):
        messages.append(SimpleNamespace(text=number))
        transcript.follow(messages, lambda new: converted.extend(new) or texts(new))
    assert (transcript.messages, len(converted)) == (list(range(100)), 199)


def test_the_history_rebuilds_a_conversation_however_it_was_rewritten():
    rng, ctx, messages = random.Random(0), session(), []
    transcript = MessageLog(ctx, "x")
    for number in range(300):
        move = rng.choice(["add", "add", "add", "splice", "fill in", "append", "update"])
        if move == "add":
            messages.append(SimpleNamespace(text=number))
        elif move == "splice":
            place = rng.randint(0, len(messages))
            messages[place : place + 2] = [SimpleNamespace(text=number)] * rng.randint(0, 2)
        elif move == "fill in" and messages and messages[-1] not in messages[:-1]:
            messages[-1].text = number
        elif move == "append":
            transcript.append("early")
            assert MessageLog(ctx, "x").messages == [*texts(messages), "early"]
        elif move == "update":
            transcript.update(texts(messages))
        transcript.follow(messages, texts)
        assert MessageLog(ctx, "x").messages == texts(messages)
