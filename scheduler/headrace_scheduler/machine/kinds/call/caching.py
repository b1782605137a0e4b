"""A cached call: its look-up, the memo lock that it takes on a miss, and the entry that its result becomes."""

from hashlib import sha256

from headrace_broker.cache import CacheEntry
from headrace_core.flow.graph import CacheSpec
from headrace_core.messages import Done
from headrace_core.records import Basis, Need, Reason, Semaphore
from headrace_core.values import blobs_in, split_arguments
from headrace_core.workspace import Manifest
from headrace_scheduler.machine import files
from headrace_scheduler.machine.instructions import Pending, Verify
from headrace_scheduler.machine.kinds.call import permits, tasks
from headrace_scheduler.machine.kinds.call.permits import CallCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Answer, Lookup, Step


def look_up(run: Run, cell: CallCell, arguments: bytes, reads: Manifest, step: Step) -> None:
    """The move goes on in `looked_up`, and keeps the answers that it has had until then."""
    run.update(cell, "waiting", Reason.CACHE)
    step.lookups.append(Lookup(run, cell, arguments, reads))
    if cell in run.asked:
        raise Pending


def looked_up(answer: Answer, run: Run, cell: CallCell, step: Step) -> None:
    record, key, hit = cell.record, answer.key, answer.hit
    if record.reason is not Reason.CACHE:  # its scope has closed meanwhile
        return
    record.state, record.reason, record.cache_key = "pending", None, key
    if hit and hit.blobs and not run.ask(Verify(hit.blobs)):
        hit = None
    if record.permits:
        # The lock is in the entry's shard. So if that is down, asking for the lock again waits until it is back.
        kept = "" if answer.unreachable else key
        permits.release(record, step, only=lambda held: bool(hit) or (held.kind == "memo" and held.name != kept))
    record.cached = hit is not None
    if hit:
        files.succeed(run, cell, hit.value, hit.changes, tasks.WRITING, step)
        if hit.blobs:
            step.reference(run.owner, b"", hit.blobs)
        record.cached = record.state != "pending"  # it starts over if its files clash with another lane's
    elif run.header.paused or step.is_full:
        run.start_over(cell)
    elif answer.to_check:
        _check(run, cell, answer.to_check, step)
    elif not key or permits.acquire(run, cell, Need(Semaphore("memo", key), 1), step):
        arguments, reads, fingerprint = answer.lookup.arguments, answer.lookup.reads, answer.fingerprint
        digests = {name: sha256(value).digest()[:8] for name, value in split_arguments(arguments).items()}
        contents = {path: file.digest[:16] for path, file in reads.items()}
        record.basis = Basis(fingerprint, digests, contents, answer.vacant, answer.has_format_1_entry)
        tasks.dispatch(run, cell, arguments, reads, fingerprint, step)
    if record.verdict and not record.verdict.changes:  # "unchanged" is only good for one look-up
        record.verdict = None


def entry_for(run: Run, cell: CallCell, reuse: CacheSpec, event: Done, step: Step) -> CacheEntry:
    blobs = dict(blobs_in(event.value))
    blobs.update(blobs_in(observed := event.observed or b""))
    if event.changes:
        blobs.update(blobs_in(event.changes))
        blobs.update((file.digest, file.size) for file in files.unpacked(run, event.changes).values() if file)
    return CacheEntry(
        cell.op.action,
        event.value,
        event.changes,
        tuple(blobs),
        len(event.value) + len(event.changes) + len(observed) + sum(blobs.values()),
        created=step.now,
        expires=step.now + reuse.ttl,
        run=event.run,
        classes=event.classes or {},
        nondeterministic=cell.op.nondeterministic,
        private=reuse.scope == "run",
        observed=event.observed,
    )


def _check(run: Run, cell: CallCell, observed: bytes, step: Step) -> None:
    """Ask a worker whether a cache entry's files are unchanged. No action runs, so it needs no lock and no limit."""
    task = tasks.new_task(run, cell, observed, step)
    task.role = "check"
    tasks.enqueue(run, cell, task, step)
