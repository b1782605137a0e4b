"""One server, and the idle wires to it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from headrace_broker.redis.wire import Wire

T = TypeVar("T")


class Node:
    def __init__(self, name: str, connect: Callable[..., Wire]) -> None:
        self.name = name
        self.connect = connect
        self.idle: list[Wire] = []
        """`pop` and `append` are atomic, so there is no lock for a fork or a signal handler to find held."""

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
