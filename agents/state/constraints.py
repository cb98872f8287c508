"""The rules that every summary repeats, and who has given each."""

from relevo.agents.state.records import Constraint, RunBegan


class Constraints:
    """A constraint holds while anyone gives it: the coordinator, or any `Session` that shares its store."""

    def __init__(self) -> None:
        self.givers: dict[str, set[str]] = {}
        """By text, in the order given. A giver is a session's name, or "" for the coordinator."""
        self.giver = ""
        """Who has opened the run most recently, and so gives the next ones."""

    # The methods below are the steps of `State.apply`.

    def begin_run(self, began: RunBegan) -> None:
        self.giver = began.name if began.seed is None else ""

    def add(self, constraint: Constraint) -> None:
        givers = self.givers.setdefault(constraint.text, set())
        if not constraint.withdrawn:
            givers.add(self.giver)
        elif constraint.by is None or givers <= {constraint.by}:
            del self.givers[constraint.text]
        else:
            givers.discard(constraint.by)
