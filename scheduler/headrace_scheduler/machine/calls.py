"""Getting an action's node as far as a queue: through the cache, the memo lock and its limits."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Any, cast

from headrace_broker.batch import QueuedTask, Recall
from headrace_core import names
from headrace_core.flow.graph import Call
from headrace_core.identity import node_key
from headrace_core.messages import Acquire, Granted, Release, Returned, Task, TaskFiles
from headrace_core.packing import pack
from headrace_core.records import Basis
from headrace_core.values import INLINE_BYTES, split_arguments
from headrace_core.workspace import Manifest, stow_files
from headrace_scheduler.machine import files
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Answer, Lookup, Step

MEMO = "memo:"
LIMIT = "limit:"
RATE = "rate:"
LOSSES_BEFORE_ALONE = 2
"""One loss is usually a dead host, and running all of its tasks one at a time would take too long."""


def call_of(cell: Cell) -> Call:
    return cell.node.op  # type: ignore[return-value]  # `cast` would double the cost of a call made for every move


def start(run: Run, cell: Cell, step: Step) -> None:
    """Each wait on the way ends by starting over, so this is the only path to a queue."""
    if cell.role == "merge":
        arguments = files.merge_input(run, cell, step)
    elif len(arguments := run.input(cell, step)) > INLINE_BYTES:
        arguments = step.keep_arguments(run.owner, arguments)
    reads = files.reads(run, cell, step) if cell.node.files else {}
    if call_of(cell).cache and cell.role == "call":
        run.update(cell, "waiting", "cache")
        step.lookups.append(Lookup(run, cell, arguments, reads))
    else:
        _dispatch(run, cell, arguments, reads, "", step)


def looked_up(answer: Answer, run: Run, cell: Cell, step: Step) -> None:
    (_, _, arguments, reads), fingerprint, key, hit, to_check = answer
    record = cell.record
    if record.reason != "cache":  # its scope has closed meanwhile
        return
    record.dispatch = key
    if record.verdict and not record.verdict.changes:  # "unchanged" is only good for one look-up
        record.verdict = None
    if record.gates:
        release(run, cell, step, only=lambda gate: bool(hit) or (gate.startswith(MEMO) and gate != MEMO + key))
    if hit:
        record.cached = True
        step.reference(run.owner, b"", hit.blobs)
        files.succeed(run, cell, hit.value, hit.changes, step)
    elif run.header.paused:
        run.start_over(cell)
    elif to_check:
        _check(run, cell, to_check, step)
    elif not key or _passed(run, cell, MEMO + key, 1, 0, step):
        digests = {name: sha256(value).digest()[:8] for name, value in split_arguments(arguments).items()}
        record.basis = Basis(fingerprint, digests, {path: file.digest[:16] for path, file in reads.items()})
        _dispatch(run, cell, arguments, reads, fingerprint, step)


def granted(run: Run, event: Granted, step: Step) -> None:
    if cell := run.tasks.pop(event.task, None):
        if event.held:
            cell.record.gates += ((cell.record.name, event.task),)
        run.start_over(cell)


def release(
    run: Run, cell: Cell, step: Step, only: Callable[[str], bool] | None = None, *, published: bool = False
) -> None:
    """Let go of the gates that a cell holds, or of those that `only` picks."""
    held = cell.record.gates
    cell.record.gates = tuple(pair for pair in held if only and not only(pair[0]))
    for gate, ticket in held:
        if not only or only(gate):
            step.send(Release(gate, ticket, published and gate.startswith(MEMO)))


def withdraw(run: Run, cell: Cell, step: Step) -> None:
    """Stop waiting at a gate or for a task, and give up all gates."""
    record = cell.record
    if run.tasks.pop(record.task, None) and record.state == "waiting":
        step.send(Release(record.name, record.task))
    release(run, cell, step)


def recall(run: Run, cell: Cell, step: Step, *, abort: bool) -> None:
    op, task = call_of(cell), cell.record.task
    subqueue = names.subqueue(op.queue, op.action, op.tier)
    step.batch.recalls.append(Recall(subqueue, task, names.partition(run.id), pack(Returned(run.id, task)), abort))


def _dispatch(run: Run, cell: Cell, arguments: bytes, reads: Manifest, fingerprint: str, step: Step) -> None:
    op, record, plain = call_of(cell), cell.record, cell.role == "call"
    if plain and op.key == "arguments" and not record.key:
        record.key = step.host.idempotency_key(run, op, arguments)
    if plain and op.pools and not _within_limits(run, cell, arguments, step):
        return
    id = _queued(run, cell, step)
    task = Task(id, run.id, run.node_id(cell), op.action, arguments, run.owner, record.attempts, fingerprint)
    task.timeout, task.marked, task.trace = op.timeout, op.tier == "irreversible", run.origin.trace
    step.work += len(arguments) >> 10
    if record.losses >= LOSSES_BEFORE_ALONE:
        task.alone = True
    if record.key or record.life or not plain:
        task.key = _key(run, cell)
    if not plain:
        task.role, task.result = cast(Any, cell.role), cell.frame[cell.index].record.value
    elif cell.node.files:
        task.files = TaskFiles(cell.node.files.effects, stow_files(reads, partial(step.stash, run.owner)))
    step.batch.tasks[names.subqueue(op.queue, op.action, op.tier)].append(
        QueuedTask(id, run.priority(cell), pack(task))
    )


def _check(run: Run, cell: Cell, observed: bytes, step: Step) -> None:
    """Ask a worker whether a cache entry's files are unchanged. No action runs, so it needs no lock and no limit."""
    op, id = call_of(cell), _queued(run, cell, step)
    task = Task(id, run.id, run.node_id(cell), op.action, observed, run.owner, cell.record.attempts, role="check")
    step.work += len(observed) >> 10
    step.batch.tasks[names.subqueue(op.queue, op.action, op.tier)].append(
        QueuedTask(id, run.priority(cell), pack(task))
    )


def _queued(run: Run, cell: Cell, step: Step) -> bytes:
    """Record that a cell has a new task out, and give the task's id."""
    record = cell.record
    record.attempts += 1
    record.ready = record.ready or step.now
    record.task = id = step.tickets.issue(run.id, step.now, record.task)
    run.tasks[id] = cell
    run.update(cell, "queued")
    return id


def _key(run: Run, cell: Cell) -> str:
    main = cell.frame[cell.index]
    key = main.record.key or node_key(run.owner, run.node_id(main))
    # What is irreversible was never undone, so a key that the user chose for it must go on meaning the same effect.
    if main.record.life and not (main.record.key and call_of(main).tier == "irreversible"):
        key = f"{key}:{main.record.life + 1}"
    return key if main is cell else f"{key}:{cell.role}"


def _within_limits(run: Run, cell: Cell, arguments: bytes, step: Step) -> bool:
    """Rates come last, so that a place in one isn't spent on waiting at another gate."""
    op = call_of(cell)
    pools = [(pool, step.host.pool_key(run, op, pool.name, arguments) if pool.keyed else "") for pool in op.pools]
    gates = [(f"{LIMIT}{pool.name}\n{key}", pool.concurrency, 0.0) for pool, key in pools if pool.concurrency]
    gates += [(f"{RATE}{pool.name}\n{key}", pool.rate, pool.per) for pool, key in pools if pool.rate]
    return all(_passed(run, cell, *gate, step) for gate in gates)


def _passed(run: Run, cell: Cell, gate: str, capacity: int, cooldown: float, step: Step) -> bool:
    """Whether the cell holds a gate. If not, it now waits there."""
    record = cell.record
    if any(held == gate for held, _ in record.gates):
        return True
    record.ready = record.ready or step.now
    record.name, record.task = gate, step.tickets.issue(run.id, step.now, record.task)
    run.tasks[record.task] = cell
    run.update(cell, "waiting", "lock" if gate.startswith(MEMO) else "limit")
    step.send(Acquire(gate, record.task, capacity, cooldown, run.priority(cell)))
    return False
