"""Gathers the items of one action and key, until there are enough or the first has waited long enough."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from headrace_core import names
from headrace_core.identity import owner
from headrace_core.messages import (
    AddItems,
    BatchDue,
    BatchItem,
    BatchOrigin,
    Returned,
    StartRun,
    Submission,
    ToBatcher,
    Withdraw,
)
from headrace_core.packing import Packed, Unreadable, decoder, pack
from headrace_core.plan.hashing import tagged_hash
from headrace_scheduler.machine.coordinator import Coordinator
from headrace_scheduler.machine.step import Step

_MOST_BYTES = 4 << 20
"""A batch goes at this size, however few its items. An item over 64 KiB is a blob, and counts as its reference."""
_FEW_ITEMS = 8


class Waiting(Packed):
    """An item in the batcher's record. Each has all that its batch needs, so a damaged one harms no other."""

    item: BatchItem
    batch: BatchOrigin
    """Without any items."""
    due: float


_unpack = decoder(Waiting, "An item of a batch")


class Batcher(Coordinator, alarm=BatchDue):
    """Its record has a field for each item, and so is gone whenever a batch has left."""

    def __init__(self, id: str, fields: Mapping[str, bytes]) -> None:
        super().__init__(id, fields)
        self._waiting: dict[bytes, Waiting] = {}
        for data in fields.values():
            with suppress(Unreadable):
                waiting = _unpack(data)
                self._waiting[waiting.item.ticket] = waiting
        self._is_busy = False
        self._bytes = sum(len(each.item.value) for each in self._waiting.values())

    def is_worth_keeping(self) -> bool:
        """A busy one stays. Loading it is a read, which would keep the next step from overlapping the last commit."""
        return self._is_busy or len(self._waiting) > _FEW_ITEMS

    def handle(self, event: ToBatcher, step: Step) -> None:
        if isinstance(event, AddItems):
            self._is_busy = len(event.batch.items) > _FEW_ITEMS
            self._add(event, step)
        elif isinstance(event, Withdraw):
            if event.ticket in self._waiting:
                self._remove(event.ticket, step)
                step.send(Returned(names.task_run(event.ticket), event.ticket))
        elif (first := self._any()) and first.due <= step.now:
            start(replace(first.batch, items=self._remove_all(step)), self.id, step)
        self.set_timer(first.due if (first := self._any()) else None, step)

    def _add(self, event: AddItems, step: Step) -> None:
        """Only the items that are left over are stored."""
        batch, new = replace(event.batch, items=[]), list[BatchItem]()
        room, size = event.size - len(self._waiting), self._bytes
        for item in event.batch.items:
            new.append(item)
            size += len(item.value)
            if len(new) >= room or size >= _MOST_BYTES:
                start(replace(batch, items=self._remove_all(step) + new), self.id, step)
                new, room, size = [], event.size, 0
        due = first.due if (first := self._any()) else step.now + event.wait
        for item in new:
            waiting = self._waiting[item.ticket] = Waiting(item, batch, due)
            step.batch.puts[self.record][item.ticket.hex()] = pack(waiting)
        self._bytes = size

    def _any(self) -> Waiting | None:
        return next(iter(self._waiting.values()), None)

    def _remove_all(self, step: Step) -> list[BatchItem]:
        return [self._remove(ticket, step) for ticket in sorted(self._waiting, key=names.task_time)]

    def _remove(self, ticket: bytes, step: Step) -> BatchItem:
        item = self._waiting.pop(ticket).item
        self._bytes -= len(item.value)
        step.batch.puts[self.record][ticket.hex()] = None
        return item


def start(batch: BatchOrigin, starter: str, step: Step) -> None:
    """No ticket is in two batches of one length, so the first one and the length make the run's id.

    The run is in the shard of its `starter`, whose commit references its blobs.
    """
    items = batch.items
    secret = tagged_hash("batch", items[0].ticket, b"%d" % len(items))
    id = names.beside(starter, "batch-" + secret[:24])
    origin = Submission(id, bytes.fromhex(secret[-32:]), batch.action, b"", batch=batch)
    origin.priority = max([item.priority for item in items])
    # It takes the turn of its rarest tenant, which then needn't wait behind the backlog of a larger one.
    origin.tenant, origin.weight = Counter([(item.tenant, item.weight) for item in items]).most_common()[-1][0]
    step.reference(owner(origin.secret, 0), b"".join([item.value for item in items]))  # a caller may leave
    step.handed.append(StartRun(origin.run, origin, private=True))
