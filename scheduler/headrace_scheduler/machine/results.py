"""A finished attempt as an entry for the cache."""

from headrace_broker.cache import CacheEntry
from headrace_core.flow.graph import Call
from headrace_core.messages import Done
from headrace_core.values import blobs_in
from headrace_core.workspace import unstow_files
from headrace_scheduler.machine.step import Step


def cache_entry(op: Call, event: Done, expires: float, step: Step) -> CacheEntry:
    blobs = dict(blobs_in(event.value))
    blobs.update(blobs_in(observed := event.observed or b""))
    if event.changes:
        blobs.update(blobs_in(event.changes))
        blobs.update((file.digest, file.size) for file in unstow_files(event.changes, step.host.load).values() if file)
    size = len(event.value) + len(event.changes) + len(observed) + sum(blobs.values())
    return CacheEntry(
        op.action,
        event.value,
        event.changes,
        tuple(blobs),
        size,
        created=step.now,
        expires=expires,
        run=event.run,
        classes=event.classes or {},
        nondeterministic=op.nondeterministic,
        private=op.cache is not None and op.cache.scope == "run",
        observed=event.observed,
    )
