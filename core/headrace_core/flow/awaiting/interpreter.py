"""Runs the bodies of one history, a turn at a time. Going on and replaying are the same thing here."""

import asyncio
import sys
import traceback
from collections.abc import Awaitable, Callable, Generator, Mapping
from contextvars import Context, copy_context
from functools import partial
from typing import Any, NamedTuple, NoReturn, Protocol, cast

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.awaiting import drift
from headrace_core.flow.awaiting.additions import Addition, Appender, Request, follow_what_was_seen, order_files
from headrace_core.flow.awaiting.endings import Blame, failure_from
from headrace_core.flow.awaiting.loop import Loop, Task, Timer
from headrace_core.flow.awaiting.outcomes import Outcome, exception_for
from headrace_core.flow.awaiting.recorder import Recorder, Strand, current_strand, users_line
from headrace_core.flow.body.builder import BodyScope, current_builder
from headrace_core.flow.body.planned import Planned
from headrace_core.flow.graph import Apply, Body, GraphNode, Result, Sleep
from headrace_core.flow.locations import Line, point_at, point_at_user
from headrace_core.flow.planning.pinning import Pinner
from headrace_core.flow.signature import Signature
from headrace_core.flow.turns import Cue, Ending, Turn
from headrace_core.plan import Glob
from headrace_core.values import Codec


class AsyncFlow(Protocol):
    name: str
    signature: Signature


class Setting(NamedTuple):
    """What bodies need of their round."""

    flow: str
    codec: Codec
    flows: Mapping[str, AsyncFlow]
    placement: str | None
    glob: Callable[[Glob], list[str]]
    pinned: bool
    """Whether people may be asked to approve additions, which must then be tied to their functions."""
    salt: int = 0
    queue: str = ""


class Running:
    """A body that has begun, and hasn't ended."""

    def __init__(self, number: int, id: str, line: Line) -> None:
        self.number = number
        self.id = id
        self.line = line
        self.tasks: dict[Task, Line | None] = {}
        """Its unfinished tasks, its own first, each with the line that made it."""
        self.abandoned: set[object] = set()
        """The `gather`s that have raised. They leave their other tasks running, and nothing can await those."""
        self.cancelled = False
        self.result: int | None = None
        self.error: BaseException | None = None
        self.since = 0


class _Open(NamedTuple):
    """An await that has been appended, and hasn't ended."""

    request: Request
    calls: list[int]
    """Its nodes, among the recorder's."""
    nodes: list[GraphNode]
    first: int
    target: int


class Interpreter:
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self.loop = Loop(self, setting.salt)  # type: ignore[abstract]  # its methods for I/O are added by name
        self.recorder = Recorder(setting.codec, setting.placement, self._wait)
        self.recorder.glob, self.recorder.queue = setting.glob, setting.queue
        self.contents: list[bytes] = []
        """The large arguments of the latest addition."""
        self.bodies: dict[int, Running] = {}
        self.error: BaseException | None = None
        """What the latest body to fail raised."""
        self._appender = Appender(self.recorder)
        self._blame = Blame()
        self._pinner = Pinner(setting.codec)
        self._began = 0.0
        self._last_line: Line | None = None
        self._open: dict[int, _Open] = {}
        self._awaits = 0
        self._seen: dict[int, list[int]] = {}
        """By body, the nodes that it has heard of since it last appended any."""
        self._requests: list[Request] = []
        self._cancels: list[int] = []
        self._ending: list[Running] = []

    def take(self, cue: Cue, value: object, first: int) -> Turn:
        """Take a new turn, whose addition is to begin at index `first`. `value` is the cue's, decoded.

        This and `replay` must be called while the loop is `running`. After an exception neither may be called again.
        """
        turn, addition = self._turn(cue, value, first)
        if addition:
            if self.recorder.has_files and any(node.files for node in addition.nodes):
                order_files(self._setting.flow, self._under_way(first), addition.nodes, first)
            follow_what_was_seen(addition, self._seen)
            if self._setting.pinned:
                applied = [(node.id, node.op.code) for node in addition.nodes if isinstance(node.op, Apply)]
                turn.pins = {id: self._pinner.pin_node(code, self.recorder.code[code][id]) for id, code in applied}
        self._check_stalled()
        return self._taken(turn)

    def replay(self, cue: Cue, value: object, first: int, recorded: Turn) -> None:
        """Take a turn again, and raise `Diverged` unless it comes out the same."""
        self.recorder.replaying = True
        self.recorder.patches.update(dict.fromkeys(recorded.patches))
        line = self.bodies[0].line if 0 in self.bodies else None
        try:
            turn, addition = self._turn(cue, value, first)
        except HeadraceError as error:
            where = line or ("<flow>", 0)
            raise drift.Diverged(self.loop.turn, drift.note(where, f"is refused ({error})", "went on")) from None
        finally:
            self.recorder.replaying = False
        lines = addition.lines if addition else []
        if note := drift.difference(recorded, turn, lines, self._last_line or line or ("<flow>", 0)):
            raise drift.Diverged(self.loop.turn, note)
        self._taken(turn)

    # A turn

    def _turn(self, cue: Cue, value: object, first: int) -> tuple[Turn, Addition | None]:
        recorder, loop = self.recorder, self.loop
        if not self.loop.turn:
            self._began = cue.time
        loop.now, self._last_line = max(loop.now, cue.time - self._began), None
        try:
            self._deliver(cue, value)
            loop.run_until_idle()
            endings = self._end_bodies() if self._ending else ()
        except (SystemExit, KeyboardInterrupt) as error:  # a task lets these through
            raise HeadraceError("flow_failed", f"A task of the body raised {error!r}.") from None
        if recorder.refusal:
            self._raise_refusal(recorder.refusal)
        self._start_unawaited()
        for node in recorder.dropped:
            if node in recorder.loose and node in recorder.made:
                raise recorder.never_awaited(node)
        recorder.dropped.clear()
        turn = Turn(cue.event, cue.subject, cue.time, endings=endings)
        if self._cancels or recorder.new_patches:
            turn.cancels, turn.patches = tuple(self._cancels), tuple(recorder.new_patches)
            self._cancels, recorder.new_patches = [], []
        requests = [request for request in self._requests if not _withdrawn(request)]
        self._requests, self.contents = [], []
        if not requests:
            return turn, None
        addition = self._appender.append(requests, first)
        turn.nodes, turn.awaits, self.contents = tuple(addition.nodes), tuple(addition.awaits), addition.contents
        start = 0
        for request, each, calls in zip(requests, addition.awaits, addition.calls, strict=True):
            if isinstance(request.waiter, Outcome | Timer):
                request.waiter.number = self._awaits
                nodes = addition.nodes[start : start + each.size]
                self._open[self._awaits] = _Open(request, calls, nodes, first + start, first + start + each.target)
            self._awaits += 1
            start += each.size
        return turn, addition

    def _taken(self, turn: Turn) -> Turn:
        self.loop.turn += 1
        for each in turn.awaits:
            self._seen.pop(each.body, None)
        return turn

    def _deliver(self, cue: Cue, value: object) -> None:
        if cue.event == "begin":
            copy_context().run(self._begin, cue, value)
        elif cue.event == "cancel":
            self._cancel(cue.subject)
        elif ended := self._open.pop(cue.subject, None):
            self.recorder.finished.update(ended.calls)
            self._seen.setdefault(ended.request.body, []).append(ended.target)
            waiter = cast("Outcome | Timer", ended.request.waiter)
            if isinstance(waiter, Timer):
                self.loop.fire(waiter)
            elif cue.event == "cancelled":
                waiter.stopped()
            else:
                waiter.give((cue, value))

    def _raise_refusal(self, refusal: Exception) -> NoReturn:
        if isinstance(refusal, HeadraceError):
            point_at_user(refusal, reversed(list(traceback.walk_tb(refusal.__traceback__))))
        raise refusal

    def _under_way(self, first: int) -> dict[int, GraphNode]:
        """By index, the nodes of the earlier awaits that have files, and haven't ended."""
        earlier = (each for each in self._open.values() if each.first < first and any(n.files for n in each.nodes))
        return {index: node for each in earlier for index, node in enumerate(each.nodes, each.first)}

    def _check_stalled(self) -> None:
        if not self._open and (body := self.bodies.get(0)):
            message = (
                "The body waits for something that can never happen, such as an `asyncio.Event` that no task will "
                "set. To wait for the outside world, use hr.wait_for."
            )
            raise point_at(HeadraceError("flow_stalled", message), *_waiting_at(next(iter(body.tasks)), body.line))

    # Bodies

    def _begin(self, cue: Cue, given: Any) -> None:
        node = cast(GraphNode, cue.node)
        name, id = cast(Body, node.op).flow, node.id.removesuffix(":body")
        flow = self._setting.flows[name] if name else None
        start: Callable[[], Awaitable[Any]]
        if flow:
            start, code = (
                partial(flow.signature.call, flow.signature.fn, given),
                getattr(flow.signature.fn, "__code__", None),
            )
        else:
            start, code = partial(self.recorder.blocks[cue.template], *given), None
        line = (code.co_filename, code.co_firstlineno) if code else self.bodies[0].line
        body = self.bodies[cue.subject] = Running(cue.subject, id, line)
        current_strand.set(Strand(body.number, BodyScope(id, self.recorder.block_of_bodies), node.priority))
        self.loop.create_task(self._run(body, start, flow, given))

    async def _run(
        self, body: Running, start: Callable[[], Awaitable[Any]], flow: AsyncFlow | None, given: Any
    ) -> None:
        recorder = self.recorder
        try:
            if flow:
                flow.signature.check(given)
            value = await start()
            if flow and value is None and not recorder.loose_in(body.number):
                where = f"the result of flow {flow.name} (is a `return` missing?)"
                flow.signature.result.check(None, where, "invalid_result")
            returned, _ = recorder.returned(value)
            body.result = recorder.add(GraphNode(f"{body.id}:result", Result(), *returned))
        except BaseException as error:
            body.error, body.since = error, self._blame.since(error, self.loop.turn)
            for task in list(body.tasks):
                if task is not asyncio.current_task() and not task.cancelling():
                    task.cancel()
        self._ending.append(body)

    def _cancel(self, number: int) -> None:
        """The body's own task goes first, so that a task that it cancels in turn isn't cancelled twice."""
        if body := self.bodies.get(number):
            body.cancelled = True
            for task in list(body.tasks):
                if not task.cancelling() and task.cancel():
                    self.loop.run_until_idle()

    def _end_bodies(self) -> tuple[Ending, ...]:
        """A body ends once its last task has. What it returns is then appended like any await."""
        recorder, endings = self.recorder, []
        for body in list(self._ending):
            if body.error is None and not body.cancelled:
                self._check_all_awaited(body)
            if body.tasks:
                continue
            self._ending.remove(body)
            del self.bodies[body.number]
            self._start_unawaited()
            for node in recorder.loose_in(body.number):
                del recorder.loose[node]
            for each in [each for each in self._open.values() if each.request.body == body.number]:
                cast(Timer, each.request.waiter).cancel()
            if body.error is not None:
                endings.append(self._ending_of(body, body.error))
            else:
                self._requests.append(Request(body.number, cast(int, body.result), "result"))
        return tuple(endings)

    def _ending_of(self, body: Running, error: BaseException) -> Ending:
        self.error, self._last_line = error, _raised_at(error)
        if isinstance(error, HeadraceError) and not hasattr(error, "failure"):
            point_at(error, *(self._last_line or body.line))
        stopped = body.cancelled and isinstance(error, asyncio.CancelledError)
        return Ending(body.number, None if stopped else failure_from(error), body.since)

    def _check_all_awaited(self, body: Running) -> None:
        self._start_unawaited()
        for node in self.recorder.loose_in(body.number):
            raise self.recorder.never_awaited(node)
        if any(task.cancelling() or task.gather in body.abandoned for task in body.tasks):
            return  # the others may be theirs, so they are judged once these have ended
        for line in body.tasks.values():
            message = "The body returned while this task was unfinished. Await it, cancel it, or use a `TaskGroup`."
            raise point_at(HeadraceError("unused_node", message), *(line or body.line))

    # Awaits

    def _wait(self, value: Planned) -> Generator[Any, None, Any]:
        recorder, source = self.recorder, value.__source__
        if source.hands_over:
            return value
        strand, use = recorder.strand, recorder.use(value)
        node = use.node
        if use.path:
            node = recorder.add(GraphNode(recorder.new_id(":read"), Result(), (b"", b""), (use,)))
        strand.scope.sinks.pop(node, None)
        self._start_unawaited(node)
        self._blame.mark(self.loop.handling(), self.loop.turn)
        outcome = Outcome(self.loop, self._ask_to_stop)
        self._requests.append(Request(strand.body, node, "call", outcome, self.loop.alerted()))
        try:
            cue, result = yield from outcome
        except asyncio.CancelledError as error:
            self._raising(error, self.loop.turn if outcome.cancelled_in is None else outcome.cancelled_in)
            raise
        if cue.failure:
            raise self._raising(exception_for(cue.failure), self.loop.turn)
        if cue.event == "handover":
            source.hands_over = True
            return value
        return result

    def _raising(self, error: BaseException, since: int) -> BaseException:
        self._blame.mark(error, since)
        self.recorder.excuse()
        cast(Task, self.loop.current_task()).alerted = self.loop.turn
        return error

    def _ask_to_stop(self, number: int) -> int:
        self._cancels.append(number)
        return self.loop.turn

    def _start_unawaited(self, awaited: int | None = None) -> None:
        recorder = self.recorder
        for node in recorder.unawaited:
            recorder.loose.pop(node, None)
            if node != awaited:
                self._requests.append(Request(recorder.made[node][1], node, "unawaited"))
        recorder.unawaited.clear()

    # What the loop asks for

    def prepare(self, awaitable: Any, context: Context) -> None:
        self._blame.mark(self.loop.handling(), self.loop.turn)
        if type(awaitable) is Planned:
            self.recorder.loose.pop(awaitable.__source__.node, None)
            if context.get(current_builder) is self.recorder:
                return
        strand = self.recorder.strand.branch()
        context.run(lambda: (current_builder.set(self.recorder), current_strand.set(strand)))

    def adopt(self, task: Task) -> None:
        body = self.bodies.get(self.recorder.strand.body) or self.bodies[0]
        body.tasks[task] = users_line(sys._getframe(1)) if body.tasks else None
        asyncio.Task.add_done_callback(task, partial(_task_ended, body))

    def start_timer(self, timer: Timer, delay: float) -> None:
        recorder = self.recorder
        self._start_unawaited()
        self._blame.mark(self.loop.handling(), self.loop.turn)
        parts = (recorder.codec.encode(min(delay, checks.MAX_SECONDS)),)
        node = recorder.step(recorder.new_id("sleep"), Sleep(), (parts, ()), after=()).__source__.node
        del recorder.loose[node], recorder.scope.sinks[node]
        self._requests.append(Request(recorder.strand.body, node, "timer", timer))

    def stop_timer(self, timer: Timer) -> None:
        if timer.number in self._open:
            del self._open[timer.number]
            self._cancels.append(timer.number)

    def refuse(self, error: HeadraceError) -> NoReturn:
        point_at_user(error, traceback.walk_stack(sys._getframe(1)))
        raise self.recorder.remember(error)


def _task_ended(body: Running, task: Task) -> None:
    del body.tasks[task]
    if task.gather and (task.cancelled() or task.exception()):
        body.abandoned.add(task.gather)


def _withdrawn(request: Request) -> bool:
    """Whether it was cancelled in the turn that made it."""
    return isinstance(request.waiter, Outcome | Timer) and request.waiter.cancelled()


def _raised_at(error: BaseException) -> Line | None:
    marker = HeadraceError("flow_failed", "")
    point_at_user(marker, reversed(list(traceback.walk_tb(error.__traceback__))))
    return (marker.data["file"], marker.data["line"]) if marker.data else None


def _waiting_at(task: Task, otherwise: Line) -> Line:
    line, coroutine = otherwise, cast(Any, task.get_coro())
    while frame := getattr(coroutine, "cr_frame", None):
        line = users_line(frame) if users_line(frame)[1] else line
        coroutine = coroutine.cr_await
    return line
