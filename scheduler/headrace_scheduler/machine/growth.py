"""What a run has in memory of its async bodies."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from headrace_core.errors import Failure
from headrace_core.flow.graph import HANDOVER, Body
from headrace_core.flow.turns import Await, Ending, Event, Turn
from headrace_core.records import BodyRecord
from headrace_core.records.turns import Spare
from headrace_scheduler.machine.cells import ANY_FAILURE, AnyCell, Cell, Scope
from headrace_scheduler.machine.instructions import Resume, Script

BodyCell = Cell[Body, BodyRecord]

_RESULTS_PER_TURN = 256


class History:
    """A body that the plan started, with the async flows and arms that it has started in turn."""

    def __init__(self, root: BodyCell, ready: "dict[History, None]") -> None:
        self.root = root
        self._ready = ready
        self.turns: list[Turn] = []
        self.serials: list[int] = []
        """The serial number under which each of `turns` is stored."""
        self.bodies: list[Running] = []
        self.awaits: list[Awaited] = []
        self.news: deque[News] = deque()
        """What the bodies have yet to be told, in the order in which it happened."""
        self.script = Script()
        self.halted: int | None = None
        """The turn that ended it without the bodies being told."""
        self.heard_before: list[float] = []
        """For `reuse.py`, by turn, as far as that has been needed."""

    def tell(self, news: "News") -> None:
        self.news.append(news)
        self._ready[self] = None


class Running:
    """A body that has started. `begun`, `cancelled` and `ended` are numbers of turns."""

    def __init__(self, cell: BodyCell, history: History) -> None:
        self.cell = cell
        self.history = history
        self.number = len(history.bodies)
        self.begun: int | None = None
        self.cancelled: int | None = None
        self.cancel_is_due = False
        self.ending: Ending | None = None
        self.ended: int | None = None
        self.result: Awaited | None = None
        self.drained: deque[Awaited | list[Awaited]] = deque()
        """Its awaits that have ended, and have yet to be looked at. A list has the results of a `gather`."""
        self.undoing: list[Awaited] = []
        self.awaits: list[Scope] = []
        cell.inner = self.awaits
        history.bodies.append(self)


class Awaited(Scope):
    """The nodes of one await. A failure stops here, to be raised in the body, and only the body cancels them."""

    of_body = True
    target: AnyCell
    # There is one of these for every call, so what few of them change is left to the class.
    guard, failure, deferred, undoing = ANY_FAILURE, None, None, None
    closed = breached = dismissed = False
    stopped: int | None = None
    """The turn in which the body cancelled it."""
    heard: int | None = None
    news: "News | None" = None
    gated: list[AnyCell] | None = None
    """Its cells that wait for approval."""
    gathered: "Gathered | None" = None
    """Its `group`, until it has ended."""
    group: "Gathered | None" = None

    def __init__(self, body: Running, asked: Await, number: int, added: int) -> None:
        self.owner = owner = body.cell
        self.parent = owner.scope
        self.cells = []
        self.left = 0
        self.body = body
        self.role = asked.role
        self.alerted = asked.alerted
        self.number = number
        self.added = added

    @property
    def is_rejected(self) -> bool:
        return self.failure is not None and self.failure.code == "rejected"

    def takes(self, failure: Failure) -> bool:
        return failure.code not in ("outcome_unknown", "undo_failed")

    def came_to_nothing(self) -> bool:
        return self.dismissed or (self.role == "call" and self.heard is None)

    def drained(self) -> bool:
        """A plain result needs no review, so it is news at once, unless something that ended earlier does need one.

        Nothing can come of a gathered result until the others are there, so those are told in batches.
        """
        record, body, gathered = self.target.record, self.body, self.gathered
        is_plain = record.state == "succeeded" and not (self.closed or self.failure) and record.value[:1] != HANDOVER
        if gathered is not None:
            self.gathered = None
            gathered.left -= 1
            if is_plain:
                gathered.results.append(self)
                if gathered.left and len(gathered.results) < _RESULTS_PER_TURN:
                    return False
            if gathered.results:
                body.drained.append(gathered.results)
                gathered.results = []
            if is_plain:
                return True
        elif is_plain and self.role == "call" and not (body.drained or self.breached or body.cell.scope.closed):
            history = body.history
            if history.halted is None:
                self.news = News("value", self)
                history.tell(self.news)
                return False
        body.drained.append(self)
        return True


class Gathered:
    """The awaits of one `asyncio.gather`."""

    def __init__(self, members: list[Awaited]) -> None:
        for member in members:
            member.group = member.gathered = self
        self.members = members
        self.left = len(members)
        self.is_too_late: bool | None = None
        """Once it has been cancelled: whether it gives its results all the same."""
        self.results: list[Awaited] = []
        """Those that have succeeded, and that the body hasn't been told of."""


class News(Struct):
    event: Event
    about: Running | Awaited | list[Awaited]


class Proposal:
    """An addition that needs approval."""

    def __init__(self, serial: int, end: int, awaits: list[Awaited]) -> None:
        self.serial = serial
        self.end = end
        """The size of the graph with it."""
        self.awaits = awaits
        self.new_calls: set[AnyCell] | None = None
        """If it may repeat calls from before a retry: those of its calls that have turned out not to."""
        self.suspects: list[AnyCell] = []
        """Its calls that may be repeats."""

    @property
    def is_wanted(self) -> bool:
        return any(awaited.gated for awaited in self.awaits)


class Grown(NamedTuple):
    """What the store has of a round's histories, each by its serial number."""

    turns: dict[int, Turn]
    decided: dict[int, str]
    spares: dict[int, Spare]


class Growth:
    """All the histories of one round."""

    def __init__(self) -> None:
        self.cells: dict[str, BodyCell] = {}
        """By address."""
        self.bodies: dict[BodyCell, Running] = {}
        self.histories: dict[str, History] = {}
        """By the address of their first body."""
        self.serial = 0
        """The serial number for the next turn."""
        self.ready: dict[History, None] = {}
        """The histories that have news. They are served in this order."""
        self.asking: tuple[History, list[News], Resume] | None = None
        """Only one job is out at a time, because it numbers its nodes from the graph's present size."""
        self.admitted = False
        """The store has room for what that job's answer appends."""
        self.proposals: deque[Proposal] = deque()
        self.decided: dict[int, str] = {}
        """By serial number, the digest of each addition that was approved or rejected."""
        self.spares: dict[int, Spare] = {}
        self.spares_by_name: dict[str, list[int]] = {}
        """By their node's id or, if their effects stand, by what they called."""
        self.traces: dict[str, Spare] = {}
        """By id, the finished nodes that the latest replan cut from what was heard. They are stored as spares are."""
        self.trace_serials: list[int] = []
        self.leftovers: list[AnyCell] = []
        """The spares that have been given cells, to be undone."""
        self.leftover_turns: dict[int, Turn] = {}
        self.watched: dict[AnyCell, Proposal] = {}
        """The cells that wait for approval in additions that may repeat spares."""
        self.due: deque[AnyCell] = deque()
        """The watched cells that are to be looked at again, since something around them has changed."""
        self.waits: dict[str, list[AnyCell]] = {}
        """By name, the waits that may still be open, and the latest wait."""
        self.moved: dict[str, str] = {}
        """For the waits that a replan has given other signal keys: by the old key, the new one."""
        self.cleaning_up = False
        """A body has been told that its run is cancelled, and irreversible attempts are still being refused."""

    def stored(self) -> Grown:
        turns = (pair for each in self.histories.values() for pair in zip(each.serials, each.turns, strict=True))
        traces = dict(zip(self.trace_serials, self.traces.values(), strict=True))
        return Grown(dict(sorted([*turns, *self.leftover_turns.items()])), self.decided, self.spares | traces)


def awaits_around(cell: AnyCell) -> list[Awaited]:
    """Innermost first."""
    return [scope for scope in cell.scope.outwards() if isinstance(scope, Awaited)]


def heard_by(body: BodyCell) -> Iterator[tuple[int, Awaited]]:
    """The awaits whose outcomes a body has been told, each with the turn in which it was."""
    return ((each.heard, each) for each in body.inner if isinstance(each, Awaited) and each.heard is not None)


def seen_before(cells: list[AnyCell]) -> list[AnyCell]:
    """What these cells depend on without an edge: their bodies' inputs, and all that those had heard of by then."""
    latest: dict[BodyCell, int] = {}
    for awaited in (awaited for cell in cells for awaited in awaits_around(cell)):
        latest[awaited.body.cell] = max(latest.get(awaited.body.cell, 0), awaited.added)
    seen = [need for body in latest for need in body.needs()]
    for body, turn in latest.items():
        seen += (cell for heard, awaited in heard_by(body) if heard <= turn for cell in awaited.cells)
    return seen


def grounds_of(cells: list[AnyCell]) -> list[AnyCell]:
    """These cells, and all that went into their outcomes."""
    found = list(dict.fromkeys(cells))
    met = set(found)
    for cell in found:
        for each in (*cell.needs(), *(inner for leg in cell.inner for inner in leg.cells)):
            if each not in met:
                met.add(each)
                found.append(each)
    return found


class Floors:
    """Gives the earliest time at which a cell of an await can have ended, for the order of undos.

    That is the latest of the `ends` of all that the bodies around it had seen when they made the await.
    """

    def __init__(self, ends: dict[AnyCell, float]) -> None:
        """`ends` is filled as `Scope.walk` gives the cells, and they must be asked about in that order."""
        self._ends = ends
        self._unseen: dict[BodyCell, list[tuple[int, int, Awaited]]] = {}
        self._floors: dict[BodyCell, float] = {}

    def under(self, cell: AnyCell) -> float:
        return max(map(self._under_await, awaits_around(cell)), default=0)

    def _under_await(self, awaited: Awaited) -> float:
        body, ends = awaited.body.cell, self._ends
        if body not in self._floors:
            self._unseen[body] = sorted(((heard, each.number, each) for heard, each in heard_by(body)), reverse=True)
            self._floors[body] = max((ends.get(need, 0) for need in body.needs()), default=0)
        unseen = self._unseen[body]
        while unseen and unseen[-1][0] <= awaited.added:
            self._floors[body] = max(self._floors[body], *(ends.get(each, 0) for each in unseen.pop()[2].cells))
        return self._floors[body]


def failure_in(awaited: Awaited) -> Failure | None:
    """An await's own failure, or that of another await whose node it needed."""
    pending, met = [awaited], {awaited}
    for scope in pending:
        if scope.failure:
            return scope.failure
        unmet = (need for cell in scope.cells for need in cell.needs() if need.record.state != "succeeded")
        others = [other for need in unmet for other in awaits_around(need)[:1] if other not in met]
        met.update(others)
        pending += others
    return None
