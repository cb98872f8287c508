"""Putting a handler between a program's HTTP clients and the network."""

import functools
import os
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from relevo.agents.wire.clients import aiohttp, http_client, httpx
from relevo.agents.wire.origin import patch_spawning, tracing_origins
from relevo.agents.wire.patching import around, when_imported
from relevo.agents.wire.transfer import Handler, Interception, in_context, in_process, virtual_sleep


@functools.cache
def prepare() -> None:
    """Patches each client, now or when it is imported. The patches stay, and do nothing outside `intercept`."""
    patch_spawning()
    _patch_clients()


@functools.cache
def _patch_clients() -> None:
    when_imported("httpx", httpx.patch)
    when_imported("httpx2", httpx.patch)
    when_imported("http.client", http_client.patch)
    when_imported("urllib3", http_client.patch_urllib3)
    when_imported("aiohttp", aiohttp.patch)


@functools.cache
def _patch_pools(*variables: ContextVar[Any]) -> None:
    """A pool's job inherits no context, not even from `loop.run_in_executor`. So it is handed these variables."""

    @around(ThreadPoolExecutor, "submit")
    def submit(original: Any, pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        values = [variable.get() for variable in variables]

        def job() -> Any:
            tokens = [variable.set(value) for variable, value in zip(variables, values, strict=True)]
            try:
                return function(*args, **kwargs)
            finally:
                for token in tokens:
                    token.var.reset(token)

        return original(pool, job) if in_context.get() else original(pool, function, *args, **kwargs)


def intercept_here(handler: Handler, caller: ContextVar[Any], *, needs_bodies: bool) -> Interception:
    """Shows `handler` the requests of the current context, and of its tasks and pool jobs.

    `caller` is the variable by which the handler knows whose request it is.
    """
    _patch_clients()
    _patch_pools(in_context, virtual_sleep, caller)
    interception = Interception(handler, needs_bodies=needs_bodies)
    in_context.set(interception)
    return interception


@contextmanager
def intercept(handler: Handler, *, root: str | os.PathLike[str] = ".", offline: bool = False) -> Iterator[None]:
    """Shows `handler` every request of this process. Those still under way at the end are ended then.

    The user's files are named relative to `root`. Say `offline` if the handler answers every request: clients then
    load no CA certificates, which takes each of them 30 ms.
    """
    prepare()
    interception = Interception(handler, time.monotonic())
    with ExitStack() as stack:
        stack.enter_context(tracing_origins(os.fspath(root)))
        if offline:
            for name in ("load_verify_locations", "load_default_certs", "set_default_verify_paths"):
                stack.callback(around(ssl.SSLContext, name)(lambda *args, **kwargs: None))
        in_process.append(interception)
        try:
            yield
        finally:
            in_process.pop()
            interception.end_all()
