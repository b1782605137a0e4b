"""A run's record, read at one moment, as statuses and nodes."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from headrace.errors import not_found
from headrace.runs.status import NodeStatus, Status, Summary, Waiting, moment
from headrace.store.connection import Connection
from headrace_broker.batch import ORIGIN
from headrace_broker.fleet import live_members
from headrace_core import addresses, names
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import BY_NAME, GLUE, Call, Child, Each, Graph, GraphNode, Poll, Token, Wait, subject
from headrace_core.flow.planning.pinning import DRIFT_NOTES, whole_plan
from headrace_core.identity import Address, make_token
from headrace_core.messages import FINISHED, Submission, unpack_submission
from headrace_core.packing import unstow
from headrace_core.plan import Plan
from headrace_core.records import (
    GRAPH,
    HEADER,
    NODE,
    Advert,
    Header,
    NodeRecord,
    unpack_graph,
    unpack_header,
    unpack_node,
)
from headrace_core.values.display.masking import BY_NAME_ONLY, Masker
from headrace_core.workspace import unstow_files

_SETTLING_SECONDS = 0.25
"""Every cache miss passes through a lock, and a new queue takes a moment to be noticed. Neither is a wait yet."""


class Row(NamedTuple):
    id: str
    node: GraphNode
    record: NodeRecord
    index: int  # type: ignore[assignment]
    legs: addresses.Legs
    role: str = ""

    @property
    def drift(self) -> str:
        """Why it waits for the code that it was planned with, if it does."""
        drifted = self.record.state == "waiting" and self.record.reason == "plan_drift"
        return next((note for note in self.record.notes if drifted and note.startswith(DRIFT_NOTES)), "")


def summary(origin: Submission, header: Header | None) -> Summary:
    return Summary(
        id=origin.run,
        flow=origin.flow,
        state=header.state if header else "queued",
        created=moment(header.created) if header else None,
        ended=moment(header.ended) if header else None,
        round=header.round + 1 if header else 1,
        priority=origin.priority,
        tags=origin.tags,
        parent=origin.parent or None,
        failure=header.failure if header else None,
    )


class Fleet:
    """The live processes, read when first needed. Snapshots that are taken together may share one."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @cached_property
    def now(self) -> float:
        return self._connection.patiently(self._connection.store.now)

    @cached_property
    def adverts(self) -> list[Advert]:
        return list(self._connection.patiently(live_members, self._connection.store).values())

    @cached_property
    def subqueues(self) -> set[str]:
        return {subqueue for advert in self.adverts for subqueue in advert.subqueues}


class Snapshot:
    def __init__(self, connection: Connection, run: str, fleet: Fleet | None = None) -> None:
        self._connection = connection
        self._fleet = fleet or Fleet(connection)
        (self._fields,) = connection.patiently(connection.store.load, [names.run_record(run)])
        if ORIGIN not in self._fields:
            raise not_found(run)
        self.origin = unpack_submission(self._fields[ORIGIN])
        self.header = unpack_header(self._fields[HEADER]) if HEADER in self._fields else None

    @property
    def flow(self) -> str:
        """Of the current round, which after a `to` is not the one that the run began with."""
        return (self.header and self.header.flow) or self.origin.flow

    @cached_property
    def graph(self) -> Graph | None:
        """Of the current round, once it has been planned."""
        return unpack_graph(unstow(self._fields[GRAPH], self._connection.blobs.load)) if GRAPH in self._fields else None

    @cached_property
    def rows(self) -> list[Row]:
        """Every node of the current round, glue too, with legs, undos and merges in their places."""
        return list(self._rows(self.graph.nodes, 0, len(self.graph.nodes) - 1, ())) if self.graph else []

    @cached_property
    def steps(self) -> list[Row]:
        """The rows without the glue: those that people are shown."""
        return [row for row in self.rows if type(row.node.op) not in GLUE]

    def plan(self, masker: Masker = BY_NAME_ONLY) -> Plan | None:
        """Of the current round, with the files that it began with."""
        if not (self.graph and self.header):
            return None
        load = self._connection.blobs.load
        files = unstow_files(self.origin.workspace, load) | unstow_files(self.header.changes, load)
        return whole_plan(self.flow, self.graph, files, masker)

    def row(self, node: str) -> Row:
        """By its id, with or without the leading `root.`."""
        for row in self.rows:
            if node in (row.id, row.id.removeprefix("root.")):
                return row
        known = ", ".join(row.id for row in self.steps[:10]) or "none yet"
        raise HeadraceError("unknown_node", f"Run {self.origin.run} has no node {node!r}. Its nodes include: {known}.")

    def nodes(self) -> list[NodeStatus]:
        return [self._node(row) for row in self.steps]

    def status(self) -> Status:
        facts, header = vars(summary(self.origin, self.header)), self.header
        waiting = []
        if facts["state"] not in FINISHED:
            active = [row for row in self.rows if row.record.state in ("queued", "running", "waiting")]
            waits = [(row, self._wait(row)) for row in active if not _is_head(row)]
            waiting = [*self._holds(), *(wait for _, wait in waits if wait)]
            if header and waiting and all(wait for _, wait in waits):
                facts = facts | {"state": "waiting"}
        return Status(**facts, waiting=waiting, digest=header.digest or None if header else None)

    def unsettled(self) -> list[str]:
        """The nodes whose outcome a person must record before the run can be retried."""
        unknown = (row for row in self.rows if row.record.failure and row.record.failure.code == "outcome_unknown")
        return [row.id for row in unknown if isinstance(row.node.op, Call)]

    def token(self, name: str) -> str:
        ops = [node.op for node in self.graph.nodes] if self.graph else []
        if any(isinstance(op, Wait | Token) and op.name == name and op.slot != BY_NAME + name for op in ops):
            message = f"Several waits of this run are called {name!r}. Take their tokens from run.status().waiting."
            raise HeadraceError("ambiguous_signal", message)
        slot = addresses.slot(BY_NAME + name, ())
        asks = (row for row in self.rows if isinstance(op := row.node.op, Wait) and op.attempts and op.name == name)
        return self._token(slot, next((max(row.record.attempts, row.record.spent + 1) for row in asks), None))

    def _node(self, row: Row) -> NodeStatus:
        late = row.record.evidence
        return replace(node_status(row), evidence=(self._connection.decode(late),)) if late else node_status(row)

    def _token(self, slot: str, attempt: int | None) -> str:
        """`attempt` is a question's."""
        header = self.header or Header("queued", 0)
        address = Address(self.origin.run, header.round, slot, attempt or 1 + header.reissued.get(slot, 0))
        return make_token(address, self.origin.secret)

    def _rows(self, nodes: list[GraphNode], index: int, last: int, legs: addresses.Legs) -> Iterator[Row]:
        fields, prefix = self._fields, NODE + addresses.prefix(legs)
        while index <= last:
            node, field, id = nodes[index], f"{prefix}{index}", addresses.node_id(nodes, index, legs)
            record = unpack_node(fields[field]) if field in fields else NodeRecord()
            yield Row(id, node, record, index, legs)
            if isinstance(node.op, Each | Poll):
                for leg in range(record.legs):
                    yield from self._rows(nodes, index + 1, node.op.last, (*legs, (index, leg)))
                index = node.op.last
            elif node.files or (isinstance(node.op, Call) and node.op.tier == "compensable"):
                for role in ("merge", "undo"):
                    if data := fields.get(f"{field}:{role}"):
                        yield Row(f"{id}:{role}", node, unpack_node(data), index, legs, role)
            index += 1

    def _holds(self) -> Iterator[Waiting]:
        header = self.header
        if header is None:
            if not any(self.origin.flow in advert.flows for advert in self._fleet.adverts):
                yield Waiting("flow", self.origin.flow)
            return
        if header.paused:
            yield Waiting("paused")
        if header.hold and header.hold != "plan":
            name = {"approval": header.digest, "timer": "delay"}.get(header.hold, self.flow)
            yield Waiting(header.hold, name, until=moment(header.due) if header.hold == "timer" else None)

    def _wait(self, row: Row) -> Waiting | None:
        record, op = row.record, row.node.op
        if record.state == "queued" and isinstance(op, Call):
            served = names.subqueue(op.queue, op.action, op.tier) in self._fleet.subqueues
            unserved = not served and not self._is_recent(record)
            return Waiting("action", op.action, node=row.id, queue=op.queue) if unserved else None
        if record.state != "waiting" or (record.reason == "lock" and self._is_recent(record)):
            return None
        if isinstance(op, Wait) and record.reason != "plan_drift":
            token = self._token(record.name, record.attempts if op.attempts else None)
            prompt, schema = record.prompt if op.attempts else None, json.loads(op.schema) if op.schema else None
            left = op.attempts - (record.attempts - record.spent) + 1 if op.attempts else None
            return Waiting(
                record.reason, op.name, prompt, token, row.id, moment(record.due), schema, attempts_left=left
            )
        if record.reason == "limit":
            return _at_limit(row)
        name = record.name if record.reason in ("child", "timer") and record.name else subject(op)
        return Waiting(record.reason, name, node=row.id, until=moment(record.due) if record.reason == "timer" else None)

    def _is_recent(self, record: NodeRecord) -> bool:
        return self._fleet.now - (record.ready or 0) < _SETTLING_SECONDS


def node_status(row: Row) -> NodeStatus:
    record, op = row.record, row.node.op
    return NodeStatus(
        id=row.id,
        action=subject(op),
        kind=row.role or type(op).__name__.lower(),
        state=record.state,
        cached=record.cached,
        attempts=record.attempts,
        queued=moment(record.ready),
        started=moment(record.started),
        ended=moment(record.ended),
        failure=record.failure,
        progress=record.progress,
        worker=record.worker or None,
        child=record.name if isinstance(op, Child) and record.task else None,
        notes=record.notes,
    )


def _at_limit(row: Row) -> Waiting:
    kind, _, gate = row.record.name.partition(":")
    name, _, key = gate.partition("\n")
    bound = ""
    for pool in row.node.op.pools if isinstance(row.node.op, Call) else ():
        if pool.name == name:
            bound = f"{pool.rate} in {pool.per:g} s" if kind == "rate" else f"{pool.concurrency} at a time"
    return Waiting("limit", name.strip(":"), node=row.id, key=key, bound=bound)


def _is_head(row: Row) -> bool:
    """Whether a node is only under way because others are."""
    return row.record.state == "running" and (not isinstance(row.node.op, Call) or row.record.reason == "merge")
