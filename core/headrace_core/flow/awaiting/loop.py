"""An asyncio event loop with no clock and no I/O, so that the same events always make its tasks do the same things."""

import asyncio
import math
import sys
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextvars import Context, ContextVar, copy_context
from types import CoroutineType, FrameType
from typing import Any, NoReturn, Protocol

from msgspec import Struct

from headrace_core.errors import HeadraceError

_GATHER = asyncio.gather.__code__
_MOST_PASSES = 100_000
_NEVER_WAITS = "The body keeps yielding, as with `asyncio.sleep(0)`, and never waits. Await the task itself."
_REAL_IO = (
    "add_reader add_signal_handler add_writer call_soon_threadsafe connect_accepted_socket connect_read_pipe "
    "connect_write_pipe create_connection create_datagram_endpoint create_server create_unix_connection "
    "create_unix_server getaddrinfo getnameinfo run_in_executor sendfile sock_accept sock_connect sock_recv "
    "sock_recv_into sock_recvfrom sock_recvfrom_into sock_sendall sock_sendfile sock_sendto start_tls "
    "subprocess_exec subprocess_shell"
)


class Alertable(Protocol):
    alerted: int
    """The latest turn in which it met an exception."""


current_strand: ContextVar[Any] = ContextVar("headrace_strand")


class Switching(Protocol):
    """Keeps the value of `current_strand` in an attribute, which is quicker to read. The loop tells it of changes."""

    strand: Any

    def switch(self, strand: Any) -> None: ...


class Gathering:
    """One call of `asyncio.gather`."""

    owner: Alertable

    def __init__(self) -> None:
        self.has_raised = False
        """One of its tasks has failed. It leaves the others running, and nothing can await those any more."""


class Host(Protocol):
    """What the loop leaves to whoever runs it."""

    def start(self, awaitable: Any, name: str | None, context: Context | None, gathering: Gathering | None) -> Any:
        """Make a task."""

    def start_all(self, awaitables: Sequence[Any], gathering: Gathering) -> list[Any]:
        """If these are all different calls, make their futures in one go. Otherwise make none."""

    def suspect(self, gather: Any) -> None:
        """Told of each gather that may be dropped in this turn."""

    def watch(self, gather: Any) -> None:
        """Told of each gather that isn't awaited on the spot."""

    def start_timer(self, timer: "Timer", delay: float) -> None: ...

    def stop_timer(self, timer: "Timer") -> None: ...

    def stop_await(self, number: int) -> None: ...

    def refuse(self, error: HeadraceError) -> NoReturn: ...

    def fail(self, error: HeadraceError) -> None:
        """Refuse the turn once it is over."""


class Task(asyncio.Task[Any]):
    """asyncio keeps tasks in sets. These hash by their number, so a set of them has the same order in every replay."""

    closes_generator = False
    """The loop made it, to run the `finally` of an async generator that was left early."""
    _was_waited_for = False

    def __init__(
        self,
        awaitable: Any,
        loop: "Loop",
        name: str | None,
        context: Context,
        parent: Alertable,
        gathering: Gathering | None,
    ) -> None:
        self._hash = loop.next_hash()
        self._own_loop = loop
        self._parent = parent
        self.gathering = gathering
        self.stays_cancelled = False
        """Its body raised while it was being cancelled. It may clean up, but no `timeout` may let it go on."""
        coroutine = awaitable if type(awaitable) is CoroutineType else _awaited(awaitable)
        super().__init__(coroutine, loop=loop, name=name, context=context)
        self._log_destroy_pending = False

    def __hash__(self) -> int:
        return self._hash

    @property
    def waits_on(self) -> "asyncio.Future[Any] | None":
        return self._fut_waiter  # type: ignore[attr-defined, no-any-return]

    @property
    def failed_unnoticed(self) -> bool:
        """It raised, and nothing has awaited it, asked for its outcome or given it to `asyncio.wait`."""
        return self._log_traceback and not self._was_waited_for

    def add_done_callback(self, fn: Any, /, *, context: Context | None = None) -> None:
        self._was_waited_for |= getattr(fn, "__module__", None) == asyncio.wait.__module__
        super().add_done_callback(fn, context=copy_context() if context is None else context)

    def cancelled(self) -> bool:
        if (cancelled := super().cancelled()) and self.gathering:
            self.gathering.has_raised = True
        return cancelled

    def exception(self) -> BaseException | None:
        """Whoever made the task counts as having met its exception once that has been retrieved."""
        if self.cancelled() or super().exception() is not None:
            self._parent.alerted = self._own_loop.turn
            if self.gathering:
                self.gathering.has_raised = True
        return super().exception()

    def result(self) -> Any:
        self.exception()
        return super().result()

    def cancel(self, msg: Any = None) -> bool:
        """`Outcome.cancel` finds this method's frame on the stack, to learn which task is being cancelled."""
        self._own_loop.has_cancelled = True
        return super().cancel(msg)

    def uncancel(self) -> int:
        return 1 if self.stays_cancelled and self.cancelling() == 1 else super().uncancel()


class _Soon(Struct):
    """Stands in for `asyncio.Handle`, which takes ten times as long to make."""

    _callback: Callable[..., object]
    _args: tuple[Any, ...]
    _context: Context
    _cancelled: bool = False

    def cancel(self) -> None:
        self._cancelled = True

    def cancelled(self) -> bool:
        return self._cancelled


class _Future(asyncio.Future[Any]):
    def __init__(self, loop: "Loop") -> None:
        self._hash = loop.next_hash()
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._hash


class Timer(asyncio.TimerHandle):
    __slots__ = ("number",)
    number: int
    """The number of its await, once that has been appended."""
    # asyncio compares timers by their times, which many of these share.
    __hash__ = object.__hash__
    __eq__ = object.__eq__


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, host: Host, follower: Switching, salt: int) -> None:
        """`salt` spreads the hashes of different runs' tasks, which asyncio keeps in one set."""
        self.now = 0.0
        self.turn = 0
        """How many turns are over."""
        self.has_cancelled = False
        """Whether any task has ever been asked to stop."""
        self.is_unloading = False
        """Its bodies are being unwound, and will be replayed if their run goes on."""
        self._foreign: BaseException | None = None
        """What the thread was handling when it entered the loop."""
        self.host = host
        self.follower = follower
        self._hashes = salt
        self._ready: deque[Any] = deque()
        self._started: dict[Any, Task] = {}
        self._gather: tuple[FrameType | None, Gathering | None] = None, None
        """The latest call of `asyncio.gather`, with its frame."""
        self.gathered: list[Any] = []
        """The futures for that call's remaining arguments, last first. It asks `create_task` for them one by one."""

    def __enter__(self) -> None:
        """Be this thread's loop. The test engine may be called from a task of a real one."""
        outer = asyncio._get_running_loop()
        task = outer and asyncio.current_task(outer)
        if outer and task:
            asyncio._leave_task(outer, task)
        self._outer = outer, task, sys.get_asyncgen_hooks()
        self._foreign = sys.exception()
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(None, self._close_generator)

    def __exit__(self, *_: object) -> None:
        outer, task, hooks = self._outer
        sys.set_asyncgen_hooks(*hooks)
        asyncio._set_running_loop(outer)
        if outer and task:
            asyncio._enter_task(outer, task)

    def run_until_idle(self) -> None:
        ready, follower, passes, left = self._ready, self.follower, 0, len(self._ready)
        while ready:
            if not left:
                if (passes := passes + 1) == _MOST_PASSES:
                    raise HeadraceError("user_code_stuck", _NEVER_WAITS)
                left = len(ready)
            left -= 1
            handle = ready.popleft()
            if not handle._cancelled:
                context = handle._context
                if (strand := context.get(current_strand, follower.strand)) is not follower.strand:
                    follower.switch(strand)
                context.run(handle._callback, *handle._args)
        self._gather = None, None  # Its frame would keep its caller's variables.

    def handling(self) -> BaseException | None:
        """The exception whose `except` or `finally` the running task is in."""
        error = sys.exception()
        return None if error is self._foreign else error

    def fire(self, timer: Timer) -> None:
        self._ready.append(timer)

    def next_hash(self) -> int:
        self._hashes += 1
        return self._hashes

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> _Soon:  # type: ignore[override]
        self._ready.append(handle := _Soon(callback, args, copy_context() if context is None else context))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Timer:  # type: ignore[override]
        timer = Timer(self.now + delay, callback, args, self, context)
        timer.number = -1
        if delay <= 0:
            self.fire(timer)
        elif delay != math.inf:
            self.host.start_timer(timer, delay)
        return timer

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> Timer:  # type: ignore[override]
        return self.call_later(round(when - self.now, 6), callback, *args, context=context)

    def time(self) -> float:
        """Seconds from the first event to the latest, as recorded."""
        return self.now

    def create_future(self) -> "asyncio.Future[Any]":
        return _Future(self)

    def create_task(self, coro: Any, *, name: str | None = None, context: Context | None = None, **_: Any) -> Any:
        if self.gathered:
            return self.gathered.pop()
        caller = sys._getframe(2)  # `gather` and `as_completed` call this through `ensure_future`
        if caller.f_code is _GATHER:
            if caller is not self._gather[0]:
                self._gather = caller, (gathering := Gathering())
                if futures := self.host.start_all(caller.f_locals.get("coros_or_futures", ()), gathering):
                    self.gathered += futures[:0:-1]
                    return futures[0]
            return self.host.start(coro, name, context, self._gather[1])
        if type(coro) is CoroutineType:
            if not self._started:
                self._started = {each: self.host.start(each, None, None, None) for each in _as_completed_has(caller)}
            if task := self._started.pop(coro, None):
                return task
        return self.host.start(coro, name, context, None)

    def get_task_factory(self) -> None:
        """anyio asks before it connects for an HTTP client, and must get far enough to be told of `io_in_flow`."""

    get_debug = bool  # It gives `False`, and sooner than a method would. Every new future asks.

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Do nothing. asyncio only reports exceptions that nobody retrieved, and every replay would log them again."""

    def _timer_handle_cancelled(self, timer: Timer) -> None:
        self.host.stop_timer(timer)

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        """Outside the loop its `finally` must not run at all: there, calling an action would call its function."""
        if asyncio._get_running_loop() is self:
            self.host.start(generator.aclose(), None, None, None).closes_generator = True


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def _as_completed_has(frame: FrameType | None) -> list[Any]:
    """`as_completed` starts coroutines in the order of their addresses. This finds them in the order of the code."""
    while frame and frame.f_globals is vars(asyncio.tasks):
        given = frame.f_locals["fs"] if frame.f_code is asyncio.as_completed.__code__ else None
        if isinstance(given, list | tuple):
            return [each for each in dict.fromkeys(given) if type(each) is CoroutineType]
        frame = frame.f_back
    return []


def io_in_flow(what: str) -> HeadraceError:
    message = (
        f"An async flow can't do I/O, block or use threads (here, `{what}`), because its body is replayed: "
        "move it into an action."
    )
    return HeadraceError("io_in_flow", message)


def _refusing(name: str) -> Callable[..., NoReturn]:
    def refuse(loop: Loop, *_: object, **__: object) -> NoReturn:
        loop.host.refuse(io_in_flow(f"loop.{name}"))

    return refuse


for _name in _REAL_IO.split():
    setattr(Loop, _name, _refusing(_name))
