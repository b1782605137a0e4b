"""One server, and the idle wires to it."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, TypeVar

from headrace_broker.redis.wire import FAILURES, Wire, command

T = TypeVar("T")

_PING = command("PING")
_GRACE_SECONDS = 1.0
"""After a timeout, how long a server has to show that only that request or its connection was at fault."""


class Node:
    def __init__(self, name: str, connect: Callable[..., Wire]) -> None:
        self.name = name
        self.connect = connect
        self.idle: list[Wire] = []
        """`pop` and `append` are atomic, so there is no lock for a fork or a signal handler to find held."""
        self._probe: threading.Thread | None = None
        """It lives until the server answers, or refuses a connection. A forked process finds it dead."""
        self._silent_from = 0.0

    def note_failure(self, error: Exception) -> None:
        """A cluster's primary that hangs should cost one timeout, and not one for each of its shards."""
        if type(error) is TimeoutError:
            self.suspect(_GRACE_SECONDS)

    def suspect(self, grace: float) -> None:
        """Unless the server answers within `grace` seconds, requests fail at once until it does."""
        if not (self._probe and self._probe.is_alive()):
            self._silent_from = time.monotonic() + grace
            probe = threading.Thread(target=self._await_answer, args=(self._silent_from,), daemon=True)
            probe.name = "headrace-node-probe"
            probe.start()
            self._probe = probe

    def forget_silence(self) -> None:
        self._probe, self._silent_from = None, 0.0

    def is_silent(self) -> bool:
        """While that is still in doubt, this waits to find out."""
        if not (probe := self._probe):
            return False
        probe.join(max(self._silent_from - time.monotonic(), 0))
        return probe.is_alive()

    def lend(self, conversation: Callable[..., T], args: tuple[Any, ...], wire: Wire | None = None) -> T:
        """Call `conversation` with a wire. It must read every reply that it asks for, or raise."""
        wire = wire or self.borrow()
        try:
            result = conversation(wire, *args)
        except BaseException:
            wire.close()
            raise
        self.idle.append(wire)
        return result

    def borrow(self) -> Wire:
        """The borrower closes the wire, or appends it to `idle` once it has read every reply."""
        if self._probe and self.is_silent():
            raise ConnectionError("an earlier request still has no reply")
        return self.borrow_idle() or self.connect()

    def borrow_idle(self) -> Wire | None:
        while True:
            try:
                wire = self.idle.pop()
            except IndexError:
                return None
            if wire.usable():
                return wire
            wire.close()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self.idle.pop().close()

    def _await_answer(self, silent_from: float) -> None:
        while self._silent_from == silent_from:
            try:
                with closing(self.connect()) as wire:
                    wire.ask(_PING)
            except TimeoutError:
                continue
            except FAILURES:  # Requests will now fail quickly by themselves, and with the true cause.
                pass
            return
