"""Carries what one shard's commits have for the others, and takes in what theirs have for it.

Shards fail over separately, so one may lose its last writes while the others keep theirs. Two rules keep every shard's
past consistent with the others':

- A packet leaves only once the commit that made it is confirmed. So no shard hears of something that is then undone.
- A packet is kept, and sent again, until its receiver has confirmed that it took effect. So none is lost.

Packets to one shard have rising ids. The receiver stores the last id in the same commit as the packet's writes, so each
takes effect once, and in order.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from headrace_broker.batch import Batch, Delivery
from headrace_broker.shards.outbox import Outbox
from headrace_broker.shards.pace import Pace
from headrace_broker.shards.packets import (
    RELAY,
    Outgoing,
    Packet,
    Received,
    outbox,
    unpack_into,
    unpack_list,
    unpack_relayed,
)
from headrace_broker.shards.reaching import Shards, unless_a_shard_is_down
from headrace_core.errors import HeadraceError
from headrace_core.logs import logger
from headrace_core.packing import Damaged, pack

_MEMBER = "relay"
"""A shard has one relay. Each has this name, so a new one deposes the last."""
_DELIVERY = 1024
_FIRST_PATIENCE = 0.5
_MOST_PATIENCE = 8.0
"""The seconds to wait for a receipt before sending again. They double, in case the receiver is only slow."""
_RETRY_SECONDS = 0.1
_SMALL_BYTES = 64 << 10
"""A larger write is worth a round trip of its own."""


@dataclass
class _Receiver:
    """A shard for which packets are waiting."""

    outbox: Outbox
    sent: int = 0
    """The id of the last packet that was sent. It goes back to 0 when all must be sent again."""
    has_news: bool = True
    """Whether there are new packets, or a receipt has made room for more."""
    due: float = 0
    """When to send again what has no receipt."""
    patience: float = _FIRST_PATIENCE

    @property
    def next_sending(self) -> float:
        return 0 if self.has_news else self.due


class Relay:
    """It belongs to one thread. After `turn` has raised, make a new one."""

    def __init__(self, shards: Shards, number: int) -> None:
        self._shards = shards
        self._number = number
        self._own = own = shards.stores[number]
        self._consumer = own.consumer(_MEMBER)
        self._consumer.rebalance([RELAY], 1)
        self._last = defaultdict(int, {field: int(id) for field, id in own.load([RELAY])[0].items()})
        """The id of the last packet "to N" and "from N"."""
        waiting = own.count([*map(outbox, shards.numbers)])
        self._receivers = {
            other: _Receiver(Outbox(own, other, self._last[f"to {other}"]))
            for other in shards.numbers
            if waiting[other]
        }
        self._owed: set[int] = set()
        """The shards that wait for a receipt."""
        self._receipts_due = math.inf
        self._unconfirmed = True
        self._pace = Pace()
        self._now = own.now()

    def turn(self, timeout: float, backlog: float = 0) -> bool:
        """Take one delivery, and send what is due. Tells whether there was anything to take.

        `backlog` is how many seconds the schedulers of this process are behind.
        """
        pace = self._pace
        if linger := min(pace.linger(self._now, backlog), timeout):
            time.sleep(linger)
        wait = min(timeout, self._next_sending() - self._now) - linger
        delivery = self._consumer.exchange(None, _DELIVERY, max(wait, 0))
        self._now = delivery.now
        pace.took(self._now, sum(map(len, delivery.messages)), is_full=len(delivery.messages) >= _DELIVERY)
        if delivery.messages:
            self._consumer.exchange(self._take(delivery), 0, 0)
        if self._next_sending() <= self._now:
            due = {other for other, receiver in self._receivers.items() if receiver.next_sending <= self._now}
            self._confirm()
            self._send(sorted(due | self._owed))
            self._receipts_due = math.inf
            pace.sent(self._now)
        return bool(delivery.messages)

    def wake(self) -> None:
        self._consumer.wake()

    def close(self) -> None:
        with suppress(HeadraceError):
            self._consumer.close()

    def _take(self, delivery: Delivery) -> Batch:
        batch, outgoing, receipts = Batch(), defaultdict[int, list[bytes]](list), dict[int, int]()
        for data in delivery.messages:
            try:
                message = unpack_relayed(data)
                if type(message) is Outgoing:
                    outgoing[message.to].append(message.contents)
                elif type(message) is Received:
                    receipts[message.by] = max(message.id, receipts.get(message.by, 0))
                elif type(message) is Packet:
                    self._receive(message, batch)
            except Damaged:
                logger().warning("damaged message", start=data[:64].hex())
        for other, id in receipts.items():
            self._clear(other, id, batch)
        for other, contents in outgoing.items():
            self._wrap(other, pack(contents), batch)
        return batch

    def _wrap(self, other: int, contents: bytes, batch: Batch) -> None:
        """Ids follow the clock, so they go on rising even if the shard is restored from an old copy."""
        id = max(self._last[f"to {other}"] + 1, int(self._now * 1e6))
        self._note(f"to {other}", id, batch)
        if other not in self._receivers:
            self._receivers[other] = _Receiver(Outbox(self._own, other))
        self._receivers[other].outbox.add(id, contents, batch)
        self._receivers[other].has_news = True

    def _receive(self, packet: Packet, batch: Batch) -> None:
        self._owed.add(packet.source)
        self._receipts_due = min(self._receipts_due, self._now + self._pace.receipt_delay)
        if packet.previous <= self._last[field := f"from {packet.source}"] < packet.id:
            self._note(field, packet.id, batch)
            unpack_into(batch, packet.contents)

    def _note(self, field: str, id: int, batch: Batch) -> None:
        self._last[field], batch.puts[RELAY][field] = id, b"%d" % id
        self._unconfirmed = True

    def _clear(self, other: int, id: int, batch: Batch) -> None:
        if (receiver := self._receivers.get(other)) and receiver.outbox.clear(id, batch):
            receiver.has_news = receiver.outbox.newest > receiver.sent
            receiver.patience, receiver.due = _FIRST_PATIENCE, self._receipt_expected(_FIRST_PATIENCE)
            if receiver.outbox.is_empty:
                del self._receivers[other]

    def _confirm(self) -> None:
        if self._unconfirmed:
            self._own.confirm()
            now = self._consumer.exchange(None, 0, 0).now  # The fence shows that what was confirmed had these commits.
            self._pace.confirmed(now - self._now)
            self._now, self._unconfirmed = now, False

    def _receipt_expected(self, patience: float) -> float:
        return self._now + self._pace.round_trip + patience

    def _next_sending(self) -> float:
        soonest = min([self._receipts_due, *(receiver.next_sending for receiver in self._receivers.values())])
        return max(soonest, self._pace.hold_until)

    def _send(self, others: list[int]) -> None:
        """Small writes to shards that are well go at once. The rest, and those that then fail, go one by one."""
        shards, small = self._shards, dict[int, Batch]()
        for other in others:
            batch = Batch()
            if messages := self._messages_for(other):
                batch.sends[RELAY] = messages
                if len(others) > 1 and shards.is_well(other) and sum(map(len, messages)) <= _SMALL_BYTES:
                    small[other] = batch
                else:
                    self._write(other, batch)
        written = self._own.write_promptly(shards.stores, small) if small else ()
        for other, batch in small.items():
            if other not in written:
                self._write(other, batch)

    def _write(self, other: int, batch: Batch) -> None:
        with unless_a_shard_is_down():
            return self._shards.call_briefly(other, lambda shard: shard.write(batch))
        return self._retry_soon(other)

    def _retry_soon(self, other: int) -> None:
        if receiver := self._receivers.get(other):
            receiver.due, receiver.patience = self._now + _RETRY_SECONDS, _FIRST_PATIENCE

    def _messages_for(self, other: int) -> list[bytes]:
        messages = []
        if other in self._owed:  # If this is lost, the packets come again.
            self._owed.remove(other)
            messages.append(pack(Received(self._number, self._last[f"from {other}"])))
        if (receiver := self._receivers.get(other)) and receiver.next_sending <= self._now:
            if receiver.due <= self._now:
                receiver.sent, receiver.due = 0, self._receipt_expected(receiver.patience)
                receiver.patience = min(2 * receiver.patience, _MOST_PATIENCE)
            if self._shards.is_silent(other):
                self._retry_soon(other)
            else:
                messages += self._unsent(other, receiver)
            receiver.has_news = False
            receiver.outbox.forget_contents()
        return messages

    def _unsent(self, other: int, receiver: _Receiver) -> Iterator[bytes]:
        """While a shard is down, only the oldest packet is tried."""
        packets = receiver.outbox.after(receiver.sent, oldest_only=self._shards.has_failed(other))
        if receiver.outbox.is_empty:
            del self._receivers[other]
        if any(contents is None for _, _, contents in packets):
            # Unless the store is damaged, another relay has cleared it, and this raises.
            self._consumer.exchange(None, 0, 0)
        for previous, id, contents in packets:
            receiver.sent = id
            yield pack(Packet(self._number, previous, id, _readable(contents or b"")))


def _readable(stored: bytes) -> list[bytes]:
    """A damaged packet goes empty, so that it doesn't hold up those behind it."""
    try:
        return unpack_list(stored)
    except Damaged:
        logger().warning("damaged message", start=stored[:64].hex())
        return []
