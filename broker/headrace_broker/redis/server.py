"""A pool of wires to one server, and requests that stay within its limits."""

import math
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

from headrace_broker import refusals
from headrace_broker.redis import scripts
from headrace_broker.redis.endpoint import FAILURES, Endpoint
from headrace_broker.redis.failures import explain
from headrace_broker.redis.wire import Wire, Word, command
from headrace_core.errors import HeadraceError

T = TypeVar("T")

MAX_BLOCK_SECONDS = 86400.0
_PING = command("PING")

_LARGE_BYTES = 4 << 20
"""The most that one request carries. Hosted servers limit its size, some to 8 MiB."""
_SMALL_BYTES = 512 << 10
"""No setting makes Redis refuse this much: `proto-max-bulk-len` and `client-query-buffer-limit` are at least 1 MiB."""
_BLAME_SECONDS = 10.0
_CAREFUL_SECONDS = 600.0
"""If a connection breaks within `_BLAME_SECONDS` of a large request, requests stay small for this long."""


class PendingCommand:
    """A command whose sender has gone on without its reply."""

    def __init__(self, wire: Wire, refusal: bytes) -> None:
        self.wire = wire
        self.refusal = refusal
        """The reply that means failure."""
        self.succeeded = False
        self.unread = True
        self.reading = threading.Lock()


class _Outstanding(threading.local):
    pending: PendingCommand | None = None
    staged = ""
    """The key under which this thread last sent the pieces of a large request."""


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
        self._sent_large_at = self._careful_until = -math.inf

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

    def await_pending(self, pending: PendingCommand | None = None) -> None:
        """Read the reply to this thread's pending command, or to one that another thread has left behind."""
        pending, self._outstanding.pending = pending or self._outstanding.pending, None
        if not pending:
            return
        with pending.reading:
            if not pending.unread:
                return
            pending.unread = False
            try:
                pending.succeeded = pending.wire.read() != pending.refusal
            except FAILURES as error:
                pending.wire.close()
                raise self.refusal(error) from None
            self._idle.append(pending.wire)
        if not pending.succeeded:
            raise refusals.unavailable(self.address, "it refused an earlier write")

    def call(self, *words: Word) -> Any:
        return self.talk(Wire.ask, command(*words))

    def pipeline(self, commands: Sequence[bytes]) -> list[Any]:
        """Many small commands, with one round trip for as many as make a small request."""
        if not commands:
            return []
        request = b"".join(commands)
        if len(request) <= _SMALL_BYTES or len(commands) == 1:
            return self.talk(_ask_all, request, len(commands))
        half = len(commands) // 2
        return self.pipeline(commands[:half]) + self.pipeline(commands[half:])

    def invocation(self, script: str, *args: Word) -> bytes:
        """The request that runs a script. Only its last argument may be large, and the script must then use `staged`.

        One that is too large is sent ahead now, in pieces, so the script still takes effect whole or not at all.
        """
        if args and type(payload := args[-1]) is bytes and len(payload) > _SMALL_BYTES:
            size = _SMALL_BYTES if time.monotonic() < self._careful_until else _LARGE_BYTES
            if len(payload) > size and script != "stage":
                key = self._outstanding.staged = f"{self.prefix}staged:{secrets.token_hex(12)}"
                pieces = self._stage(key, payload, size)
                return command(b"EVALSHA", scripts.sha(script), b"2", self.prefix, key, *args[:-1], pieces)
            self._sent_large_at = time.monotonic()
        return command(b"EVALSHA", scripts.sha(script), b"1", self.prefix, *args)

    def run(self, script: str, *args: Word) -> Any:
        try:
            return self.talk(Wire.ask, self.invocation(script, *args), script=script)
        except HeadraceError as error:
            key, self._outstanding.staged = self._outstanding.staged, ""
            if key and error.code == "store_full":  # The script never ran, so its pieces are still there.
                self.run("stage", key)
            raise

    def await_blocked(self, wire: Wire, seconds: float) -> Any:
        """The reply to a command that blocks for `seconds`.

        An idle Redis looks at such timeouts only ten times a second, but also after any command. So this sends one.
        """
        for wait in (seconds + 0.002, 0.003, 0.02):
            if (reply := wire.poll(wait)) is not False:
                return reply
            self.talk(Wire.ask, _PING)
        return wire.read()

    def wake(self, key: str, kind: str) -> None:
        with suppress(HeadraceError):  # The blocked thread meets the same outage, and raises it.
            self.run("wake", key, kind)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def refusal(self, error: Exception) -> HeadraceError:
        text, now = self.endpoint.redact(str(error)), time.monotonic()
        if not text.startswith("OOM"):
            self.close()  # After a failover or a partition, the other wires lead to the same wrong place.
        # A server whose limits are below `_LARGE_BYTES` may just close the connection, which looks like an outage.
        too_large = isinstance(error, OSError) or text.startswith("ERR Protocol error")
        if too_large and now - self._sent_large_at < _BLAME_SECONDS:
            self._careful_until = now + _CAREFUL_SECONDS
            error = ConnectionError(text)
        return explain(error, text, self.address, self.prefix)

    def _stage(self, key: str, payload: bytes, size: int) -> int:
        """Send a payload ahead in pieces, and tell how many."""
        starts = range(0, len(payload), size)
        for start in starts:
            self.run("stage", key, payload[start : start + size])
        return len(starts)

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


def _ask_all(wire: Wire, requests: bytes, count: int) -> list[Any]:
    wire.send(requests)
    return [wire.read() for _ in range(count)]
