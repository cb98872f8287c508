"""How many of a context's tokens are the sources that it has read, and so might have to read again."""

from relevo.agents.state.records import Call, Record, Returned, Spent


class Reads:
    """One context's reads. A request's tokens go to the reads since the request before, or to its scripted step."""

    def __init__(self) -> None:
        self.latest: dict[str, tuple[Call, int]] = {}
        """By source, its last read and the tokens of that."""
        self.tokens = 0
        self._unsized: dict[str, Call] = {}
        self._step_tokens: int | None = None

    def copy(self, before: Record | None) -> "Reads":
        """What a fork has of these reads: all of them, or for a rewind those that came `before` a record."""
        reads = Reads()
        for source, (call, tokens) in self.latest.items():
            if before is None or call.id < before.id:
                reads._size(source, call, tokens)
        return reads

    def spend(self, spent: Spent) -> None:
        if spent.kind in ("step", "refresh"):
            self._step_tokens = spent.tokens
        elif self._unsized and spent.tokens:
            for source, call in self._unsized.items():
                self._size(source, call, spent.tokens // len(self._unsized))
            self._unsized.clear()

    def end_call(self, returned: Returned) -> None:
        call, tokens = returned.call, self._step_tokens
        self._step_tokens = None
        if call.source is None or call.effect or returned.error:
            return
        if tokens is None:
            self._unsized[call.source] = call
        else:
            self._size(call.source, call, tokens)

    def _size(self, source: str, call: Call, tokens: int) -> None:
        if source in self.latest:
            self.tokens -= self.latest[source][1]
        self.latest[source] = call, tokens
        self.tokens += tokens
