"""Runs the bodies of one history, a turn at a time. Going on and replaying are the same thing here."""

import asyncio
import sys
import traceback
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import Context, copy_context
from functools import partial
from hashlib import sha256
from itertools import chain, takewhile
from operator import attrgetter
from types import FrameType
from typing import Any, NamedTuple, NoReturn, Protocol, cast

from headrace_core.errors import HeadraceError
from headrace_core.flow.awaiting import blocking, dead_variables, drift, dropped_coroutines, gathers
from headrace_core.flow.awaiting.additions import Appender, Request, follow_what_was_seen, order_files
from headrace_core.flow.awaiting.awaits import Awaits
from headrace_core.flow.awaiting.endings import failure_from
from headrace_core.flow.awaiting.gathers import Gather
from headrace_core.flow.awaiting.loop import Gathering, Loop, Task, Timer, current_strand
from headrace_core.flow.awaiting.outcomes import Outcome
from headrace_core.flow.awaiting.recorder import NOWHERE, Recorder, Strand, users_line
from headrace_core.flow.body.builder import BodyScope, current_builder
from headrace_core.flow.body.planned import Planned
from headrace_core.flow.graph import Apply, Body, GraphNode, Result
from headrace_core.flow.locations import Line, point_at, point_at_user, raised_at
from headrace_core.flow.planning.build import check_inputs
from headrace_core.flow.planning.pinning import Pinner
from headrace_core.flow.signature import Signature
from headrace_core.flow.turns import Cue, Ending, Turn
from headrace_core.plan import Glob
from headrace_core.values import Codec
from headrace_core.values.encoding.reader import Load

_UNFINISHED = "The body returned while this task was unfinished. Await it, cancel it, or use a `TaskGroup`."
_source, _hands_over = attrgetter("__source__"), attrgetter("hands_over")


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
    has_workspace: bool = True


class Running:
    """A body that has begun, and hasn't ended."""

    def __init__(self, number: int, id: str, line: Line) -> None:
        self.number = number
        self.id = id
        self.line = line
        self.tasks: dict[Task, Line] = {}
        """Its unfinished tasks, its own first, each with the line that made it."""
        self.failed: list[Task] = []
        """Its tasks that raised while nothing was waiting for them."""
        self.gathers: dict[Gather, None] = {}
        """Its gathers that nothing has awaited or looked at."""
        self.cancelled = False
        self.result = 0
        self.error: BaseException | None = None
        self.since = 0

    def task_ended(self, task: Task) -> None:
        del self.tasks[task]
        if task.failed_unnoticed:
            self.failed.append(task)


class Interpreter:
    def __init__(self, setting: Setting) -> None:
        dropped_coroutines.refuse_from_now_on()
        blocking.refuse_from_now_on()
        gathers.watch_from_now_on()
        self._setting = setting
        self.recorder = Recorder(setting.codec, setting.placement)
        self.loop = Loop(self, self.recorder, setting.salt)  # type: ignore[abstract]  # its I/O is added by name
        self.recorder.glob, self.recorder.queue = setting.glob, setting.queue
        self._awaits = awaits = Awaits(self.loop, self.recorder)
        self.recorder.wait = awaits.wait  # type: ignore[method-assign]
        self.recorder.gathered = self.loop.gathered
        self._appender = Appender(self.recorder)
        self._pinner = Pinner(setting.codec)
        self.bodies: dict[int, Running] = {}
        self.error: BaseException | None = None
        """What the latest body to fail raised."""
        self._began = 0.0
        self._ending: list[Running] = []
        """The bodies whose own code has ended. Each stays here until its other tasks have ended too."""
        self._suspects: dict[Gather, None] = {}
        """The gathers that this turn has made or tested."""
        self._replayed: tuple[Turn, list[bytes]] | None = None
        """A turn that has been taken again but not yet compared, with its large arguments."""

    def take(self, cue: Cue, values: Sequence[object], first: int, contents: list[bytes]) -> Turn:
        """Take a new turn, whose addition is to begin at index `first`. Its large arguments go into `contents`.

        `values` are the cue's, decoded. This and `replay` must be called inside `with loop`. After an exception,
        neither may be called again.
        """
        recorder, awaits = self.recorder, self._awaits
        turn = self._turn(cue, values, first, contents)
        if turn.nodes:
            if recorder.has_files and any(node.files for node in turn.nodes):
                order_files(self._setting.flow, awaits.under_way(first), turn.nodes, first)
                if not self._setting.has_workspace:
                    check_inputs(self._setting.flow, turn.nodes, recorder.writes)
            if awaits.seen:
                follow_what_was_seen(turn, awaits.seen)
            if self._setting.pinned:
                applied = [(node.id, node.op.code) for node in turn.nodes if isinstance(node.op, Apply)]
                turn.pins = {id: self._pinner.pin_node(code, recorder.code[code][id]) for id, code in applied}
        if not awaits.open and 0 in self.bodies:
            raise _stalled(self.bodies[0])
        self.loop.turn += 1
        return turn

    def replay(self, cue: Cue, values: Sequence[object], first: int, recorded: Turn, load: Load) -> None:
        """Take a turn again, and raise `Diverged` unless it comes out the same. If `load` raises, call this again."""
        root = self.bodies.get(0)
        turn, contents = self._replayed = self._replayed or self._turn_again(cue, values, first, recorded)
        if not drift.is_same(recorded, turn):
            large = {sha256(data).hexdigest(): data for data in contents}
            reader = drift.Values(self._setting.codec, lambda digest: large.get(digest) or load(digest))
            recorded = drift.as_read_today(recorded, turn, reader)
            if not drift.is_same(recorded, turn):
                root = root or self.bodies.get(0)
                elsewhere = (turn.endings and raised_at(self.error)) or (root.line if root else NOWHERE)
                found = drift.difference(recorded, turn, self._appender.lines, elsewhere, reader)
                raise drift.Diverged(self.loop.turn, *found)
        self._replayed = None
        for each in turn.awaits:
            self._awaits.seen.pop(each.body, None)
        self.loop.turn += 1

    def _turn_again(self, cue: Cue, values: Sequence[object], first: int, recorded: Turn) -> tuple[Turn, list[bytes]]:
        recorder, root, contents = self.recorder, self.bodies.get(0), list[bytes]()
        recorder.replaying = True
        if recorded.patches:
            recorder.patches.update(dict.fromkeys(recorded.patches))
        try:
            return self._turn(cue, values, first, contents), contents
        except HeadraceError as error:
            now = drift.Deed(f"is refused ({error})", f"is refused ({error.code})")
            raise drift.Diverged(self.loop.turn, root.line if root else NOWHERE, now, drift.Deed("went on")) from None
        finally:
            recorder.replaying = False

    def _turn(self, cue: Cue, values: Sequence[object], first: int, contents: list[bytes]) -> Turn:
        recorder, loop, awaits = self.recorder, self.loop, self._awaits
        recorder.turn = loop.turn
        if not loop.turn:
            self._began = cue.time
        elif (now := cue.time - self._began) > loop.now:
            loop.now = now
        turn = Turn(cue.event, cue.subject, cue.time, also=cue.also)
        try:
            if cue.event == "begin":
                self._begin(cue, values[0])
            elif cue.event == "cancel":
                self._cancel(cue.subject)
            else:
                awaits.deliver(cue, values)
            loop.run_until_idle()
        except (SystemExit, KeyboardInterrupt) as error:  # a task lets these through
            raise HeadraceError("flow_failed", f"A task of the body raised {error!r}.") from None
        for strand in awaits.askers:
            dead_variables.clear(strand)
        awaits.askers.clear()
        if refusal := recorder.refusal:
            if isinstance(refusal, HeadraceError) and (line := raised_at(refusal)):
                point_at(refusal, *line)
            raise refusal
        if self._suspects:
            suspects, self._suspects = list(self._suspects), {}
            gathers.check_dropped(suspects, self._has_live_body)
        if recorder.unawaited:
            awaits.start_unawaited()
        if self._ending:
            turn.endings = self._end_bodies()
        if recorder.loose:
            recorder.check_dropped()
        recorder.dropped.clear()
        if awaits.cancels or recorder.new_patches:
            turn.cancels, turn.patches = tuple(awaits.cancels), tuple(recorder.new_patches)
            awaits.cancels, recorder.new_patches = [], []
        if awaits.requests:
            self._appender.append(turn, awaits.take_requests(), first, contents)
        return turn

    # Bodies

    def _begin(self, cue: Cue, given: Any) -> None:
        node = cast(GraphNode, cue.node)
        name, id = cast(Body, node.op).flow, node.id.removesuffix(":body")
        flow = self._setting.flows[name] if name else None
        start: Callable[[], Awaitable[Any]]
        if flow:
            start = partial(flow.signature.call, flow.signature.fn, given)
            code = getattr(flow.signature.fn, "__code__", None)
            line = (code.co_filename, code.co_firstlineno) if code else NOWHERE
        else:
            start, line = partial(self.recorder.blocks[cue.template], *given), self.bodies[0].line
        body = self.bodies[cue.subject] = Running(cue.subject, id, line)
        strand = Strand(body.number, BodyScope(id, self.recorder.block_of_bodies), node.priority)
        strand.signal_keys = self.recorder.handed.pop(cue.template, {})
        self.recorder.switch(strand)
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
                flow.signature.check_returned_nothing()
            returned, _ = recorder.returned(value)
            body.result = recorder.add(GraphNode(f"{body.id}:result", Result(), *returned))
        except BaseException as error:
            body.error, body.since = error, self._awaits.blame.since(error, self.loop.turn)
            for other in self._unfinished(body):
                if other is not asyncio.current_task() and not other.cancelling():
                    other.cancel()
                elif isinstance(other, Task):
                    other.stays_cancelled = True
        self._ending.append(body)

    def _cancel(self, number: int) -> None:
        """The body's own task goes first, so that a task that it cancels in turn isn't cancelled twice.

        An earlier request doesn't count: it may be a `timeout`'s, after which the task would go on.
        """
        if body := self.bodies.get(number):
            body.cancelled = True
            for each, requests in [(each, each.cancelling()) for each in self._unfinished(body)]:
                if each.cancelling() <= requests and each.cancel():
                    self.loop.run_until_idle()

    def _unfinished(self, body: Running) -> list[Task | Outcome]:
        waiters = self._awaits.taskless[body.number]
        return [*body.tasks, *(waiter for waiter in waiters if isinstance(waiter, Outcome) and not waiter.done())]

    def _end_bodies(self) -> tuple[Ending, ...]:
        """A body ends once its last task has. What it returns is then appended like any await."""
        recorder, awaits, endings = self.recorder, self._awaits, []
        for body in list(self._ending):
            if body.error is None and not body.cancelled:
                self._check_all_awaited(body)
            if body.tasks or any(type(each) is Outcome and not each.done() for each in awaits.taskless[body.number]):
                continue
            self._ending.remove(body)
            del self.bodies[body.number]
            for node in recorder.loose_in(body.number):
                del recorder.loose[node]
            for timer in list(awaits.taskless[body.number]):
                cast(Timer, timer).cancel()
            if body.error is None and not body.cancelled:
                self._adopt_unnoticed_failure(body)
            if body.error is not None:
                endings.append(self._ending_of(body, body.error))
            else:
                awaits.requests.append(Request(body.number, body.result, "result"))
        return tuple(endings)

    def _adopt_unnoticed_failure(self, body: Running) -> None:
        """asyncio would only log it, and the run would succeed although a call had failed and nobody knew."""
        of_tasks = (task.exception() for task in body.failed if task.failed_unnoticed)
        errors = chain(of_tasks, map(Gather.hidden_failure, body.gathers))
        if (error := next((each for each in errors if each is not None), None)) is not None:
            body.error, body.since = error, self._awaits.blame.since(error, self.loop.turn)

    def _ending_of(self, body: Running, error: BaseException) -> Ending:
        self.error = error
        if isinstance(error, HeadraceError) and not hasattr(error, "failure"):
            point_at(error, *(raised_at(error) or body.line))
        stopped = body.cancelled and isinstance(error, asyncio.CancelledError)
        return Ending(body.number, None if stopped else failure_from(error), body.since)

    def _check_all_awaited(self, body: Running) -> None:
        """A task is waited for if it was cancelled, closes a generator, or was left running by a failed `gather`."""
        for node in self.recorder.loose_in(body.number):
            self.recorder.check_awaited(node)
        gathered = (each for each in self._awaits.taskless[body.number] if type(each) is Outcome and not each.done())
        unfinished: Iterator[Task | Outcome] = chain(body.tasks, gathered)
        unawaited = None
        for each in unfinished:
            closing = isinstance(each, Task) and each.closes_generator
            if closing or each.cancelling() or (each.gathering and each.gathering.has_raised):
                return  # the others may be its own, so they are judged once it has ended
            unawaited = unawaited or each
        if unawaited:
            raise point_at(HeadraceError("unused_node", _UNFINISHED), *body.tasks.get(cast(Task, unawaited), body.line))

    # What the loop asks for

    def start(self, awaitable: Any, name: str | None, context: Context | None, gathering: Gathering | None) -> Any:
        recorder, parent = self.recorder, self.recorder.strand
        if gathering:
            gathering.owner = parent
        if type(awaitable) is Planned:
            if gathering and not awaitable.__source__.hands_over:
                return self._awaits.gathered((awaitable,), gathering)[0]
            recorder.loose.pop(awaitable.__source__.node, None)
        context, strand = copy_context() if context is None else context, parent.branch(recorder.priority)
        strand.alerted = self._awaits.alerted(parent)
        context.run(lambda: (current_builder.set(recorder), current_strand.set(strand)))
        task = Task(awaitable, self.loop, name, context, parent, gathering)
        strand.task, self._awaits.askers[parent] = weakref.ref(task), None
        body = self._body_of(strand)
        body.tasks[task] = users_line(sys._getframe(1))
        task.add_done_callback(body.task_ended)
        return task

    def start_all(self, awaitables: Sequence[Any], gathering: Gathering) -> list[Outcome]:
        if set(map(type, awaitables)) != {Planned}:
            return []
        sources = set(map(_source, awaitables))
        if len(sources) < len(awaitables) or any(map(_hands_over, sources)):
            return []
        return self._awaits.gathered(awaitables, gathering)

    def _body_of(self, strand: Strand) -> Running:
        """What a strand starts after its own body has ended belongs to the history's first body."""
        return self.bodies.get(strand.body) or self.bodies[0]

    def watch(self, gather: Gather) -> None:
        gather.unnoticed = self._body_of(self.recorder.strand).gathers
        gather.unnoticed[gather] = None
        self.suspect(gather)

    def suspect(self, gather: Gather) -> None:
        self._suspects[gather] = None

    def _has_live_body(self, gather: Gather) -> bool:
        """A body that has ended has dropped all that it had, and is judged by its ending."""
        return any(body.gathers is gather.unnoticed and body not in self._ending for body in self.bodies.values())

    def start_timer(self, timer: Timer, delay: float) -> None:
        self._awaits.start_timer(timer, delay)

    def stop_timer(self, timer: Timer) -> None:
        self._awaits.stop_timer(timer)

    def stop_await(self, number: int) -> None:
        self._awaits.cancels.append(number)

    def refuse(self, error: HeadraceError) -> NoReturn:
        """A task that a library made has no line of the user's, so the tasks that wait for it are looked at next."""
        stack = traceback.walk_stack(sys._getframe(1))
        running = takewhile(lambda place: place[0].f_code is not Loop.run_until_idle.__code__, stack)
        body = self.bodies.get(self.recorder.strand.body)
        waiting = [(frame, frame.f_lineno) for task in (body.tasks if body else ()) for frame in frames_of(task)]
        point_at_user(error, chain(running, reversed(waiting)))
        raise self.recorder.remember(error)

    def fail(self, error: HeadraceError) -> None:
        self.recorder.remember(error)


def frames_of(task: Task) -> Iterator[FrameType]:
    """The frames of a task's coroutine and of those that it awaits, outermost first."""
    coroutine: Any = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _stalled(body: Running) -> HeadraceError:
    line = body.line
    for frame in frames_of(next(iter(body.tasks))):
        line = line if (found := users_line(frame)) is NOWHERE else found
    message = (
        "The body waits for something that can never happen, such as an `asyncio.Event` that no task will set. "
        "To wait for the outside world, use hr.wait_for."
    )
    return point_at(HeadraceError("flow_stalled", message), *line)
