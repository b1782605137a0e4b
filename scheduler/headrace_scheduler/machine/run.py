"""One run's state in memory."""

import heapq
from collections import deque
from collections.abc import Mapping
from itertools import count
from typing import Any, TypeVar

from headrace_core import addresses, names, oversight
from headrace_core.flow.graph import Call, Graph
from headrace_core.identity import owner
from headrace_core.messages import Submission
from headrace_core.packing import stowed_as
from headrace_core.plan.files.filesets import Declared
from headrace_core.records import SETTLED, Header, KeptSignal, NodeRecord, NodeState, Reason
from headrace_core.records.streams import Stream
from headrace_core.values.display.masking import is_secret, may_hold_secrets
from headrace_scheduler.machine.backlog import Backlog
from headrace_scheduler.machine.cells import AnyCell, ArmScope, Scope
from headrace_scheduler.machine.declined import Declined
from headrace_scheduler.machine.growth import Growth, awaits_around
from headrace_scheduler.machine.instructions import Code, Instruction, Job, Load, Pending, Round
from headrace_scheduler.machine.mailbox import Mailbox
from headrace_scheduler.machine.versions import Versions

T = TypeVar("T")

NO_GRAPH = Graph([], 0)
_tiebreak = count()
_MOST_KEY_HOLDERS = 32


class Saved:
    """What the store has of a run, so that a commit writes only what differs."""

    __slots__ = ("header", "interrupted", "state", "timer", "unserved")

    def __init__(self, header: Header) -> None:
        self.header = b""
        self.state = header.state
        self.timer: float | None = None
        self.interrupted = False
        self.unserved = False


class Run:
    # Past 30 attributes CPython gives each instance a dict of its own, which costs a tenth of a one-step run.
    __slots__ = (
        "_round",
        "_started_with_secrets",
        "agenda",
        "allowance",
        "asked",
        "at_work",
        "awaits_jobs_until",
        "backlog",
        "changed",
        "continuing",
        "counted",
        "declined",
        "deferred",
        "drifted",
        "dropped_questions",
        "dues",
        "expanded",
        "expecting",
        "fans",
        "files",
        "graph",
        "growth",
        "header",
        "id",
        "items",
        "jobs",
        "mailbox",
        "named",
        "origin",
        "owner",
        "parked",
        "questions",
        "record",
        "root",
        "saved",
        "signals",
        "size",
        "steps_after_timer",
        "stirred",
        "stored",
        "stream",
        "times_put_off",
        "touched",
        "unanswered",
        "unread",
        "unwritten",
        "waits",
        "weight",
        "woken",
    )

    def __init__(self, origin: Submission, header: Header) -> None:
        self.id = origin.run
        self.record = names.run_record(origin.run)
        self.origin = origin
        self.header = header
        self.saved = Saved(header)
        self.signals: dict[str, KeptSignal] = {}
        self.stream: Stream | None = None
        self.mailbox: Mailbox | None = None
        self.changed: dict[AnyCell, None] = {}
        self.questions: list[AnyCell] = []
        """Cells that have asked a person. All that still wait for an answer are among them."""
        self.dropped_questions = False
        """Some have gone with their graph since it was last saved."""
        self.declined: Declined | None = None
        self.fans: list[str] = []
        """The fields of its record that each stand for many queued calls."""
        self.unread: Mapping[str, bytes] | None = None
        """Its stored fields, until its round has been made from them."""
        self.backlog: Backlog | None = None
        self.jobs: dict[Instruction[Any], Job] = {}
        self.asked: dict[object, list[Job]] = {}
        """By the cell, or other part of the machine, whose move is to be made again."""
        self.unanswered = 0
        """How many of `jobs` aren't done."""
        self.woken = False
        """It was woken from an index, which removed its entry there. So the entry must be written again."""
        self.continuing = False
        """A `Continue` is on its way."""
        self.steps_after_timer: int | None = None
        """Once a timer has fired: for how many steps an event has waited for the moves that follow."""
        self.awaits_jobs_until = 0.0
        """When its timers and answers stop waiting for the jobs that it has out."""
        self.times_put_off = 0
        """How many times in a row its due timers, or an answer, have waited for other moves."""
        self.allowance = 0
        """How many more cells it may move in this step."""
        # For the scheduler's memory: the room that it is counted as taking, and when it was last used.
        self.weight = 0
        self.touched = 0.0
        self.reset()

    def reset(self) -> None:
        """Forget the round's graph and all that was made from it."""
        self.owner = owner(self.origin.secret, self.header.round)
        """Under this name the round refers to the blobs that it needs."""
        self.graph = NO_GRAPH
        self.root = Scope()
        self.stored: dict[str, NodeRecord] = {}
        """By address, the records that no cell has taken up yet."""
        self.agenda: deque[AnyCell] = deque()
        """Cells that may be able to move. One may be listed twice, or for nothing."""
        self.parked: list[AnyCell] = []
        """Cells that are ready, while the run is paused or held."""
        self.deferred: dict[AnyCell, deque[Scope]] = {}
        """After a retry, the unfinished legs that each head has yet to let go on."""
        self.unwritten: dict[str, list[tuple[Declared, AnyCell]]] = {}
        """With `keep_going`: the spoiled writers, by the path that they would have written, or "" if not literal."""
        self.expecting: dict[bytes, AnyCell] = {}
        """The cells that wait for a message, by the task or ticket that it will name."""
        self.at_work: set[AnyCell] = set()
        """The cells whose records were at work when they were last saved."""
        self.drifted: set[AnyCell] = set()
        """The cells that have drifted, and aren't known to have got past that."""
        self.waits: dict[str, list[AnyCell]] = {}
        """By signal key."""
        if self.questions:
            self.questions, self.dropped_questions = [], True
        self.stirred: list[AnyCell] | None = None
        """Once an arm of a race has lost: the cells that have moved since `dead_ends.py` last looked."""
        self.dues: list[tuple[float, int, AnyCell]] = []
        self.size = 0
        self.expanded: int | None = None
        """How many nodes count toward the limit, once an `each` has needed to know."""
        self.counted = 0
        """How many of the graph's nodes that covers."""
        self.items: dict[AnyCell, list[bytes]] = {}
        """What each open `each` fans out over."""
        self.files: Versions | None = None
        self.named: dict[str, list[int]] | None = None
        self.growth: Growth | None = None
        """Its async bodies, once it has a cell for one."""
        self._round: Round | None = None
        self._started_with_secrets: bool | None = None
        self.changed.clear()
        if self.declined:
            self.declined.forget_cells()
        if self.mailbox:
            self.mailbox.begin_round()
        if self.asked:
            self.forget_all_jobs()

    def take_cells(self, other: "Run") -> None:
        """Have the round that another object for this run has opened, and not yet moved."""
        self.graph, self.root, self.agenda = other.graph, other.root, other.agenda
        self.waits, self.size, self.growth = other.waits, other.size, other.growth

    def dissolve(self) -> None:
        """Break the cycles between cells, frames and scopes, so that a small run is freed without the collector."""
        for history in self.growth.histories.values() if self.growth else ():
            history.script.unload()
        cells = self.root.cells
        if cells:
            cells[0].frame.cells.clear()
            cells.clear()

    @property
    def flow(self) -> str:
        return self.header.flow or self.origin.flow

    @property
    def arguments(self) -> bytes:
        return self.header.arguments or self.origin.arguments

    @property
    def round(self) -> Round:
        if self._round is None or self._round.graph is not self.graph:
            self._round = Round(
                self.origin, self.header.round, self.flow, self.arguments, self.header.changes, self.graph
            )
            if self.origin.oversight or self.header.grew:
                self._round.overseen = oversight.covers_plans(self.origin, self.header)
                self._round.edition = oversight.edition(self.origin, self.header)
        return self._round

    @property
    def code(self) -> Code | None:
        return self._round.code if self._round else None

    @property
    def may_have_secrets(self) -> bool:
        """Only then does a worker look them up, to mask what an action logs."""
        if (started := self._started_with_secrets) is None:
            origin = self.origin
            started = origin.given_secrets or may_hold_secrets(origin.arguments + self.header.arguments)
            self._started_with_secrets = started
        return started or self.header.sent_secrets

    def gives_secrets(self, action: str) -> bool:
        """A lone call has its run's arguments under their own names, so its worker knows their secrets already."""
        origin = self.origin
        return origin.given_secrets if origin.flow == action or origin.actor_message else self.may_have_secrets

    def note_sent(self, name: str, value: bytes) -> None:
        """It has taken a signal or a message."""
        self.header.sent_secrets = self.header.sent_secrets or is_secret(name) or may_hold_secrets(value)

    def node_id(self, cell: AnyCell) -> str:
        id = addresses.node_id(self.graph.nodes, cell.index, cell.frame.legs) if cell.frame.legs else cell.node.id
        return id if cell.role == "call" else f"{id}:{cell.role}"

    @property
    def first_owner(self) -> str:
        """For a child that is run anew: the `owner` that this round had in the child's first run. Otherwise empty.

        Its actions name their starts by it, and so join the runs that they started then.
        """
        return owner(secret, self.header.round) if (secret := self.origin.first_secret) else ""

    def priority(self, cell: AnyCell) -> int:
        return self.origin.priority if cell.node.priority is None else cell.node.priority

    def ask(self, instruction: Instruction[T]) -> T:
        """The answer to an instruction. Until that is there, this raises `Pending`."""
        job = self.jobs.get(instruction)
        if job is None or not job.done:
            raise Pending(instruction)
        if job.error:
            raise job.error
        return job.value  # type: ignore[no-any-return]

    def unstow(self, *records: bytes) -> list[bytes]:
        """Some of Headrace's own packed records, each of which may have been stored as a blob."""
        blobs = [stowed_as(data) for data in records]
        contents = self.ask(Load(tuple(filter(None, blobs)))) if any(blobs) else {}
        return [contents[blob[0]] if blob else data for data, blob in zip(records, blobs, strict=True)]

    def forget_jobs(self, asker: object) -> None:
        """Its move has been made, so it needs no answers any more."""
        for job in self.asked.pop(asker, ()):
            del job.askers[asker]
            if not job.askers:
                del self.jobs[job.instruction]
                self.unanswered -= not job.done

    def forget_all_jobs(self) -> None:
        for asker in list(self.asked):
            self.forget_jobs(asker)

    def update(self, cell: AnyCell, state: NodeState, reason: Reason | None = None, due: float | None = None) -> None:
        record = cell.record
        record.state, record.reason, record.due = state, reason, due
        self.changed[cell] = None
        if due is not None:
            self.watch_clock(cell, due)

    def start_over(self, cell: AnyCell) -> None:
        self.update(cell, "pending")
        self.agenda.append(cell)

    def close(self, scope: Scope) -> None:
        """Let nothing new start in a scope, and tell what is under way there to stop."""
        scope.closed = True
        for cell in scope.cells:
            if cell.record.state not in SETTLED:
                self.agenda.append(cell)
                for inner in cell.inner:
                    if not inner.of_body:
                        self.close(inner)

    def dismiss(self, scope: Scope) -> None:
        """Close a scope whose result is no longer wanted. Its attempts are told to stop, and sealed ones end at once.

        This isn't stored, so whoever decides it must do so again when the run is loaded.
        """
        scope.dismissed = True
        self.close(scope)

    def is_stopping(self, cell: AnyCell) -> bool:
        """Whether a cell's work has been called off. A failure nearby only keeps new work from starting."""
        scope = cell.scope
        if self.growth and isinstance(cell.op, Call) and cell.op.tier == "irreversible" and awaits_around(cell):
            return False  # its await must give its outcome
        return scope.closed and (self.header.stop is not None or any(each.dismissed for each in scope.outwards()))

    @property
    def key_holders(self) -> tuple[str, ...]:
        """Of it and its ancestors, the nearest whose `unique` or `debounce` keys keep other runs off it."""
        above = self.origin.made_under if self.origin.under_key else ()
        return above if self.header.key is None or self.origin.key else (self.id, *above)[:_MOST_KEY_HOLDERS]

    def is_racing(self, cell: AnyCell) -> bool:
        """Whether a cell is in an arm of a race, here or in an ancestor.

        A run with a key is shared, so once someone retries it by itself it no longer counts as the arm's.
        """
        inherited = self.origin.racing and not (self.origin.payload and self.header.request)
        return inherited or any(type(scope) is ArmScope for scope in cell.scope.outwards())

    def watch_clock(self, cell: AnyCell, due: float) -> None:
        if len(self.dues) > 2 * self.size + 64:
            self.dues = sorted(entry for entry in self.dues if entry[2].record.due == entry[0])
        heapq.heappush(self.dues, (due, next(_tiebreak), cell))

    def next_due(self) -> tuple[float, AnyCell] | None:
        dues = self.dues
        while dues and dues[0][2].record.due != dues[0][0]:
            heapq.heappop(dues)
        return (dues[0][0], dues[0][2]) if dues else None
