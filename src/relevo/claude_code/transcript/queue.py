"""The messages that were typed while the agent worked, and that no turn of the transcript holds.

The CLI notes each message as it enters its queue. One that is dequeued becomes a prompt. One that is removed goes to
the model in mid-turn, and only recent versions record that as an attachment. One that is left was never delivered.
"""

from collections import deque

from relevo.claude_code.transcript.rows import Row, as_object, texts_in

_MAX_WAITING = 100


class Queue:
    """Follows the rows in the order of the file. A turn is named by its offset."""

    def __init__(self) -> None:
        self.typed_after: dict[int, list[str]] = {}
        self._waiting: deque[str] = deque(maxlen=_MAX_WAITING)
        self._has_attachments = False

    def on_row(self, row: Row, last_turn: int) -> None:
        if row.kind == "queue-operation":
            self._on_operation(row.text("operation"), "\n".join(texts_in(row.fields.get("content"))), last_turn)
        elif row.kind == "attachment" and as_object(row.fields.get("attachment")).get("type") == "queued_command":
            self._has_attachments = True
            self._take("\n".join(texts_in(row.fields["attachment"].get("prompt"))))
            self.typed_after.pop(last_turn, None)
        elif row.kind == "user" and self._waiting:
            self._take("\n".join(row.texts))

    def end(self, last_turn: int) -> None:
        self.typed_after.setdefault(last_turn, []).extend(self._waiting)

    def _on_operation(self, operation: str, text: str, last_turn: int) -> None:
        if operation == "enqueue":
            self._waiting.append(text)
        elif operation == "popAll":  # The user took them back.
            self._waiting.clear()
        elif operation in ("dequeue", "remove") and self._waiting:
            text = text or self._waiting[0]
            self._take(text)
            if operation == "remove" and not self._has_attachments:
                self.typed_after.setdefault(last_turn, []).append(text)

    def _take(self, text: str) -> None:
        if text in self._waiting:
            self._waiting.remove(text)
