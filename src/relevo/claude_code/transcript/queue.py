"""The queued messages that no turn of the transcript holds: the user's, and the notices of background tasks.

The CLI notes each message as it enters its queue. Most then become a prompt, or an attachment in mid-turn. But older
versions record no attachment, and some messages are never delivered. Those are put back where they were typed, since
the notes of what left the queue often do not say which message it was.
"""

from collections import deque
from dataclasses import dataclass

from relevo.claude_code.transcript.rows import NOTICE, Row, texts_in

_MAX_WAITING = 100


@dataclass(slots=True, eq=False)
class _Queued:
    text: str
    after: int
    """The offset of the last turn before it was typed."""
    was_removed: bool = False


class MessageQueue:
    """Follows the rows in the order of the file."""

    def __init__(self) -> None:
        self._unrecorded: dict[_Queued, None] = {}
        self._waiting: deque[_Queued] = deque(maxlen=_MAX_WAITING)
        self._has_attachments = False

    def on_row(self, row: Row, last_turn: int) -> None:
        operation = row.text("operation")
        if operation == "enqueue":
            self._waiting.append(message := _Queued(_joined(row.fields.get("content")), last_turn))
            self._unrecorded[message] = None
        elif operation == "remove":
            text = _joined(row.fields.get("content"))
            if removed := next((each for each in self._waiting if not each.was_removed and text in each.text), None):
                removed.was_removed = True
        elif operation == "popAll":  # The user took them back.
            self._forget([each for each in self._waiting if not each.was_removed])
        elif row.attachment.get("type") == "queued_command":
            self._has_attachments = True
            self._forget([each for each in self._waiting if each.text == _joined(row.attachment.get("prompt"))])
        elif row.kind == "user" and self._waiting:
            prompt = "\n".join(row.texts)
            self._forget([each for each in self._waiting if not each.was_removed and each.text in prompt])

    def by_turn(self) -> dict[int, list[str]]:
        """The messages, by the offset of the turn that they came after."""
        found: dict[int, list[str]] = {}
        for message in self._unrecorded:
            # Where the CLI writes attachments, a message that was removed without one never reached the model.
            if not (message.was_removed and self._has_attachments) or message.text.startswith(NOTICE):
                found.setdefault(message.after, []).append(message.text)
        return found

    def _forget(self, messages: list[_Queued]) -> None:
        for message in messages:
            self._waiting.remove(message)
            del self._unrecorded[message]


def _joined(content: object) -> str:
    return "\n".join(texts_in(content)).strip()
