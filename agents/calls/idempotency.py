"""The stage that runs an effect at most once, whatever is retried.

| The effect with this key | The call                                                                       |
|--------------------------|--------------------------------------------------------------------------------|
| is new, or did not run   | runs                                                                           |
| is running               | waits for it, and then looks again                                             |
| is done                  | gets the stored result, unless a premise is retracted or its edit was undone   |
| is unknown               | is refused, until a person has resolved it                                     |

The key alone decides. Where it may have merged two pieces of work, or split one, the call also earns a warning.
"""

from dataclasses import dataclass, field

import anyio
import anyio.lowlevel

from relevo.agents.calls.captures import Capture, capture, digests, first_difference
from relevo.agents.calls.idempotency_key import Identity, Match
from relevo.agents.calls.invocation import Invocation, Stage
from relevo.agents.errors import ToolError
from relevo.agents.session import MAX_ARGUMENT_CHARS, excerpt
from relevo.agents.state import EffectState, Noted, RunBegan, Started, State, explain
from relevo.agents.values import detached

_GIVE_TWO_KEYS = 'if they are different work, give each its own key with effect="..."'
_GIVE_ONE_KEY = 'if the two calls mean the same, give both one key with effect="..."'


@dataclass(slots=True)
class SharedEffects:
    """What the attempts of one process know about effects, beyond the journal."""

    running: dict[str, anyio.Event] = field(default_factory=dict)
    """An event for each key that a call has claimed."""
    captures: dict[str, list[Capture]] = field(default_factory=dict)
    """By key, the objects that an effect was run with."""
    declared: set[str] = field(default_factory=set)
    """The paths of the tasks that this process has been given."""


class Idempotency(Stage):
    """Guards one attempt's effects."""

    def __init__(self, state: State, started: Started, shared: SharedEffects) -> None:
        self.stale_effect: ToolError | None = None
        """An error that ends the attempt, even if the agent catches it."""
        self._state = state
        self._started = started
        self._shared = shared
        self._claims: dict[Invocation, list[object]] = {}
        """The calls that hold their key, each with the functions and objects that its key does not cover."""

    async def admit(self, call: Invocation) -> None:
        # An effect that was begun under cancellation would count as unknown, though it never had a chance to run.
        await anyio.lowlevel.checkpoint_if_cancelled()
        identity = None if isinstance(call.effect, str) else Identity(self._started.task, call)
        key, doubt = await self._claim(call, identity)
        if doubt:
            self._warn(doubt)
        if identity:
            call.identity = identity.fingerprint.digest
            self._claims[call] = [call.origin or call.fn, *identity.fingerprint.partly_seen]
        effect = self._state.effects.by_key.get(key)
        if effect and effect.status != "not_done":
            call.is_repeat = True
            call.premises = ()
            self._warn_if_merged(call, effect)
        elif identity:
            self._shared.captures[key] = capture(self._claims[call])
            call.captured = digests(self._shared.captures[key]) or None
            if effect is None:
                self._warn_if_reworded(call.tool)
                self._warn_if_renamed(call.tool, identity)

    async def before(self, call: Invocation) -> None:
        assert call.effect_key
        effects = self._state.effects
        effect = effects.by_key[call.effect_key]
        if call.is_repeat:
            await self._replay(call, effect)
            return
        flag = effects.retracted_premise(effect)
        if flag:
            fix = "check its premises with ctx.retracted first"
            self._warn(f"ran the effect {call.tool}, though {explain(flag)}; {fix}")

    async def after(self, call: Invocation) -> None:
        if call.captured:
            now = digests(capture(self._claims[call]))
            call.altered = [name for name, then in call.captured.items() if now.get(name) != then] or None

    def close(self, call: Invocation) -> None:
        if call.effect_key is not None and call in self._claims:
            del self._claims[call]
            self._shared.running.pop(call.effect_key).set()

    async def _claim(self, call: Invocation, identity: Identity | None) -> Match:
        """Waits until no other call holds this one's key, and takes it."""
        running = self._shared.running
        while True:
            # The call that it waited for may have had another identity, and then the key is no longer to be had.
            match = identity.match(self._state.effects) if identity else Match(str(call.effect))
            if match.key not in running:
                break
            await running[match.key].wait()
        running[match.key] = anyio.Event()
        call.effect_key = match.key
        self._claims[call] = []
        return match

    async def _replay(self, call: Invocation, effect: EffectState) -> None:
        effects = self._state.effects
        why_stale = effects.why_stale(effect)
        if effect.status != "done":
            why = f"{call.tool} may have run already; it is not run again until that is resolved"
            refusal = ToolError("incomplete", why)
        elif why_stale:
            refusal = self.stale_effect = ToolError("stale_effect", f"{call.tool} has run, but since then {why_stale}")
        else:
            if effects.edits.fate(effect.edit, call.source, call.record.version) == "changed":
                fix = "check that its edit is still there"
                self._warn(f"did not run the effect {call.tool} again, though {call.source} has changed since; {fix}")
            call.answer(detached(effect.result))
            return
        await anyio.lowlevel.checkpoint()  # Or an agent that retries in a loop would never let go.
        raise refusal

    def _warn_if_merged(self, call: Invocation, effect: EffectState) -> None:
        """A key cannot see all that two calls may differ in, so a repeat may be new work."""
        tool = effect.call.tool
        if call.tool != tool:
            self._warn(f"did not run {call.tool}, as {tool} has used its key {effect.key!r}; {_GIVE_TWO_KEYS}")
        elif call.identity is None:
            first = self._state.observations.kept.get(effect.call)
            is_same_attempt = (effect.call.task, effect.call.attempt) == (self._started.task, self._started.attempt)
            if first and is_same_attempt and first.arguments != excerpt(call.arguments, MAX_ARGUMENT_CHARS):
                self._warn(
                    f"did not run {tool} with new arguments, as its key {effect.key!r} is used; {_GIVE_TWO_KEYS}"
                )
        elif effect.status == "done" and effect.last_asked_in == self._started.attempt:
            self._warn(f"made two calls of the effect {tool} that look alike, so only one ran; {_GIVE_TWO_KEYS}")
        elif effect.call.captured:
            now = capture(self._claims[call], skip=self._shared.captures.get(effect.key, ()))
            name = first_difference(now, effect.call.captured, self._state.effects.altered)
            if name:
                self._warn(f"took the effect {tool} for one that has run, though {name} differs; {_GIVE_TWO_KEYS}")

    def _warn_if_reworded(self, tool: str) -> None:
        attempt = self._started.attempt
        if attempt == 1:
            return
        earlier = self._state.effects.by_task.get(self._started.task, {}).values()
        if any(e.call.tool == tool and e.status == "done" and e.last_asked_in < attempt for e in earlier):
            self._warn(f"retried the effect {tool} with new arguments, so it ran again; {_GIVE_ONE_KEY}")

    def _warn_if_renamed(self, tool: str, identity: Identity) -> None:
        if len(self._state.journal.of(RunBegan)) < 2:
            return  # Only an earlier process can have had a task that this one lacks.
        effects = self._state.effects
        tasks = [*effects.by_identity.get((tool, identity.fingerprint.digest), ()), *effects.unmatched.get(tool, ())]
        for path in filter(self._has_left_the_run, tasks):
            effect = identity.effect_of(path, effects)
            if effect and effect.status != "not_done":
                other = f"{path}, which is no longer in the run, had called with the same arguments"
                self._warn(f"ran the effect {tool}, which {other}; if the task was renamed, it has run twice")
                return

    def _has_left_the_run(self, path: str) -> bool:
        """A subtask is declared only when its parent runs. So it is missed only under a parent that is running now."""
        declared = self._shared.declared
        if path in declared:
            return False
        missing = [task for task in self._state.tasks.by_path[path].ancestry() if task.path not in declared]
        if missing[-1].lost:
            return False  # A branch that has lost is never declared again.
        parent = missing[-1].parent
        return parent is None or f"{self._started.task}/".startswith(f"{parent.path}/")

    def _warn(self, what: str) -> None:
        path = self._started.task
        self._state.write(Noted("warning", {"task": path, "message": f"{path} {what}"}))
