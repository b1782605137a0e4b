"""The awaits of one history, from the moment that a task asks for one until it is told how that ended."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Generator, Sequence
from typing import Any, cast

from headrace_core.flow import checks
from headrace_core.flow.awaiting.additions import Request
from headrace_core.flow.awaiting.endings import Blame
from headrace_core.flow.awaiting.loop import Gathering, Loop, Timer
from headrace_core.flow.awaiting.outcomes import Outcome, exception_for
from headrace_core.flow.awaiting.recorder import Recorder, Strand
from headrace_core.flow.body.planned import Planned
from headrace_core.flow.graph import GraphNode, Result, Sleep
from headrace_core.flow.turns import Cue


class Awaits:
    def __init__(self, loop: Loop, recorder: Recorder) -> None:
        self._loop = loop
        self._recorder = recorder
        self.blame = Blame()
        self.open: dict[int, Request] = {}
        """By number, those that have been appended and that something waits for."""
        self.taskless: defaultdict[int, dict[object, Request]] = defaultdict(dict)
        """By body and then by waiter, the timers and gathered calls. No task stands for them."""
        self.seen: defaultdict[int, list[int]] = defaultdict(list)
        """By body, the nodes that it has heard of since it last appended any."""
        self.requests: list[Request] = []
        self.askers: dict[Strand, None] = {}
        """The strands that have asked for something in this turn, or made a task."""
        self.cancels: list[int] = []
        self._count = 0

    # Asking

    def wait(self, value: Planned) -> Generator[Any, None, Any]:
        """What `await value` runs."""
        if value.__source__.hands_over:
            return value
        strand, outcome = self._recorder.strand, Outcome(loop=self._loop)
        outcome.number = outcome.gathering = self.askers[strand] = None
        alerted = strand.alerted if sys.exception() is None else self.alerted(strand)
        self.requests.append(Request(strand.body, self._node_for(value), "call", outcome, alerted))
        try:
            cue, result = yield from outcome
        except asyncio.CancelledError as error:
            self._raising(error, strand, outcome.cancelled_in)
            raise
        if cue.failure:
            raise self._raising(exception_for(cue.failure), strand)
        return _handed_over(value) if cue.event == "handover" else result

    def gathered(self, values: Sequence[Planned], gathering: Gathering) -> list[Outcome]:
        """A call that is given to `asyncio.gather` needs no task, which would cost more than its node."""
        strand, loop, outcomes = self._recorder.strand, self._loop, []
        body, alerted, taskless = strand.body, self.alerted(strand), self.taskless[strand.body]
        gathering.owner, self.askers[strand] = strand, None
        for value in values:
            outcome = Outcome(loop=loop)
            outcome.number, outcome.gathering = None, gathering
            request = Request(body, self._node_for(value), "call", outcome, alerted, value, gathering)
            self.requests.append(request)
            taskless[outcome] = request
            outcomes.append(outcome)
        return outcomes

    def start_timer(self, timer: Timer, delay: float) -> None:
        recorder, strand = self._recorder, self._recorder.strand
        self.askers[strand] = None
        self.start_unawaited()
        parts = (recorder.codec.encode(min(delay, checks.MAX_SECONDS)),)
        node = recorder.step(recorder.new_id("sleep"), Sleep(), (parts, ()), after=()).__source__.node
        del recorder.loose[node], recorder.scope.sinks[node]
        self.requests.append(request := Request(strand.body, node, "timer", timer, self.alerted(strand)))
        self.taskless[strand.body][timer] = request

    def stop_timer(self, timer: Timer) -> None:
        if request := self.open.pop(timer.number, None):
            self.cancels.append(timer.number)
            del self.taskless[request.body][timer]

    def start_unawaited(self, awaited: int | None = None) -> None:
        recorder = self._recorder
        for node in recorder.unawaited:
            recorder.loose.pop(node, None)
            if node != awaited:
                self.requests.append(Request(recorder.made[node].strand.body, node, "unawaited"))
        recorder.unawaited.clear()

    def alerted(self, strand: Strand) -> int:
        """The latest turn in which a task has met an exception, which is this one inside `except` or `finally`."""
        if (error := self._loop.handling()) is None:
            return strand.alerted
        self.blame.mark(error, self._loop.turn)
        return self._loop.turn

    def take_requests(self) -> list[Request]:
        """Number this turn's requests and hand them over. One that was cancelled in the same turn never starts."""
        requests, number = [], self._count
        for request in self.requests:
            if (waiter := request.waiter) is not None:
                if waiter.cancelled():
                    self.taskless[request.body].pop(waiter, None)
                    continue
                waiter.number = number
                self.open[number] = request
            number += 1
            requests.append(request)
        self.requests, self._count = [], number
        return requests

    def under_way(self, first: int) -> dict[int, GraphNode]:
        """By index, the nodes of the awaits from before `first` that have files."""
        earlier = (each for each in self.open.values() if each.first < first and any(n.files for n in each.nodes))
        return {index: node for each in earlier for index, node in enumerate(each.nodes, each.first)}

    # Hearing

    def deliver(self, cue: Cue, values: Sequence[object]) -> None:
        if cue.also:
            for place, number in enumerate((cue.subject, *cue.also)):
                self._deliver(number, cue, values[place])
        else:
            self._deliver(cue.subject, cue, values[0])

    def _deliver(self, number: int, cue: Cue, value: object) -> None:
        if (request := self.open.pop(number, None)) is None:
            return
        if request.calls:
            self._recorder.finished.update(request.calls)
        else:
            self._recorder.finished.add(request.node)
        self.seen[request.body].append(request.target)
        waiter: Any = request.waiter
        if request.value is not None:
            del self.taskless[request.body][waiter]
            if cue.event == "value":
                waiter.give(value)
            elif cue.event == "handover":
                waiter.give(_handed_over(request.value))
            else:
                self._raise_in_gather(waiter, cue)
        elif request.role == "timer":
            del self.taskless[request.body][waiter]
            self._loop.fire(waiter)
        elif cue.event == "cancelled":
            waiter.stopped()
        else:
            waiter.give((cue, value))

    def _raise_in_gather(self, outcome: Outcome, cue: Cue) -> None:
        gathering = cast(Gathering, outcome.gathering)
        gathering.has_raised, gathering.owner.alerted = True, self._loop.turn
        if not cue.failure:
            return outcome.stopped()
        self.blame.mark(error := exception_for(cue.failure), self._loop.turn)
        return outcome.give_error(error)

    def _node_for(self, value: Planned) -> int:
        recorder, source = self._recorder, value.__source__
        node = source.node
        if source.path or source.block.build is not recorder or not source.block.open:  # `use` refuses the last two.
            use = recorder.use(value)
            node = recorder.add(GraphNode(recorder.new_id(":read"), Result(), (b"", b""), (use,)))
        else:
            recorder.loose.pop(node, None)
        recorder.scope.sinks.pop(node, None)
        if recorder.unawaited:
            self.start_unawaited(node)
        return node

    def _raising(self, error: BaseException, strand: Strand, since: int | None = None) -> BaseException:
        self.blame.mark(error, self._loop.turn if since is None else since)
        strand.alerted = self._loop.turn
        return error


def _handed_over(value: Planned) -> Planned:
    """An async flow has returned a `to`. Its caller gets what it must return in turn."""
    value.__source__.hands_over = True
    return value
