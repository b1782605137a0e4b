"""A pool of wires to one server, and what its failures mean."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

import hiredis
import redis

from headrace_broker import refusals
from headrace_broker.redis import scripts
from headrace_broker.redis.endpoint import FAILURES, Endpoint
from headrace_broker.redis.wire import Wire, Word, command
from headrace_core.errors import HeadraceError

T = TypeVar("T")

MAX_BLOCK_SECONDS = 86400.0
_PING = command("PING")
_LOGIN = "it refused the user name or password. Put the right ones in the URL, as in redis://user:password@host"


class PendingCommand:
    """A command whose sender has gone on without its reply."""

    def __init__(self, wire: Wire, refusal: bytes) -> None:
        self.wire = wire
        self.refusal = refusal
        """The reply that means failure."""
        self.succeeded = False


class _Outstanding(threading.local):
    pending: PendingCommand | None = None


class Server:
    def __init__(self, endpoint: Endpoint, app: str) -> None:
        self.endpoint = endpoint
        self.address = endpoint.address
        # Quoting keeps one app's name from ending the braces and reaching into another's keys.
        self.prefix = f"headrace:{{{quote(app, safe='')}}}:"
        # Channels, unlike keys, are shared by all of a server's databases.
        self.channels = f"{self.prefix}notice:{endpoint.db}:"
        self._idle: list[Wire] = []
        """`pop` and `append` are atomic, so there is no lock for a fork or a signal handler to find held."""
        self._outstanding = _Outstanding()

    def talk(self, conversation: Callable[..., T], *args: Any, script: str = "") -> T:
        """Lend a wire to `conversation`, which must read every reply that it asks for, or raise.

        If the server has forgotten `script`, which therefore didn't run, this loads it and starts again.
        """
        if self._outstanding.pending:
            self.await_pending()
        try:
            wire = self._borrow()
            try:
                result = conversation(wire, *args)
            except BaseException:
                wire.close()
                raise
        except FAILURES as error:
            if not (script and str(error).startswith("NOSCRIPT")):
                raise self.refusal(error) from None
        else:
            self._idle.append(wire)
            return result
        self.call("SCRIPT", "LOAD", scripts.source(script))
        return self.talk(conversation, *args)

    def send_ahead(self, request: bytes, refusal: bytes) -> PendingCommand:
        """Send a command now. This thread reads its reply before it next talks, so it never sees the state before."""
        try:
            pending = PendingCommand(self._borrow(), refusal)
            pending.wire.send(request)
        except FAILURES as error:
            raise self.refusal(error) from None
        self._outstanding.pending = pending
        return pending

    def await_pending(self) -> None:
        pending, self._outstanding.pending = self._outstanding.pending, None
        if pending:
            try:
                pending.succeeded = pending.wire.read() != pending.refusal
            except FAILURES as error:
                pending.wire.close()
                raise self.refusal(error) from None
            self._idle.append(pending.wire)
            if not pending.succeeded:
                raise refusals.unavailable(self.address, "it refused an earlier write")

    def call(self, *words: Word) -> Any:
        return self.talk(_ask, command(*words))

    def pipeline(self, commands: Sequence[bytes]) -> list[Any]:
        return self.talk(_ask_all, commands) if commands else []

    def invocation(self, script: str, *args: Word) -> bytes:
        return command(b"EVALSHA", scripts.sha(script), b"1", self.prefix, *args)

    def run(self, script: str, *args: Word) -> Any:
        return self.talk(_ask, self.invocation(script, *args), script=script)

    def await_blocked(self, wire: Wire, seconds: float) -> Any:
        """The reply to a command that blocks for `seconds`.

        An idle Redis looks at such timeouts only ten times a second, but also after any command. So we send one.
        """
        for wait in (seconds + 0.002, 0.003, 0.02):
            if (reply := wire.poll(wait)) is not False:
                return reply
            self.talk(_ask, _PING)
        return wire.read()

    def wake(self, key: str, kind: str) -> None:
        with suppress(HeadraceError):  # The blocked thread meets the same outage, and raises it.
            self.run("wake", key, kind)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def refusal(self, error: Exception) -> HeadraceError:
        text = self.endpoint.redact(str(error))
        if text.startswith("OOM"):
            return refusals.full(self.address, "Raise its maxmemory")
        self.close()  # After a failover or a partition, the other wires lead to the same wrong place.
        if isinstance(error, redis.AuthenticationError) or text.startswith("NOAUTH"):
            text = _LOGIN
        elif text.startswith("NOPERM") or "ACL" in text or "user executing the script" in text:
            rule = f"~{self.prefix}* &{self.prefix}* +@all -@dangerous +info"
            text = f"the user lacks ACL rights ({text}). Grant them with: ACL SETUSER name {rule}"
        elif text.startswith("READONLY"):
            text = "it is a read-only replica. Connect to the primary, or use redis+sentinel://"
        elif not isinstance(error, hiredis.ReplyError):
            text = f"{text.rstrip('.')}. Check that Redis is running there"
        return refusals.unavailable(self.address, text)

    def _borrow(self) -> Wire:
        while True:
            try:
                wire = self._idle.pop()
            except IndexError:
                break
            if wire.usable():
                return wire
            wire.close()
        return self.endpoint.connect()


def _ask(wire: Wire, request: bytes) -> Any:
    wire.send(request)
    return wire.read()


def _ask_all(wire: Wire, requests: Sequence[bytes]) -> list[Any]:
    wire.send(b"".join(requests))
    return [wire.read() for _ in requests]
