"""`relevo.tool`: a plain function whose every use inside a task is a call of that task.

The task is found through a context variable, so nothing need be passed down. Under an adapter, the framework's use of
the tool is a call already. The adapter then applies the function's `ToolSpec` to that call, so it makes no second one.
"""

import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from datetime import timedelta
from functools import partial, wraps
from types import MethodType
from typing import Any, ParamSpec, Protocol, TypeVar, overload

import anyio.to_thread

from relevo.agents.calls import PendingCall, enclosing_call
from relevo.agents.runtime.api import Context, current, is_async
from relevo.agents.runtime.bridge import invoke
from relevo.agents.runtime.parameters import Parameters
from relevo.agents.runtime.refresh import allow_refresh, register
from relevo.agents.runtime.tool_spec import Naming, ToolSpec
from relevo.agents.state import MODEL
from relevo.agents.user_code import signature_of
from relevo.schemas.duration import parse_duration
from relevo.schemas.errors import InputError
from relevo.schemas.text import encodable

P = ParamSpec("P")
T = TypeVar("T")

on_model_call: ContextVar[Callable[[PendingCall], None] | None] = ContextVar("relevo_on_model_call", default=None)
"""An adapter's way to read and check the replies to the model requests that the user has marked."""


class _Decorator(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Awaitable[T]], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...


@overload
def tool(fn: Callable[P, Awaitable[T]], /, **terms: Any) -> Callable[P, Coroutine[Any, Any, T]]: ...
@overload
def tool(fn: Callable[P, T], /, **terms: Any) -> Callable[P, Coroutine[Any, Any, T]]: ...
@overload
def tool(**terms: Any) -> _Decorator: ...


def tool(  # type: ignore[misc]
    fn: Any = None,
    /,
    *,
    name: str | None = None,
    source: Naming | None = None,
    effect: bool | Naming = False,
    timeout: float | str | timedelta | None = None,
    read_only: bool = False,
) -> Any:
    """Makes each use of a function a call of the current task. Outside a task it just runs.

    `source` is what it reads or edits, and an `effect` runs at most once. Both may be templates over its arguments, as
    in `"file:{path}"`. `name="model"` marks a model request. A blocking function becomes an async one, run in a thread.
    Relevo may itself repeat a `read_only` call whose source has changed.
    """
    if fn is None:
        return partial(tool, name=name, source=source, effect=effect, timeout=timeout, read_only=read_only)
    if not callable(fn) or isinstance(fn, type):
        raise InputError(f"tool: found {repr(fn)[:60]}; give a function, and its name as name=")
    function = fn.func if isinstance(fn, partial) else fn
    name = encodable(name or getattr(function, "__name__", type(function).__name__))
    if inspect.isasyncgenfunction(fn) or inspect.isgeneratorfunction(fn):
        raise InputError(f"{name}: a generator cannot be a tool; wrap it in a function that returns all its items")
    signature = _signature(fn)
    takes_anything = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    spec = ToolSpec(name, source, effect or False, None if timeout is None else parse_duration(timeout), read_only)
    spec.check(None if takes_anything else signature.parameters)
    return _wrap(fn, signature, spec)


def spec_of(fn: object) -> ToolSpec | None:
    """What `tool` was told of a function, even one under other decorators."""
    spec = getattr(fn.func if isinstance(fn, partial) else fn, "__relevo_spec__", None)
    return spec if isinstance(spec, ToolSpec) else None


def _wrap(fn: Any, signature: inspect.Signature, spec: ToolSpec) -> Any:
    is_blocking = not is_async(fn)
    parameters = Parameters(fn, signature)
    first = next(iter(signature.parameters), "")

    async def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = await _in_thread(partial(fn, *args, **kwargs)) if is_blocking else fn(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    def make_call(ctx: Context, args: tuple[Any, ...], kwargs: dict[str, Any]) -> PendingCall:
        arguments = parameters.named(args, kwargs)
        call = PendingCall(spec.name, lambda _identity: run(args, kwargs))
        spec.apply(call, arguments)
        is_method = first in ("self", "cls") or (args and getattr(type(args[0]), wrapper.__name__, None) is wrapper)
        call.origin = MethodType(fn, arguments.pop(first)) if is_method else fn
        call.arguments = parameters.without_injected(arguments)
        call.args = (call.arguments,)
        if spec.name == MODEL:
            call.is_metered = True
            if prepare := on_model_call.get():
                prepare(call)
        elif function and not is_method:  # A method's object cannot be stored.
            allow_refresh(ctx, call, (args, kwargs), function)
        return call

    @wraps(fn)
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        ctx, outer = current(), enclosing_call.get()
        if ctx is None:
            return await run(args, kwargs)
        if outer and outer.already_wrapped is spec:
            outer.already_wrapped = None
            return await run(args, kwargs)
        return await invoke(ctx, make_call(ctx, args, kwargs))

    # One that is defined inside an attempt may hold what belongs to that attempt.
    function = register(fn, spec.name, make_call) if spec.read_only and not current() else None
    wrapper.__dict__["__relevo_spec__"] = spec
    if isinstance(fn, partial) or not hasattr(fn, "__name__"):
        wrapper.__name__ = spec.name
    return wrapper


async def _in_thread(work: Callable[[], T]) -> T:
    """A deadline abandons the thread, as nothing can stop it. The call keeps an event that says when it has ended."""
    call = enclosing_call.get()

    def run() -> T:
        ended = threading.Event()
        if call:
            call.thread = ended
        try:
            return work()
        finally:
            ended.set()

    return await anyio.to_thread.run_sync(run, abandon_on_cancel=True)


def _signature(fn: Any) -> inspect.Signature:
    try:
        return signature_of(fn)
    except ValueError:  # Many built-in functions have none.
        return inspect.signature(lambda *args, **kwargs: None)
