"""Listing a run's declined calls between their offers. They have no task then, so no queue would show them."""

from headrace_broker.batch import Batch
from headrace_core import names
from headrace_core.flow.graph import Call
from headrace_core.records import CallRecord, Reason
from headrace_scheduler.machine.cells import AnyCell


def awaits_offer(cell: AnyCell) -> bool:
    record = cell.record
    return isinstance(record, CallRecord) and record.declines > 0 and record.reason is Reason.TIMER


class Declined:
    """Only a run that has had such a call has one of these."""

    def __init__(self, run_record: str) -> None:
        self._run_record = run_record
        self._listed: set[AnyCell] = set()
        self._dropped: list[AnyCell] = []

    def restore(self, cell: AnyCell) -> None:
        self._listed.add(cell)

    def forget_cells(self) -> None:
        self._dropped += self._listed
        self._listed.clear()

    def save(self, changed: dict[AnyCell, None], batch: Batch, now: float) -> None:
        """After a retry, a new cell may have taken the place of one that was dropped."""
        for cell in self._dropped:
            self._score(cell, None, batch)
        for cell in (*self._listed, *changed) if self._dropped else changed:
            if awaits_offer(cell):
                self._listed.add(cell)
                batch.scores[names.HOLDING][self._score(cell, cell.record.due, batch)] = now
            elif cell in self._listed:
                self._listed.remove(cell)
                self._score(cell, None, batch)
        self._dropped = []

    def _score(self, cell: AnyCell, due: float | None, batch: Batch) -> str:
        """Gives the cell's subqueue."""
        op = cell.op
        assert isinstance(op, Call)
        subqueue = names.subqueue(op.queue, op.action, op.tier)
        batch.scores[names.declined(subqueue)][f"{cell.address} {self._run_record}"] = due
        return subqueue
