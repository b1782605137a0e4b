"""Requests to the server that has one hash tag's keys, which stay within its limits and follow the slot.

Our scripts use keys that they don't declare, so none may run while a cluster moves their slot key by key. A primary
that is giving a slot away refuses any command that names a key which it doesn't have. Every script declares the bare
prefix, which is never a key, so all are refused from the start of the move to its end. The importer serves only those
who send ASKING, and we never do. All data is written by scripts, so it stands still meanwhile: a plain read finds its
key as it was, or is refused too.
"""

import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import hiredis
from redis.crc import key_slot

from headrace_broker import refusals
from headrace_broker.redis import replica_wait, scripts
from headrace_broker.redis.cluster import SlotMoving, is_redirection
from headrace_broker.redis.endpoint import Endpoint
from headrace_broker.redis.failures import Unconfirmed, explain
from headrace_broker.redis.node import Node
from headrace_broker.redis.wire import FAILURES, Wire, Word, command
from headrace_broker.store import Meanwhile
from headrace_core.errors import HeadraceError

T = TypeVar("T")

MAX_BLOCK_SECONDS = 86400.0
_IDLE_WAIT_SECONDS = 1.0
_PING = command("PING")
_MOVE_POLL_SECONDS = 0.1

_LARGE_BYTES = 4 << 20
"""The most that one request carries. Hosted servers limit its size, some to 8 MiB."""
_SMALL_BYTES = 512 << 10
"""No setting makes Redis refuse this much: `proto-max-bulk-len` and `client-query-buffer-limit` are at least 1 MiB."""
_BLAME_SECONDS = 10.0
_CAREFUL_SECONDS = 600.0
"""If a connection breaks within `_BLAME_SECONDS` of a large request, requests stay small for this long."""
_STILL_MOVING = (
    "slot {slot} is being moved between primaries. If its move was interrupted, finish it with redis-cli --cluster fix"
)
_IMPORTED = (
    "slot {slot} is being moved to the primary at {importer}, which is flagged as importing it and has some of its "
    "keys. If the move was interrupted, finish it with redis-cli --cluster fix, or by hand if that needs DEBUG. Only "
    "if those keys are leftovers, and the slot's owner has them all, run CLUSTER SETSLOT {slot} STABLE at {importer}"
)


class PendingCommand:
    """A command whose sender has gone on without its reply."""

    def __init__(self, node: Node, wire: Wire, request: bytes, script: str, refusal: bytes) -> None:
        self.node, self.wire = node, wire
        self.request, self.script = request, script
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
    def __init__(self, endpoint: Endpoint, tag: str) -> None:
        self.endpoint = endpoint
        self.address = endpoint.address
        self.prefix = f"headrace:{{{tag}}}:"
        self.slot = key_slot(self.prefix.encode())
        # Channels, unlike keys, are shared by all of a server's databases.
        self.channels = f"{self.prefix}notice:{endpoint.db}:"
        self._outstanding = _Outstanding()
        self.met_move = False
        """Whether a request has found the slot half moved, and no probe has since found it whole."""
        self._sent_large_at = self._careful_until = -math.inf
        try:
            endpoint.discover()
        except FAILURES as error:
            raise self.refusal(error) from None
        self._clustered = bool(endpoint.cluster)

    def talk(self, conversation: Callable[..., T], *args: Any, script: str = "") -> T:
        """Lend a wire to `conversation`, which must read every reply that it asks for, or raise.

        It starts again if the slot has moved, or if the server has forgotten `script`. The command that was refused
        didn't run, but any before it must be safe to repeat.
        """
        if self._outstanding.pending:
            self.await_pending()
        deadline, loaded = 0.0, False
        while True:
            try:
                node, wire = self._borrow()
                return node.lend(conversation, args, wire)
            except FAILURES as error:
                if script and not loaded and str(error).startswith("NOSCRIPT"):
                    self.call("SCRIPT", "LOAD", scripts.source(script, self._clustered))
                    loaded = True
                elif self.endpoint.cluster and is_redirection(error):
                    deadline = deadline or time.monotonic() + self.endpoint.patience.seconds
                    self._await_slot(error, deadline)
                    loaded = False
                else:
                    raise self.refusal(error) from None

    def follow(self, error: Exception) -> None:
        """Learn where the slot has gone, if the error tells."""
        if self.endpoint.cluster:
            self.endpoint.cluster.follow(error)

    def send_ahead(self, request: bytes, script: str, refusal: bytes) -> PendingCommand:
        """Send a script now. This thread reads its reply before it next talks, so it never sees the state before."""
        try:
            pending = PendingCommand(*self._borrow(), request, script, refusal)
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
                reply = pending.node.lend(Wire.read, (), pending.wire)
            except FAILURES as error:
                if not (self.endpoint.cluster and (is_redirection(error) or str(error).startswith("NOSCRIPT"))):
                    raise self.refusal(error) from None
                reply = self.talk(Wire.ask, pending.request, script=pending.script)
            pending.succeeded = reply != pending.refusal
        if not pending.succeeded:
            raise refusals.unavailable(self.address, "it refused an earlier write")

    def try_ahead(self, request: bytes, hear: Callable[[Wire], object]) -> Callable[[], bool]:
        """Send a request that is safe to repeat. Gives a function that has `hear` read the replies, at most once.

        That tells whether all went well. If not, the caller must repeat it with `talk`, which deals with the cause.
        """
        unheard = []
        with suppress(*FAILURES), ExitStack() as unless_sent:
            node, wire = self._borrow()
            unless_sent.callback(wire.close)
            wire.send(request)
            unless_sent.pop_all()
            unheard.append(wire)

        def has_succeeded() -> bool:
            with suppress(*FAILURES):
                if unheard:
                    node.lend(hear, (), unheard.pop())
                    return True
            return False

        return has_succeeded

    def call(self, *words: Word) -> Any:
        return self.talk(Wire.ask, command(*words))

    def pipeline(self, commands: Sequence[bytes], script: str = "") -> list[Any]:
        """Many small reads, with one round trip for as many as make a small request."""
        if not commands:
            return []
        request = b"".join(commands)
        if len(request) <= _SMALL_BYTES or len(commands) == 1:
            return self.talk(_ask_all, request, len(commands), script=script)
        half = len(commands) // 2
        return self.pipeline(commands[:half], script) + self.pipeline(commands[half:], script)

    def one_ahead(self, reads: Sequence[bytes]) -> Iterator[Any]:
        """The reply to each read. The server works on the next while the caller works on this one."""
        done = 0
        try:
            node, wire = self._borrow()
            with ExitStack() as unless_finished:
                unless_finished.callback(wire.close)
                wire.send(b"".join(reads[:1]))
                while done < len(reads):
                    reply, done = wire.ask(b"".join(reads[done + 1 : done + 2])), done + 1
                    yield reply
                unless_finished.pop_all()
            node.idle.append(wire)
        except TimeoutError as error:
            raise self.refusal(error) from None
        except FAILURES:  # The slot may have moved, or the server closed a wire whose caller was slow.
            yield from (self.talk(Wire.ask, read) for read in reads[done:])

    def invocation(self, script: str, *args: Word) -> bytes:
        """The request that runs a script. Only its last argument may be large, and the script must then use `staged`.

        One that is too large is sent ahead now, in pieces, so the script still takes effect whole or not at all.
        """
        if args and type(payload := args[-1]) is bytes and len(payload) > _SMALL_BYTES:
            size = _SMALL_BYTES if time.monotonic() < self._careful_until else _LARGE_BYTES
            if len(payload) > size and script != "stage":
                key = self._outstanding.staged = f"{self.prefix}staged:{secrets.token_hex(12)}"
                pieces = self._stage(key, payload, size)
                return command(
                    b"EVALSHA", scripts.sha(script, self._clustered), b"2", self.prefix, key, *args[:-1], pieces
                )
            self._sent_large_at = time.monotonic()
        return command(b"EVALSHA", scripts.sha(script, self._clustered), b"1", self.prefix, *args)

    def run(self, script: str, *args: Word, meanwhile: Meanwhile | None = None, confirm: bool = False) -> Any:
        """With `confirm`, it returns only once a replica has what the script wrote, if there is one to wait for."""
        try:
            request = self.invocation(script, *args)
            if confirm and self.endpoint.url.waits_for_replica:
                return self.talk(replica_wait.ask, request, self.endpoint, meanwhile, script=script)
            return self.talk(Wire.ask, request, meanwhile, script=script)
        except HeadraceError as error:
            key, self._outstanding.staged = self._outstanding.staged, ""
            if key and error.code == "store_full":  # The script never ran, so its pieces are still there.
                self.run("stage", key)
            raise

    def await_blocked(self, wire: Wire, seconds: float) -> Any:
        """The reply to a command that blocks for `seconds`.

        An idle Redis looks at such timeouts only ten times a second, but also after any command. So this sends one,
        unless the wait is so long that its end is only a chance to look around.
        """
        for wait in (seconds + (0.002 if seconds < _IDLE_WAIT_SECONDS else 0.2), 0.003, 0.02):
            if (reply := wire.poll(wait)) is not False:
                return reply
            self.talk(Wire.ask, _PING)
        return wire.read()

    def wake(self, key: str, kind: str) -> None:
        # The blocked thread meets the same outage, or is redirected when the slot has moved.
        with suppress(HeadraceError), self.endpoint.impatient():
            self.run("wake", key, kind)

    def close(self) -> None:
        self.endpoint.close()

    def probe(self) -> None:
        """Ask as a script would, so that it is refused too while the slot is being moved."""
        self.call("EXISTS", self.prefix)
        self.met_move = False

    def unfinished_import(self) -> str | None:
        """If another primary was last seen importing the slot: which one, and how to end that."""
        importer = self.endpoint.cluster.importer_of(self.slot) if self.endpoint.cluster else None
        return importer and _IMPORTED.format(slot=self.slot, importer=importer)

    def refusal(self, error: Exception) -> HeadraceError:
        text, now = self.endpoint.url.redact(str(error)), time.monotonic()
        if not text.startswith("OOM"):
            self.endpoint.doubt(self.slot)
        if self.endpoint.cluster and is_redirection(error):
            return refusals.moving(
                self.address, self.slot, self.unfinished_import() or _STILL_MOVING.format(slot=self.slot)
            )
        node = self.endpoint.cluster.last_known(self.slot) if self.endpoint.cluster else None
        if node:
            node.note_failure(error)
        if isinstance(error, Unconfirmed):
            text = f"its primary at {node.name} answers, but {text}" if node else text
            return explain(error, text, self.address, self.prefix)
        # A server whose limits are below `_LARGE_BYTES` may just close the connection, which looks like an outage.
        too_large = isinstance(error, OSError) or text.startswith("ERR Protocol error")
        if too_large and now - self._sent_large_at < _BLAME_SECONDS:
            self._careful_until = now + _CAREFUL_SECONDS
            error = ConnectionError(text)
        if isinstance(error, OSError) and node:
            text = f"its primary at {node.name} doesn't answer ({text.rstrip('.')})"
        return explain(error, text, self.address, self.prefix)

    def _stage(self, key: str, payload: bytes, size: int) -> int:
        """Send a payload ahead in pieces, and tell how many."""
        starts = range(0, len(payload), size)
        for start in starts:
            self.run("stage", key, payload[start : start + size])
        return len(starts)

    def _borrow(self) -> tuple[Node, Wire]:
        node = self.endpoint.node(self.slot)
        try:
            return node, node.borrow()
        except OSError:
            self.endpoint.doubt(self.slot)
            if (successor := self.endpoint.node(self.slot)) is node:
                raise
            return successor, successor.borrow()

    def _await_slot(self, error: Exception, deadline: float) -> None:
        """Return once some primary has the whole slot, and we know which."""
        pause = 0.002
        try:
            while True:
                self.follow(error)
                redirection = self._redirection()
                self.met_move = bool(redirection)
                if not redirection:
                    return
                error = redirection
                if time.monotonic() >= deadline:
                    raise error
                time.sleep(pause)
                pause = min(pause * 2, _MOVE_POLL_SECONDS)
        except FAILURES as failure:
            raise self.refusal(failure) from None

    def _redirection(self) -> Exception | None:
        """The redirection that a script would get now. Asking costs less than sending a large request again."""
        try:
            node, wire = self._borrow()
        except SlotMoving as error:
            return error
        return node.lend(_redirection, (command("EXISTS", self.prefix),), wire)


def _ask_all(wire: Wire, requests: bytes, count: int) -> list[Any]:
    wire.send(requests)
    return [wire.read() for _ in range(count)]


def _redirection(wire: Wire, request: bytes) -> Exception | None:
    try:
        wire.ask(request)
    except hiredis.ReplyError as error:
        if not is_redirection(error):
            raise
        return error
    return None
