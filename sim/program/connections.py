"""Noticing, in a real run, the connections and processes that a recording cannot hold."""

import _thread
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

import psutil

from relevo.agents.wire import Frame, current_origin
from relevo.agents.wire.origin import user_stack
from relevo.agents.wire.patching import around, when_imported
from relevo.agents.wire.transfer import is_sending

_LOOK_EVERY_S = 0.1
_PROCESS_EVENTS = ("os.fork", "os.forkpty", "os.exec", "os.spawn")

Report = Callable[[Literal["socket", "process"], str, Sequence[Frame]], None]


class ConnectionWatch:
    """Patches this process for good."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._process = psutil.Process()
        self._explained: set[tuple[Any, ...]] = set(self._peers())
        """The addresses that Python has connected to, and those that have been reported."""
        self._is_on = True
        sys.addaudithook(self._audit)
        when_imported("grpc", self._patch_grpc)
        when_imported("multiprocessing.process", self._patch_multiprocessing)
        _thread.start_new_thread(
            self._keep_looking, ()
        )  # `threading` does not list it, so the program does not see it.

    def finish(self) -> None:
        self._look()
        self._is_on = False

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event in ("socket.connect", "socket.sendto") and self._is_on:
            address = args[1][:2] if isinstance(args[1], tuple) else (args[1],)
            self._explained.add(address if is_sending.get() else address[1:])  # A raw one may give a host's name.
            if not is_sending.get():
                what = f"a connection of its own, to {':'.join(map(str, address))}"
                self._report("socket", what, current_origin().stack)
        elif event in _PROCESS_EVENTS and self._is_on:
            self._report("process", "a process that it forks", current_origin().stack)

    def _patch_grpc(self, grpc: Any) -> None:
        def channel(original: Any, *args: Any, **kwargs: Any) -> Any:
            self._report("socket", "a gRPC channel", current_origin().stack)
            return original(*args, **kwargs)

        for owner in (grpc, grpc.aio):
            around(owner, "secure_channel")(channel)
            around(owner, "insecure_channel")(channel)

    def _patch_multiprocessing(self, module: Any) -> None:
        @around(module.BaseProcess, "start")
        def start(original: Any, process: Any) -> None:
            self._report("process", "a process that it forks", current_origin().stack)
            original(process)

    def _keep_looking(self) -> None:
        while self._is_on:
            self._look()
            time.sleep(_LOOK_EVERY_S)

    def _look(self) -> None:
        """C code, such as a database driver, connects without telling Python. uvloop does that for every client."""
        for peer in self._peers() if "uvloop" not in sys.modules else ():
            if self._explained.isdisjoint([peer, peer[1:]]):
                self._explained.add(peer)
                stack = next(filter(None, map(user_stack, sys._current_frames().values())), ())
                self._report("socket", f"a connection that C code opened, to {peer[0]}:{peer[1]}", stack)

    def _peers(self) -> list[tuple[Any, ...]]:
        with suppress(psutil.Error, OSError):
            found = self._process.net_connections("tcp")
            served = {each.laddr[1] for each in found if each.laddr and not each.raddr}
            return [tuple(each.raddr) for each in found if each.raddr and each.laddr and each.laddr[1] not in served]
        return []
