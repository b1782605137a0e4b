"""Which of a round's records a retry keeps, and what the others begin again with."""

from collections.abc import Iterable, Mapping

from headrace_core.flow.graph import Call, Child, Each, Poll, Rescue, Token, Wait
from headrace_core.records import SETTLED, NodeRecord
from headrace_core.values import blobs_in
from headrace_core.workspace import unstow_files
from headrace_scheduler.machine import waits
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.children import REPLAN
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

Stale = dict[Cell, bool]
"""Cells whose results no longer stand. `False` marks a head that keeps its legs, since only some of them are stale."""


def for_retry(run: Run, cells: list[Cell], changed: set[str], replan: bool, step: Step) -> dict[str, NodeRecord]:
    stale, readers = outdated(cells, changed), _readers(cells)
    undone = [cell for cell in cells if cell.undone]
    # What a `catch` undid stays undone, unless that `catch` itself must be run again.
    while seeds := [cell for cell in undone if cell not in stale and not _rescued(cell, stale)]:
        _spread(seeds, readers, stale)
    _renew_tokens(run, cells, readers, stale, step)
    lost = _lost(cells, step)
    records: dict[str, NodeRecord] = {}
    for cell in cells:
        record, op = cell.record, cell.node.op
        if _stands(cell, stale, lost):
            records.update((each.address, each.record) for each in cell.with_aides())
            continue
        if isinstance(op, Wait) and record.state in ("succeeded", "failed"):
            waits.forget(run, record.name, step)
        anew = stale.get(cell, False) or (cell in lost and isinstance(op, Child))
        records[cell.address] = fresh = _afresh(cell, anew)
        if replan and isinstance(op, Child):
            fresh.name = REPLAN
    return records


def for_undo(cells: list[Cell], stopped: bool) -> dict[str, NodeRecord]:
    """Only the undo goes on. After it, the run ends as it would have, or goes to its handler."""
    records: dict[str, NodeRecord] = {}
    for cell in cells:
        record = cell.record
        records.update((each.address, each.record) for each in cell.with_aides())
        if (undo := cell.aide("undo")) and undo.record.state == "failed":
            records[undo.address] = _afresh(undo, False)
        interrupted = record.state in ("skipped", "cancelled") or (record.state == "failed" and not record.failure)
        # In a run that has been stopped no handler may run, so the round's own undo takes over from any `catch`.
        if not stopped and (
            (interrupted and not _rescued(cell, {})) or (_is_rescue(cell) and record.state == "failed")
        ):
            records[cell.address] = _afresh(cell, False)
    return records


def outdated(cells: list[Cell], changed: set[str]) -> Stale:
    """The cells of the nodes that a new plan has changed, and all that depends on them."""
    return _spread((cell for cell in cells if cell.node.id in changed), _readers(cells), {})


def _spread(seeds: Iterable[Cell], readers: Mapping[Cell, list[Cell]], stale: Stale) -> Stale:
    """Add the seeds, and all that depends on them, to `stale`."""
    pending = [(cell, True) for cell in seeds]
    while pending:
        cell, wholly = pending.pop()
        if cell in stale and stale[cell] >= wholly:
            continue
        stale[cell] = wholly
        pending += [(waiter, True) for waiter in (*cell.waiters, *readers.get(cell, ()))]
        if owner := cell.scope.owner:
            pending.append((owner, _is_rescue(owner)))
        if wholly and not _is_rescue(cell):
            pending += [(inner, True) for leg in cell.inner for inner in leg.cells]
    return stale


def _renew_tokens(run: Run, cells: list[Cell], readers: Mapping[Cell, list[Cell]], stale: Stale, step: Step) -> None:
    """A webhook for a charge that was refunded must not settle the wait for the next charge.

    So a wait that begins anew gets a new token, and those that were given the old one run again. If one of them led to
    something irreversible they can't, and the token stays.
    """
    tokens: dict[str, list[Cell]] = {slot: [] for slot in run.waits}
    for cell in cells:
        if isinstance(cell.node.op, Token):
            tokens.setdefault(waits.token_slot(cell), []).append(cell)
    for slot, issuers in tokens.items():
        holders, waiting = _given(issuers), run.waits.get(slot, [])
        asked_again = any(cell.record.prompt and cell.record.state in ("failed", "cancelled") for cell in waiting)
        if asked_again or any(cell in stale for cell in (*holders, *waiting)):
            affected = _spread((cell for cell in (*holders, *waiting) if cell not in stale), readers, {})
            if not any(cell.record.irreversible for cell in (*holders, *affected)):
                stale.update({cell: wholly or stale.get(cell, False) for cell, wholly in affected.items()})
                stale.update(dict.fromkeys(issuers, True))
                waits.reissue(run, slot, step)


def _given(sources: list[Cell]) -> list[Cell]:
    """The cells that take these cells' results as input, rather than only wait for them."""
    return [
        waiter for cell in sources for waiter in cell.waiters if any(use.node == cell.index for use in waiter.node.uses)
    ]


def _readers(cells: list[Cell]) -> dict[Cell, list[Cell]]:
    """For each cell, those that files put behind it. They saw what it wrote, or wrote over it."""
    readers: dict[Cell, list[Cell]] = {}
    for cell in cells:
        for index in cell.node.behind:
            readers.setdefault(cell.frame[index], []).append(cell)
    return readers


def _is_rescue(cell: Cell) -> bool:
    return isinstance(cell.node.op, Rescue)


def _owners(cell: Cell) -> list[Cell]:
    return [scope.owner for scope in cell.scope.outwards() if scope.owner]


def _rescued(cell: Cell, stale: Stale) -> bool:
    """Whether a cell is in the body of a `catch` that has taken a failure."""
    taken = ("running", "succeeded", "failed")
    return any(_is_rescue(owner) and owner.record.state in taken and owner not in stale for owner in _owners(cell))


def _stands(cell: Cell, stale: Stale, lost: set[Cell]) -> bool:
    record = cell.record
    if record.state == "succeeded" and record.irreversible and cell not in lost:
        return True
    if cell in stale:
        return False
    if _rescued(cell, stale):
        return True
    if any(owner.record.state == "succeeded" and owner not in stale and owner not in lost for owner in _owners(cell)):
        return True
    if record.state == "succeeded":
        return cell not in lost
    return record.state not in SETTLED and record.reason != "plan_drift"


def _lost(cells: list[Cell], step: Step) -> set[Cell]:
    """Those whose results have gone from the blob store, and can be made again. Reading a damaged blob drops it."""
    results = {cell: _blobs_of(cell.record, step) for cell in cells if _can_repeat(cell)}
    results = {cell: digests for cell, digests in results.items() if digests}
    if not results or step.host.present(list({digest for digests in results.values() for digest in digests})):
        return set()
    return {cell for cell, digests in results.items() if not step.host.present(digests)}


def _blobs_of(record: NodeRecord, step: Step) -> list[str]:
    digests = [digest for digest, _ in blobs_in(record.value + record.changes)]
    if record.changes and step.host.present(digests):
        digests += [file.digest for file in unstow_files(record.changes, step.host.load).values() if file]
    return digests


def _can_repeat(cell: Cell) -> bool:
    op, record = cell.node.op, cell.record
    if isinstance(op, Child):
        return not op.keyed and not record.irreversible
    return op.repeatable if isinstance(op, Call) else not isinstance(op, Wait)


def _afresh(cell: Cell, anew: bool) -> NodeRecord:
    """A node that only failed keeps its key, and any doubt about what it did. One that is run anew gets a new key."""
    record = cell.record
    fresh = NodeRecord(attempts=record.attempts, spent=record.attempts, life=record.life)
    if isinstance(cell.node.op, Each | Poll):
        if not anew:
            exhausted = record.failure is not None and record.failure.code == "poll_exhausted"
            fresh.legs, fresh.width, fresh.spent = record.legs, record.width, record.legs if exhausted else record.spent
    elif anew and not record.irreversible:
        fresh.life += record.attempts > 0
    else:
        fresh.key, fresh.irreversible = record.key, record.irreversible
        fresh.doubt = record.doubt or (isinstance(cell.node.op, Call) and record.state == "succeeded")
    return fresh
