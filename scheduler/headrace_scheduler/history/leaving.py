"""Which of the runs that have had their time may leave the store: those that the history database has."""

from collections.abc import Sequence
from contextlib import suppress

from headrace_broker.batch import ORIGIN
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.messages import unpack_submission
from headrace_core.packing import Unreadable, pack
from headrace_core.records import HEADER, Header, unpack_header
from headrace_scheduler.deletion import Expired
from headrace_scheduler.machine import archiving
from headrace_scheduler.machine.step import Step

_RESTORED_SECONDS = 2.0
"""A run that has been taken back stays this long, for the event that asked for it."""


def may_leave(store: Store, runs: Sequence[Expired], archived_until: float, step: Step) -> list[Expired]:
    """Those of `runs` that may be deleted now. The others stay in their indexes, for a later pass."""
    leaving = []
    for each, data in zip(runs, store.read([names.run_record(each.run) for each in runs], HEADER), strict=True):
        try:
            stays = data and _stays(store, each, unpack_header(data), archived_until, step)
        except Unreadable:  # Deletion knows what to do with it.
            stays = False
        if not stays:
            leaving.append(each)
    return leaving


def _stays(store: Store, each: Expired, header: Header, archived_until: float, step: Step) -> bool:
    record = names.run_record(each.run)
    if not header.revised and each.term.state:  # It ended before the app had a history.
        archiving.revise(each.run, header, step)
        step.batch.puts[record][HEADER] = pack(header)
    if header.served_by:  # A pointer is its own tombstone.
        with suppress(Unreadable):
            origin = unpack_submission(store.read([record], ORIGIN)[0] or b"")
            if origin.payload and (until := archiving.protected_until(origin, header) - each.term.seconds) > each.since:
                step.batch.scores[names.TOMBSTONES][record] = until
                return True
    return header.revised >= archived_until or step.now < header.restored + _RESTORED_SECONDS
