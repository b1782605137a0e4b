"""Deletes finished runs: when they pass their retention, or sooner to keep the store within a budget."""

import heapq
import math
from collections.abc import Collection
from itertools import islice

from headrace_broker.batch import ORIGIN
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.identity import owner
from headrace_core.messages import FINISHED, Submission, unpack_submission
from headrace_core.packing import Newer, Unreadable, pack
from headrace_core.records import HEADER, Header, unpack_header
from headrace_scheduler.machine.step import Step

_PAGE = 1000
_EARLY_SHARE = 0.05
"""Of the finished runs, how many may go early before the store is measured again."""
_UNREAD_SECONDS = 5.0
"""Even over budget, a result stays long enough for whoever was waiting to fetch it."""


def expire(
    store: Store, partitions: Collection[str], busy: Collection[str], keep: float, over_budget: bool, step: Step
) -> bool:
    """Delete a page of this scheduler's oldest runs, except the `busy` ones. Tells whether there may be more."""
    flows = [flow for flow, _ in store.scan(names.FLOWS, -math.inf, math.inf, 100_000)]
    expired = step.now - keep
    bound = max(expired, step.now - _UNREAD_SECONDS) if over_budget else expired
    bounds = {names.runs_index(flow, state): bound for flow in flows for state in FINISHED}
    bounds[names.TOMBSTONES] = expired
    counts = dict(zip(bounds, store.count(list(bounds)), strict=True))
    size = _PAGE
    if over_budget:
        size = min(size, 1 + int(_EARLY_SHARE * (sum(counts.values()) - counts[names.TOMBSTONES])))
    pages = [
        [(ended, record, index) for record, ended in store.scan(index, -math.inf, bounds[index], size)]
        for index, count in counts.items()
        if count
    ]
    oldest = list(islice(heapq.merge(*pages), size))
    doomed = {
        record: index
        for _, record, index in oldest
        if names.partition(run := names.run_of(record)) in partitions and run not in busy
    }
    if doomed:
        _delete(store, doomed, expired, step)
    return len(oldest) == size and bool(doomed)


def _delete(store: Store, doomed: dict[str, str], expired: float, step: Step) -> None:
    records, batch = list(doomed), step.batch
    stored = zip(records, store.read(records, ORIGIN), store.read(records, HEADER), strict=True)
    runs, needed = {}, set()
    for record, o, h in stored:
        try:
            runs[record] = unpack_submission(o or b""), unpack_header(h or b"")
        except Unreadable as error:  # a damaged run goes all the same, though its tags and blobs can't be told
            needed.update([record] if isinstance(error, Newer) else [])
    needed |= _needed_by_parents(store, runs)
    needed.update(record for record, (_, header) in runs.items() if header.unreleased)
    for record, index in doomed.items():
        batch.scores[index][record] = step.now if record in needed else None
        if record in needed:
            continue
        batch.drops.add(record)
        batch.released_owners.add(record)
        if record in runs:
            origin, header = runs[record]
            batch.released_owners.add(owner(origin.secret, header.round))
            if header.failure:
                batch.scores[names.STUCK][origin.run] = None
            for tag in origin.tags:
                batch.scores[names.tag_index(tag, header.state)][record] = None
            if origin.payload and header.ended and header.ended > expired:
                _leave_tombstone(record, origin, header, step)


def _needed_by_parents(store: Store, runs: dict[str, tuple[Submission, Header]]) -> set[str]:
    """A parent that is retried takes up its failed children where they were. Without them it would start anew."""
    wards = {record: origin.parent for record, (origin, header) in runs.items() if origin.parent and header.failure}
    parents = store.read([names.run_record(parent) for parent in wards.values()], HEADER) if wards else []
    return {record for record, parent in zip(wards, parents, strict=True) if parent and _may_be_retried(parent)}


def _may_be_retried(stored_header: bytes) -> bool:
    try:
        header = unpack_header(stored_header)
    except Unreadable as error:
        return isinstance(error, Newer)
    return not header.expired and header.state != "succeeded"


def _leave_tombstone(record: str, origin: Submission, header: Header, step: Step) -> None:
    """Enough for a second start under the run's id to be joined or refused, until its retention has passed."""
    step.batch.puts[record] = {
        ORIGIN: pack(Submission(origin.run, origin.secret, origin.flow, b"", payload=origin.payload)),
        HEADER: pack(Header(header.state, header.created, header.ended, expired=True)),
    }
    step.batch.scores[names.TOMBSTONES][record] = header.ended
