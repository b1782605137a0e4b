"""Deletes finished runs that have passed their retention."""

import math
from collections.abc import Collection

from headrace_broker.batch import ORIGIN
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.identity import holder
from headrace_core.messages import FINISHED, unpack_submission
from headrace_core.records import HEADER, unpack_header
from headrace_scheduler.machine.step import Step

_PAGE = 1000


def expire(store: Store, partitions: Collection[str], busy: Collection[str], before: float, step: Step) -> bool:
    """Delete a page of this scheduler's runs that ended `before`, except those that this step has touched.

    Tells whether there may be more.
    """
    flows = [flow for flow, _ in store.scan(names.FLOWS, -math.inf, math.inf, 100_000)]
    indexes = [names.runs_index(flow, state) for flow in flows for state in FINISHED]
    doomed: dict[str, str] = {}
    more = False
    for index in (index for index, count in zip(indexes, store.count(indexes), strict=True) if count):
        page = store.scan(index, -math.inf, before, _PAGE)
        more |= len(page) == _PAGE
        for record, _ in page:
            if names.partition(run := names.run_of(record)) in partitions and run not in busy:
                doomed[record] = index
        if len(doomed) >= _PAGE:
            more = True
            break
    if doomed:
        _delete(store, doomed, step)
    return more and bool(doomed)


def _delete(store: Store, doomed: dict[str, str], step: Step) -> None:
    records, batch = list(doomed), step.batch
    stored = zip(records, store.read(records, ORIGIN), store.read(records, HEADER), strict=True)
    runs = {record: (unpack_submission(o), unpack_header(h)) for record, o, h in stored if o and h}
    # A parent that is retried takes up its failed children where they were. Without them it would start them anew.
    wards = {record: origin.parent for record, (origin, header) in runs.items() if origin.parent and header.failure}
    parents = store.read([names.run_record(parent) for parent in wards.values()], HEADER) if wards else []
    needed = {record for record, parent in zip(wards, parents, strict=True) if parent}
    for record, index in doomed.items():
        batch.scores[index][record] = step.now if record in needed else None
        if record in needed:
            continue
        batch.drops.add(record)
        batch.releases.add(record)
        if record in runs:
            origin, header = runs[record]
            batch.releases.add(holder(origin.secret, header.round))
            if header.failure:
                batch.scores[names.STUCK][origin.run] = None
            for tag in origin.tags:
                batch.scores[names.tag_index(tag)][record] = None
