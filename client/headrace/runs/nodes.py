"""Turns the records of a run's nodes into rows and statuses. No other module of the client reads a `NodeRecord`."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from headrace.runs.status import EARLIER_CALL, FITTING_CODE, HANDED_BACK, OLD_CODE, NodeStatus, Waiting, moment
from headrace.store.answer_marks import mark_of
from headrace.store.reader import StoredRun
from headrace_core import addresses, deploys
from headrace_core.errors import Failure
from headrace_core.flow.graph import Call, Each, GraphNode, Poll, Receive, Wait, subject
from headrace_core.flow.planning.pinning import DRIFT_NOTES, NO_REPLAN, NOT_REPEATED, UNPLANNABLE, UNREADABLE
from headrace_core.identity import Address, make_token, question_id
from headrace_core.messages import Verdict
from headrace_core.records import (
    Basis,
    CallRecord,
    ChildRecord,
    EachRecord,
    EffectRecord,
    Header,
    LegsRecord,
    NodeRecord,
    NodeState,
    Reason,
    Semaphore,
    WaitRecord,
)

UNREPEATED = "it ran before the retry, its effect stands, and the body hasn't made the call again"
ANSWERED = "its answer has come, and is kept until the run has its code again"

_PENDING = NodeRecord()
_NO_CALL = CallRecord()


@dataclass(slots=True)
class Row:
    """One node of a run, or its undo or merge. Times are in seconds, and values are still encoded."""

    id: str
    node: GraphNode
    index: int
    legs: addresses.Legs
    role: str
    """`undo` or `merge`, or empty for the node itself."""
    state: NodeState
    wait: Waiting | None
    """What it waits for, according to its record."""
    ready: float | None
    started: float | None
    ended: float | None
    value: bytes
    failure: Failure | None
    notes: tuple[str, ...]
    attempts: int
    earlier_attempts: int
    """The attempts from before the run was last retried."""
    dispatched: bool
    """Whether it has been handed on: as a task, to a limit, or as a child run."""
    at_work: bool
    """Whether it keeps its run running, provided that some worker could take its task."""
    declines: int
    """How many times in a row it has been handed back, unless an attempt has started since."""
    child: str | None
    worker: str
    progress: tuple[float, float | None] | None
    evidence: bytes
    """A result that was reported after the outcome had been declared unknown."""
    correctable: bool
    """A person has recorded its unknown outcome, and no retry has acted on that yet."""
    unopened: int
    """The items of an `each` that have no leg yet, and so no rows."""
    cached: bool
    cache_key: str
    basis: Basis | None
    verdict: Verdict | None
    changes: bytes
    version: int
    """The version of the workspace that it left."""
    prompt: str | None
    """Its text, if it is a question that has been asked."""
    question: str
    """Its id, likewise. It has one after it has closed too."""

    def waits_for(self, reason: Reason) -> bool:
        return self.wait is not None and self.wait.reason is reason

    @property
    def drift(self) -> str:
        """Why it waits for the code that it was planned with, if it does."""
        notes = self.notes if self.waits_for(Reason.PLAN_DRIFT) else ()
        return next((note for note in notes if note.startswith(DRIFT_NOTES)), "")


def read_rows(run: StoredRun) -> list[Row]:
    """Every node of the current round in plan order, with legs, undos and merges after their own nodes."""
    return list(_rows(run, run.graph.nodes, 0, len(run.graph.nodes) - 1, ())) if run.graph else []


def unopened_nodes(rows: Iterable[Row], nodes: Sequence[GraphNode]) -> Counter[tuple[int, NodeState]]:
    """By index and state, how many nodes are in legs that an `each` has not opened. Counts must include them."""
    counts: Counter[tuple[int, NodeState]] = Counter()
    for head in rows:
        if head.unopened and isinstance(head.node.op, Each):
            index = head.index + 1
            while index <= head.node.op.last:
                counts[index, "cancelled" if head.ended else "pending"] += head.unopened
                index = (op.last if isinstance(op := nodes[index].op, Each | Poll) else index) + 1
    return counts


def node_status(row: Row) -> NodeStatus:
    return NodeStatus(
        id=row.id,
        action=subject(row.node.op),
        kind=row.role or type(row.node.op).__name__.lower(),
        state=row.state,
        cached=row.cached,
        attempts=row.attempts,
        queued=moment(row.ready),
        started=moment(row.started),
        ended=moment(row.ended),
        failure=row.failure,
        progress=row.progress,
        worker=row.worker or None,
        child=row.child,
        notes=row.notes,
    )


def unrepeated_nodes(run: StoredRun) -> Iterator[NodeStatus]:
    """The calls that have no row, though their effects stand. A later call may have taken the id that one had."""
    for serial, spare in run.unrepeated().items():
        record = spare.record
        yield NodeStatus(
            id=f"{spare.id}:earlier#{serial + 1}",
            action=spare.subject,
            kind="child" if isinstance(record, ChildRecord) else "call",
            state=record.state,
            cached=False,
            attempts=record.attempts,
            queued=moment(record.ready),
            started=moment(record.started),
            ended=moment(record.ended),
            failure=None,
            progress=None,
            worker=record.worker or None if isinstance(record, CallRecord) else None,
            child=record.child if isinstance(record, ChildRecord) else None,
            notes=(UNREPEATED,),
        )


def mark(node: Row | NodeStatus) -> str:
    """A node's state, or "cached" for a cache hit."""
    return "cached" if node.cached else node.state


def handed_back(node: str, misfit: Failure | None, declines: int, offered: float) -> Waiting:
    """The wait of a call that is for other code. `offered` is the time of its present or next offer."""
    fails_at = moment(offered + deploys.patience_left(declines))
    return Waiting(Reason.TIMER, HANDED_BACK, node=node, misfit=misfit.message if misfit else "", fails_at=fails_at)


def wait_token(run: StoredRun, signal_key: str, attempt: int | None) -> str:
    """The token of a wait in the current round. A question has one for each `attempt` at answering it."""
    header = run.header or Header("queued", 0)
    address = Address(run.origin.run, header.round, signal_key, attempt or 1 + header.reissued.get(signal_key, 0))
    return make_token(address, run.origin.secret)


def _rows(run: StoredRun, nodes: list[GraphNode], index: int, last: int, legs: addresses.Legs) -> Iterator[Row]:
    while index <= last:
        node, id, record = nodes[index], addresses.node_id(nodes, index, legs), run.node(legs, index) or _PENDING
        yield (row := _row(run, record, id, node, index, legs, ""))
        if isinstance(node.op, Each | Poll):
            opened, finished = record.legs if isinstance(record, LegsRecord) else 0, 0
            for leg in range(opened):
                rows = list(_rows(run, nodes, index + 1, node.op.last, (*legs, (index, leg))))
                finished += _is_done(rows)
                yield from rows
            if isinstance(node.op, Each) and (items := opened + row.unopened):
                row.progress = finished, items
            index = node.op.last
        elif node.files or (isinstance(node.op, Call) and node.op.tier == "compensable"):
            for role in ("merge", "undo"):
                if extra := run.node(legs, index, role):
                    yield _row(run, extra, f"{id}:{role}", node, index, legs, role)
        index += 1


def _is_done(leg: list[Row]) -> bool:
    """In a paused run, a leg may have done all its work and not yet have handed on its result."""
    return leg[-1].state == "succeeded" or {row.state for row in leg if not row.node.op.glue} == {"succeeded"}


def _row(
    run: StoredRun, record: NodeRecord, id: str, node: GraphNode, index: int, legs: addresses.Legs, role: str
) -> Row:
    call = record if isinstance(record, CallRecord) else _NO_CALL
    effects = record if isinstance(record, EffectRecord) else _NO_CALL
    child = record.child if isinstance(record, ChildRecord) and record.joined else None
    question = record if isinstance(record, WaitRecord) and isinstance(node.op, Wait) and node.op.attempts else None
    is_answered = question and question.reason is Reason.PLAN_DRIFT and run.has_answer(question.signal_key)
    return Row(
        id,
        node,
        index,
        legs,
        role,
        state=record.state,
        wait=_wait(run, record, id, node) if record.state == "waiting" and not record.is_at_work() else None,
        ready=record.ready,
        started=record.started,
        ended=record.ended,
        value=record.value,
        failure=record.failure,
        notes=(*record.notes, ANSWERED) if is_answered else record.notes,
        attempts=record.attempts,
        earlier_attempts=record.earlier_attempts,
        dispatched=bool(call.task or child),
        at_work=record.is_at_work(),
        declines=0 if record.started else call.declines,
        child=child or None,
        worker=call.worker,
        progress=call.progress,
        evidence=call.evidence,
        correctable=bool(call.settlements),
        unopened=max(record.items - record.legs, 0) if isinstance(record, EachRecord) else 0,
        cached=call.cached,
        cache_key=call.cache_key,
        basis=call.basis,
        verdict=call.verdict,
        changes=effects.changes,
        version=effects.version,
        prompt=question.prompt if question and question.started is not None else None,
        question=_question_id(run, question, subject(node.op)) if question and question.started is not None else "",
    )


def _wait(run: StoredRun, record: NodeRecord, id: str, node: GraphNode) -> Waiting | None:
    op, reason = node.op, record.reason
    if reason is None or reason is Reason.CACHE:
        return None
    if isinstance(op, Wait) and isinstance(record, WaitRecord) and reason is not Reason.PLAN_DRIFT:
        token = wait_token(run, record.signal_key, record.attempts if op.attempts else None)
        prompt, schema = record.prompt if op.attempts else None, json.loads(op.schema) if op.schema else None
        left = op.attempts - (record.attempts - record.earlier_attempts) + 1 if op.attempts else None
        wait = Waiting(reason, op.name, prompt, token, id, moment(record.due), schema, attempts_left=left)
        if not op.attempts:
            return wait
        return replace(wait, question=_question_id(run, record, op.name), answered=mark_of(token) in run.answer_marks)
    if isinstance(op, Receive) and reason is Reason.MESSAGE:
        schema = json.loads(op.schema) if op.schema else None
        return Waiting(reason, op.name, node=id, until=moment(record.due), schema=schema)
    if isinstance(record, CallRecord) and record.wanted and reason is Reason.LIMIT:
        return _at_limit(record.wanted.semaphore, id, node)
    if isinstance(record, ChildRecord) and reason is Reason.CHILD:
        return Waiting(reason, record.child, node=id)
    if isinstance(record, CallRecord) and record.declines and reason is Reason.TIMER:
        return replace(handed_back(id, record.failure, record.declines, record.due or 0), until=moment(record.due))
    if reason is Reason.TIMER:
        return Waiting(reason, "retry" if isinstance(op, Call) else subject(op), node=id, until=moment(record.due))
    if reason is Reason.PLAN_DRIFT and any(note.startswith(NOT_REPEATED) for note in record.notes):
        return Waiting(reason, EARLIER_CALL, node=id)
    if reason is Reason.PLAN_DRIFT and any(note.startswith(NO_REPLAN) for note in record.notes):
        is_misfit = any(note.startswith((UNPLANNABLE, UNREADABLE)) for note in record.notes)
        return Waiting(reason, FITTING_CODE if is_misfit else OLD_CODE, node=id)
    return Waiting(reason, subject(op), node=id)


def _question_id(run: StoredRun, record: WaitRecord, name: str) -> str:
    round = run.header.round if run.header else 0
    return question_id(name, run.origin.secret, round, record.signal_key, record.earlier_attempts, record.prompt)


def _at_limit(semaphore: Semaphore, id: str, node: GraphNode) -> Waiting:
    bound = ""
    for limit in node.op.limits if isinstance(node.op, Call) else ():
        if limit.name == semaphore.name:
            rate = semaphore.kind == "rate"
            bound = f"{limit.rate} in {limit.per:g} s" if rate else f"{limit.concurrency} at a time"
    return Waiting(Reason.LIMIT, semaphore.name.strip(":"), node=id, key=semaphore.key, bound=bound)
