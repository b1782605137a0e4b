"""Gathers the items of one action and key, until there are enough or the first has waited long enough."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from headrace_core import names
from headrace_core.identity import owner
from headrace_core.messages import AddItem, BatchDue, BatchOrigin, Returned, StartRun, Submission, ToBatcher, Withdraw
from headrace_core.packing import Unreadable, decoder, pack
from headrace_core.plan.hashing import tagged_hash
from headrace_scheduler.machine.coordinator import Coordinator
from headrace_scheduler.machine.step import Step

_MOST_BYTES = 4 << 20
"""A batch goes at this size, however few its items. An item over 64 KiB is a blob, and counts as its reference."""
_FEW_ITEMS = 8

_unpack = decoder(AddItem, "An item of a batch")


class Batcher(Coordinator, alarm=BatchDue):
    """Its record has a field for each item, and so is gone whenever a batch has left."""

    def __init__(self, id: str, fields: Mapping[str, bytes]) -> None:
        super().__init__(id, fields)
        self._waiting: dict[bytes, AddItem] = {}
        for data in fields.values():
            with suppress(Unreadable):  # one damaged item must not stop every run of the partition
                added = _unpack(data)
                self._waiting[added.item.ticket] = added
        self._bytes = sum(len(added.item.value) for added in self._waiting.values())
        self._due = min((added.due for added in self._waiting.values()), default=None)

    def is_worth_keeping(self) -> bool:
        return len(self._waiting) > _FEW_ITEMS

    def handle(self, event: ToBatcher, step: Step) -> None:
        if isinstance(event, AddItem):
            self._add(event, step)
        elif isinstance(event, Withdraw):
            if event.ticket in self._waiting:
                self._remove(event.ticket, step)
                step.send(Returned(names.task_run(event.ticket), event.ticket))
        elif self._due is not None and self._due <= step.now:
            self._send_off(step)
        else:  # the alarm was for an earlier batch, and may have taken this one's timer with it
            self.set_timer(self._due, step)

    def _add(self, added: AddItem, step: Step) -> None:
        spec, item = added.op.batch, added.item
        assert spec
        if self._due is None:
            self._due = step.now + spec.wait
            self.set_timer(self._due, step)
        added.due = self._due
        self._waiting[item.ticket] = added
        self._bytes += len(item.value)
        step.batch.puts[self.record][item.ticket.hex()] = pack(added)
        if len(self._waiting) >= spec.size or self._bytes >= _MOST_BYTES:
            self._send_off(step)

    def _send_off(self, step: Step) -> None:
        waiting = sorted(self._waiting.values(), key=lambda added: names.task_time(added.item.ticket))
        for added in waiting:
            self._remove(added.item.ticket, step)
        start(BatchOrigin(waiting[-1].op, [added.item for added in waiting], waiting[-1].fingerprint), step)

    def _remove(self, ticket: bytes, step: Step) -> None:
        self._bytes -= len(self._waiting.pop(ticket).item.value)
        fields = step.batch.puts[self.record]
        if fields.pop(field := ticket.hex(), None) is None:  # an item that came in this very step was never stored
            fields[field] = None
        if not self._waiting:
            self._due = None
            self.set_timer(None, step)
            if not fields:
                del step.batch.puts[self.record]


def start(batch: BatchOrigin, step: Step) -> None:
    """No ticket is in two batches of one length, so the first one and the length make the run's id."""
    secret = tagged_hash("batch", batch.items[0].ticket, b"%d" % len(batch.items))
    id, priority = "batch-" + secret[:24], max(item.priority for item in batch.items)
    submission = Submission(id, bytes.fromhex(secret[-32:]), batch.op.action, b"", priority=priority, batch=batch)
    counts = Counter(item.tenant for item in batch.items)
    rarest = min(batch.items, key=lambda item: counts[item.tenant])  # so that it needn't wait behind a larger tenant
    submission.tenant, submission.weight = rarest.tenant, rarest.weight
    step.reference(owner(submission.secret, 0), b"".join(item.value for item in batch.items))  # a caller may leave
    step.send(StartRun(id, submission, private=True))
