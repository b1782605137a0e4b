"""The machine's part in a history database: listing what is to be copied there, and what must stay behind.

It only writes to the store. `headrace_scheduler.history` does the rest, on a thread of its own.
"""

from msgspec.structs import replace

from headrace_broker.batch import ORIGIN
from headrace_core import names
from headrace_core.messages import Submission
from headrace_core.packing import pack
from headrace_core.records import GRAPH, HEADER, NODE, Header
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

PROTECTION_SECONDS = 7 * 86400.0
"""However soon a run leaves the store, its id or key stays protected there for this long."""


def enqueue(run: str, record: str, step: Step) -> None:
    """Each change is a member of its own, so the archiver can remove those it has read without losing a later one."""
    step.batch.scores[names.unarchived(names.partition(run))][f"{step.now!r} {record}"] = step.now


def record_of(member: str) -> str:
    return member.partition(" ")[2]


def revise(run: str, header: Header, step: Step) -> None:
    """Note that a finished run has changed. It stays in the store until the database has this version."""
    header.revised = step.now
    enqueue(run, names.run_record(run), step)


def keep_round(run: Run, step: Step) -> None:
    """Set aside a round that is handing over. The archiver lets go of its blobs once it has copied them."""
    header = replace(run.header, ended=step.now, channels=(), followers=())
    fields = {ORIGIN: pack(run.origin), HEADER: pack(header), GRAPH: pack(run.graph)}
    for cell in run.root.walk():
        fields.update((NODE + each.address, pack(each.record)) for each in cell.with_side_calls())
    step.batch.puts[record := names.round_record(run.owner)].update(fields)
    step.size += sum(map(len, fields.values()))
    enqueue(run.id, record, step)


def protected_until(origin: Submission, header: Header) -> float:
    """Until when a run needs a tombstone in the store, or 0 if it needs none.

    A run with a payload needs one to protect its id. So does one that has been retried or restored: the tombstone names
    its last version, so that an older copy in the database is never retried.
    """
    if origin.payload or header.restored or "failure" in (header.journal or ()):
        return max(header.revised, header.restored) + PROTECTION_SECONDS
    return 0


def tombstone(origin: Submission, header: Header) -> dict[str, bytes | None]:
    """Enough for a second start under the run's id to be joined or refused."""
    return {
        ORIGIN: pack(Submission(origin.run, origin.secret, origin.flow, b"", payload=origin.payload)),
        HEADER: pack(Header(header.state, header.created, header.ended, expired=True, revised=header.revised)),
    }
