"""Reading inboxes, and committing behind a fence."""

import math
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from headrace_broker import refusals
from headrace_broker.batch import Batch, Delivery
from headrace_broker.bundles import Interleaver, pack
from headrace_broker.redis.server import MAX_BLOCK_SECONDS, PendingCommand, Server
from headrace_broker.redis.steps import encode_steps
from headrace_broker.redis.wire import CommandTail, Wire, Word, command, time_of
from headrace_broker.store import Deposed
from headrace_core.errors import HeadraceError

_TIME = command("TIME")
_SHALLOWEST = 4
"""Bundles to read from each inbox while nothing is known of their size. That keeps a reply under 8 MiB."""


class RedisConsumer:
    """Each write names the id of the write before it, which is the fence.

    An id is the consumer's random token and a count. The count moves on only when a call returns, so a call that is
    made again sends the same id.
    """

    def __init__(self, server: Server, member: str) -> None:
        self._server = server
        self._member = member
        self._token = secrets.token_hex(12)
        self._writes = 0
        self._wake_key = f"{server.prefix}wake:{self._token}"
        self._wake_stream = self._wake_key.encode()
        self._woken = self._waiting = False
        self._interleaver = Interleaver(_SHALLOWEST)
        self._delivered: dict[bytes, bytes] = {}
        """For each stream, the last entry of the last delivery."""
        self._unsure_commit = False
        """The last commit got no answer, so the store may or may not have it."""
        self._unsure_rebalance: tuple[Sequence[str], int] | None = None
        """The arguments of a rebalance that got no answer."""
        self._under_way: PendingCommand | None = None
        """The last commit, if `exchange` returned ahead of it."""
        self._assign([])
        server.run("begin_consumer", member, self._write_id(0))

    @property
    def inboxes(self) -> frozenset[str]:
        return self._inboxes

    def rebalance(self, candidates: Sequence[str], share: int) -> None:
        if self._delivered or self._unsure_commit:
            raise refusals.uncommitted_delivery()
        self._unsure_rebalance = (candidates, share)
        assigned = self._server.run("rebalance", *self._fence(), pack(list(candidates)), share)
        if assigned == b"deposed":
            raise Deposed(self._member)
        self._unsure_rebalance = None
        self._writes += 1
        self._assign([inbox.decode() for inbox in assigned])

    def exchange(self, batch: Batch | None, limit: int, timeout: float, *, ahead: bool = False) -> Delivery:
        server = self._server
        packed = b"" if batch is None else self._packed(batch)  # while the server works on the last commit
        self.confirm()
        if self._unsure_rebalance:  # If it took effect, it used this commit's id, and the commit would be skipped.
            self.rebalance(*self._unsure_rebalance)
        if writing := bool(packed):
            request = server.invocation("commit", *self._fence(), packed)
            ahead = ahead and bool(self._keys) and not self._unsure_commit
            if ahead and (delivery := self._overtake(request, limit)):
                return delivery
            self._unsure_commit = True
        else:
            request = server.invocation("commit", *self._fence())
        self._waiting = True
        try:
            deadline = time.monotonic() + min(timeout, MAX_BLOCK_SECONDS)
            streams, now = server.talk(self._converse, request, limit, deadline, script="commit")
        finally:
            self._waiting = False
        self._writes += writing
        return self._deliver(streams or (), limit, now)

    def wake(self) -> None:
        self._woken = True
        if self._waiting:
            self._server.wake(self._wake_key, "stream")

    def close(self) -> None:
        self._assign([])
        self._server.run("end_consumer", self._member, self._token)

    def _packed(self, batch: Batch) -> bytes:
        """Empty if there is nothing to write."""
        steps = encode_steps(batch, self._server.prefix, self._server.channels, new_ids=True)
        consumed = [(key, last, _successor(last)) for key, last in self._delivered.items()]
        return pack((consumed, steps)) if steps or consumed else b""

    def _overtake(self, commit: bytes, limit: int) -> Delivery | None:
        """If more messages wait, let the caller work on them while the server works on the commit."""
        starts = [self._delivered.get(key, b"0") for key in self._keys]
        read = command(b"XREAD", b"COUNT", min(self._interleaver.depth, limit), b"STREAMS", *self._keys, *starts)
        streams, now = self._server.pipeline([read, _TIME]) if limit > 0 else ((), self._server.call("TIME"))
        if limit > 0 and not streams:
            return None
        self._unsure_commit = True
        self._under_way = self._server.send_ahead(commit, "commit", b"deposed")
        self._writes += 1
        return self._deliver(streams, limit, now)

    def confirm(self) -> None:
        """The caller has built on the commit under way and can't send it again, so any doubt deposes the consumer."""
        if self._under_way:
            with suppress(HeadraceError):
                self._server.await_pending(self._under_way)
            if not self._under_way.succeeded:
                raise Deposed(self._member)
            self._under_way = None

    def _converse(self, wire: Wire, commit: bytes, limit: int, deadline: float) -> tuple[Any, Any]:
        read, timeout = b"", 0 if self._woken else deadline - time.monotonic()
        if limit > 0:
            block: tuple[Word, ...] = (b"BLOCK", math.ceil(timeout * 1000)) if timeout > 0 else ()
            read = self._streams.after(b"XREAD", b"COUNT", min(self._interleaver.depth, limit), *block)
        wire.send(commit + read + _TIME)
        if wire.read() == b"deposed":
            raise Deposed(self._member)
        streams = None
        if read:
            streams = self._server.await_blocked(wire, timeout) if timeout > 0 else wire.read()
        now = wire.read()
        if streams and streams[-1][0] == self._wake_stream:
            wire.send(command("DEL", streams.pop()[0]))
            wire.read()
        return streams, now

    def _deliver(self, streams: Sequence[Any], limit: int, now: list[bytes]) -> Delivery:
        inboxes = [[((key, entry), fields[1]) for entry, fields in entries] for key, entries in streams]
        messages, opened = self._interleaver.take(inboxes, limit)
        self._delivered = dict(opened)
        self._woken = self._unsure_commit = False
        return Delivery(messages, time_of(now))

    def _assign(self, inboxes: list[str]) -> None:
        self._inboxes = frozenset(inboxes)
        self._keys = [f"{self._server.prefix}inbox:{inbox}".encode() for inbox in inboxes]
        keys = [*self._keys, self._wake_stream]
        # Always from the start: a commit trims what was consumed, so there is no position to lose.
        self._streams = CommandTail(b"STREAMS", *keys, *[b"0"] * len(keys))

    def _fence(self) -> tuple[str, str, str]:
        return self._member, self._write_id(0), self._write_id(1)

    def _write_id(self, ahead: int) -> str:
        return f"{self._token}:{self._writes + ahead}"


def _successor(entry: bytes) -> bytes:
    millis, _, sequence = entry.partition(b"-")
    return b"%b-%d" % (millis, int(sequence) + 1)
