"""A run's record, read at one moment, as statuses and nodes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

from headrace.runs.nodes import Row, handed_back, node_status, read_rows, unrepeated_nodes, wait_token
from headrace.runs.status import Message, NodeStatus, Status, Summary, Waiting, moment
from headrace.store.connection import Connection
from headrace.store.reader import StoredRun
from headrace_broker.fleet import live_members, paused_queues
from headrace_core import addresses, deploys, names, oversight
from headrace_core.errors import HeadraceError
from headrace_core.failures import is_unknown
from headrace_core.flow import checks
from headrace_core.flow.graph import BY_NAME, GLUE, OF_BODY, Call, Child, Graph, GraphNode, Op, Token, Wait
from headrace_core.flow.planning.pinning import whole_plan
from headrace_core.flow.turns import prefix
from headrace_core.messages import FINISHED, Submission
from headrace_core.plan import Plan
from headrace_core.records import Advert, Header, Reason
from headrace_core.values.display.masking import BY_NAME_ONLY, Masker
from headrace_core.workspace import unstow_files

_SETTLING_SECONDS = 0.25
"""How long a task is queued before it counts as having no worker. One that serves `*` needs time to see a new queue."""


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
        tenant=origin.tenant or None,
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
    def paused(self) -> dict[str, float]:
        return self._connection.patiently(paused_queues, self._connection.store)

    @cached_property
    def subqueues(self) -> set[str]:
        return {subqueue for advert in self.adverts for subqueue in advert.subqueues}


def _in_round(connection: Connection, run: StoredRun, round: int) -> StoredRun:
    if round == (run.header.round if run.header else 0):
        return run
    if run.header and (earlier := connection.runs.earlier_round(run.origin, run.header, round)):
        return earlier
    message = f"Run {run.origin.run} has no record of a round {round + 1}. Earlier rounds need `App(history=)`."
    raise HeadraceError("unknown_round", message)


class Snapshot:
    def __init__(self, connection: Connection, run: str, fleet: Fleet | None = None, round: int | None = None) -> None:
        """`round` counts from 1, and by default is the current one."""
        self._connection = connection
        self._fleet = fleet or Fleet(connection)
        self._run = connection.runs.load(run)
        if round is not None:
            self._run = _in_round(connection, self._run, checks.count("round", round) - 1)
        self.origin, self.header = self._run.origin, self._run.header

    @property
    def flow(self) -> str:
        """Of the current round, which after a `to` is not the one that the run began with."""
        return (self.header and self.header.flow) or self.origin.flow

    @property
    def cancelling(self) -> bool:
        """It has been told to stop, and has not yet ended."""
        return self._run.halted and not (self.header and self.header.ended)

    @property
    def graph(self) -> Graph | None:
        return self._run.graph

    @property
    def graph_nodes(self) -> list[GraphNode]:
        """Empty until the run has been planned."""
        return self.graph.nodes if self.graph else []

    @property
    def ops(self) -> list[Op]:
        return [node.op for node in self.graph_nodes]

    @cached_property
    def rows(self) -> list[Row]:
        """Every node of the current round, glue too."""
        return read_rows(self._run)

    @cached_property
    def steps(self) -> list[Row]:
        """The rows without the glue: those that people are shown."""
        return [row for row in self.rows if type(row.node.op) not in GLUE or row.drift]

    def plan(self, masker: Masker = BY_NAME_ONLY) -> Plan | None:
        """Of the current round, with the files that it began with. It ends at any addition that awaits approval."""
        if not (self.graph and self.header):
            return None
        load = self._connection.blobs.load
        files = unstow_files(self.origin.workspace, load) | unstow_files(self.header.changes, load)
        graph = prefix(self.graph, self.header.proposal) if self.header.proposal else self.graph
        return whole_plan(self.flow, graph, files, masker, oversight.edition(self.origin, self.header))

    def row(self, node: str) -> Row:
        """By its id, with or without the leading `root.`."""
        for row in self.rows:
            if node in (row.id, row.id.removeprefix("root.")):
                return row
        known = ", ".join(row.id for row in self.steps[:10]) or "none yet"
        raise HeadraceError("unknown_node", f"Run {self.origin.run} has no node {node!r}. Its nodes include: {known}.")

    def visible_from(self, row: Row) -> dict[int, Row]:
        """By index in the graph, the rows that a node's edges can mean: those in its own leg, or in one around it."""
        return {each.index: each for each in self.rows if each.legs == row.legs[: len(each.legs)] and not each.role}

    def sources_of(self, row: Row) -> list[Row]:
        """The row behind each of a node's uses."""
        visible = self.visible_from(row) if row.node.uses else {}
        return [visible[use.node] for use in row.node.uses]

    def nodes(self) -> list[NodeStatus]:
        return [*map(self._node, self.steps), *self.unrepeated()]

    def unrepeated(self) -> list[NodeStatus]:
        """The calls that a retry took out of the graph, and whose effects stand."""
        return list(unrepeated_nodes(self._run))

    def status(self) -> Status:
        """Without its `unread`, which may be slow to decode."""
        facts, header = vars(summary(self.origin, self.header)), self.header
        waiting = []
        if facts["state"] not in FINISHED:
            rows = [row for row in self.rows if row.wait or row.at_work]
            waits = [row.wait or self._lack_of_worker(row) for row in rows]
            shown = (wait or self._on_offer(row) for row, wait in zip(rows, waits, strict=True))
            waiting = [*self._holds(), *filter(None, shown)]
            if any(row.at_work for row in self.rows):  # refiling runs as workers come and go takes a second or two
                facts = facts | {"state": "waiting" if all(waits) else "running"}
        failed, mailbox = facts["state"] == "failed", self._run.mailbox
        return Status(
            **facts,
            successor=self._run.successor or None,
            held=failed and not mailbox.hold_ended and (bool(mailbox.held_until) or is_unknown(facts["failure"])),
            hold_ended=failed and mailbox.hold_ended,
            waiting=waiting,
            digest=header.digest or None if header else None,
        )

    def unread(self, decode: Callable[[bytes], object]) -> list[Message]:
        return [Message(m.name, decode(m.value), m.id or None, moment(m.sent)) for m in self._run.unread()]

    @property
    def has_successor(self) -> bool:
        return bool(self._run.successor)

    @property
    def has_effects(self) -> bool:
        """Whether a child, or a call that isn't sealed, has succeeded, so that a replan might be refused."""
        done = (row.node.op for row in self.rows if row.state == "succeeded")
        effects = (isinstance(op, Child) or (isinstance(op, Call) and op.tier != "sealed") for op in done)
        return any(effects) or bool(self._run.unrepeated())

    @property
    def may_replan(self) -> bool:
        """Whether the app's code decides its plan. That of an actor's message, or of a Django task, never changes."""
        return not self.origin.actor_message and self.origin.flow != names.DJANGO_TASKS

    def unsettled(self) -> list[str]:
        """The nodes whose outcome a person must record before the run can be retried."""
        unknown = (row for row in self.rows if row.failure and row.failure.code == "outcome_unknown")
        return [row.id for row in unknown if isinstance(row.node.op, Call)]

    @property
    def answer_marks(self) -> set[str]:
        return self._run.answer_marks

    def token(self, name: str) -> str:
        signal_keys = {op.signal_key for op in self.ops if isinstance(op, Wait | Token) and op.name == name}
        of_bodies = {signal_key for signal_key in signal_keys if OF_BODY in signal_key}
        open = [
            row.wait.token for row in self.rows if of_bodies and row.wait and row.wait.name == name and row.wait.token
        ]
        if len(open) == 1:
            return open[0]
        if open or signal_keys - of_bodies - {BY_NAME + name}:
            message = f"Several waits of this run are called {name!r}. Take their tokens from run.status().waiting."
            raise HeadraceError("ambiguous_signal", message)
        signal_key = addresses.signal_key(BY_NAME + name, ())
        asks = (row for row in self.rows if isinstance(op := row.node.op, Wait) and op.attempts and op.name == name)
        return wait_token(
            self._run, signal_key, next((max(row.attempts, row.earlier_attempts + 1) for row in asks), None)
        )

    def _node(self, row: Row) -> NodeStatus:
        late = row.evidence
        return replace(node_status(row), evidence=(self._connection.decode(late),)) if late else node_status(row)

    def _holds(self) -> Iterator[Waiting]:
        header = self.header
        if header is None:
            schedulers = (advert for advert in self._fleet.adverts if advert.role == "scheduler")
            if not any(self.origin.actor_message or self.origin.flow in advert.flows for advert in schedulers):
                yield Waiting(Reason.FLOW, self.origin.flow)
            return
        if header.paused:
            yield Waiting(Reason.PAUSED)
        if header.proposal:
            yield Waiting(Reason.APPROVAL, header.digest)
        if header.hold is Reason.KEY and (key := header.key):
            quiet = key.until is not None and key.until > self._fleet.now
            yield (
                Waiting(Reason.TIMER, "debounce", until=moment(key.until)) if quiet else Waiting(Reason.KEY, key.behind)
            )
        elif header.hold is Reason.FLOW and header.misfit:
            fails_at = moment(self.origin.begins(header.created) + deploys.PATIENCE_SECONDS)
            yield Waiting(Reason.FLOW, self.flow, misfit=header.misfit, fails_at=fails_at)
        elif reason := header.hold:
            name = {Reason.APPROVAL: header.digest, Reason.TIMER: "delay"}.get(reason, self.flow)
            yield Waiting(reason, name, until=moment(header.due) if reason is Reason.TIMER else None)

    def _on_offer(self, row: Row) -> Waiting | None:
        """A call that was handed back still waits for other code while it is queued again."""
        return handed_back(row.id, row.failure, row.declines, self._fleet.now) if row.declines else None

    def _lack_of_worker(self, row: Row) -> Waiting | None:
        op = row.node.op
        if row.state != "queued" or not isinstance(op, Call):
            return None
        if op.queue in self._fleet.paused:
            return Waiting(Reason.QUEUE, op.action, node=row.id, queue=op.queue)
        served = names.subqueue(op.queue, op.action, op.tier) in self._fleet.subqueues
        if served or self._fleet.now - (row.ready or 0) < _SETTLING_SECONDS:
            return None
        return Waiting(Reason.ACTION, op.action, node=row.id, queue=op.queue)
