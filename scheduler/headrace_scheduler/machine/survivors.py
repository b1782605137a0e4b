"""Which of a round's records a retry keeps. The others begin again, as their kinds say."""

from headrace_core.records import SETTLED, BodyRecord, EffectRecord, NodeRecord, Reason
from headrace_core.values import blobs_in
from headrace_core.workspace import unpack_files
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import awaits_around
from headrace_scheduler.machine.instructions import FindMissing
from headrace_scheduler.machine.kind import KINDS, Retrying, kind_of
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.staleness import Staleness, owners
from headrace_scheduler.machine.step import Step


def for_retry(run: Run, staleness: Staleness, replan: bool, step: Step) -> dict[str, NodeRecord]:
    cells = staleness.cells
    lost, undone = _lost(run, cells), [cell for cell in cells if kind_of(cell).is_undone(cell)]
    # What a `catch` undid stays undone, unless that `catch` itself must be run again.
    while seeds := [cell for cell in undone if cell not in staleness and not staleness.is_caught(cell)]:
        staleness.add(seeds)
    for kind in KINDS.values():
        kind.mark_stale(run, staleness, step)
    records: dict[str, NodeRecord] = {}
    for cell in cells:
        if _stands(cell, staleness, lost):
            records.update((each.address, each.record) for each in cell.with_side_calls())
        else:
            why = Retrying(staleness.stale.get(cell, False), cell in lost, replan)
            records[cell.address] = kind_of(cell).afresh(run, cell, why, step)
    return records


def for_undo(run: Run, cells: list[AnyCell], step: Step) -> dict[str, NodeRecord]:
    """Only the undo goes on. After it, the run ends as it would have, or goes to its handler."""
    records = {each.address: each.record for cell in cells for each in cell.with_side_calls()}
    for cell in cells:
        if (undo := cell.side_call("undo")) and undo.record.state == "failed":
            records[undo.address] = kind_of(cell).afresh(run, undo, Retrying(), step)
    for cell in _resumable(run, cells):
        records[cell.address] = kind_of(cell).afresh(run, cell, Retrying(), step)
    return records


def _resumable(run: Run, cells: list[AnyCell]) -> list[AnyCell]:
    """The cells that a failed undo cut short, if the round can go on from there.

    It can't in a run that has been stopped, where no handler may run. Nor can it if an async body was cut short: that
    has heard how its nodes ended, and only a rewind may change them. Then the round's own undo takes over.
    """
    is_caught = Staleness(cells).is_caught
    leftovers = set(run.growth.leftovers if run.growth else ())
    found = [
        cell
        for cell in cells
        if not (awaits_around(cell) or cell in leftovers)
        and ((_is_interrupted(cell.record) and not is_caught(cell)) or (cell.catches and cell.record.state == "failed"))
    ]
    needs_rewind = any(isinstance(cell.record, BodyRecord) and cell.record.attempts for cell in found)
    return [] if run.header.stop or needs_rewind else found


def _is_interrupted(record: NodeRecord) -> bool:
    return record.state in ("skipped", "cancelled") or (record.state == "failed" and not record.failure)


def _stands(cell: AnyCell, staleness: Staleness, lost: set[AnyCell]) -> bool:
    record = cell.record
    if record.state == "succeeded" and record.irreversible and cell not in lost:
        return True
    if cell in staleness:
        return False
    if staleness.is_caught(cell):
        return True
    if any(head.record.state == "succeeded" and head not in staleness and head not in lost for head in owners(cell)):
        return True
    if record.state == "succeeded":
        return cell not in lost
    return record.state not in SETTLED and record.reason is not Reason.PLAN_DRIFT


def _lost(run: Run, cells: list[AnyCell]) -> set[AnyCell]:
    """The cells whose results have gone from the blob store, and can be made again."""
    repeatable = [cell for cell in cells if kind_of(cell).can_repeat(cell)]
    changes = {cell: cell.record.changes for cell in repeatable if isinstance(cell.record, EffectRecord)}
    direct = {cell: blobs_in(cell.record.value + changes.get(cell, b"")) for cell in repeatable}
    lost = _lacking(run, {cell: [digest for digest, _ in blobs] for cell, blobs in direct.items()})
    writers = [cell for cell, data in changes.items() if data and cell not in lost]
    listings = zip(writers, map(unpack_files, run.unstow(*(changes[cell] for cell in writers))), strict=True)
    return lost | _lacking(run, {cell: [file.digest for file in files.values() if file] for cell, files in listings})


def _lacking(run: Run, needs: dict[AnyCell, list[str]]) -> set[AnyCell]:
    digests = tuple(dict.fromkeys(digest for needed in needs.values() for digest in needed))
    missing = run.ask(FindMissing(digests)) if digests else set()
    return {cell for cell, needed in needs.items() if not missing.isdisjoint(needed)}
