"""An asyncio event loop with no clock and no I/O, so that the same events always make its tasks do the same things."""

import asyncio
import math
import sys
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from types import CoroutineType, FrameType
from typing import Any, NoReturn, Protocol, cast

from headrace_core.errors import HeadraceError

_MOST_PASSES = 100_000
_REAL_IO = (
    "add_reader add_signal_handler add_writer call_soon_threadsafe connect_accepted_socket connect_read_pipe "
    "connect_write_pipe create_connection create_datagram_endpoint create_server create_unix_connection "
    "create_unix_server getaddrinfo getnameinfo run_in_executor sendfile sock_accept sock_connect sock_recv "
    "sock_recv_into sock_recvfrom sock_recvfrom_into sock_sendall sock_sendfile sock_sendto start_tls "
    "subprocess_exec subprocess_shell"
)


class Host(Protocol):
    """What the loop leaves to whoever runs it."""

    def prepare(self, awaitable: Any, context: Context) -> None:
        """A task is about to be made, to run in `context`."""

    def adopt(self, task: "Task") -> None: ...

    def start_timer(self, timer: "Timer", delay: float) -> None: ...

    def stop_timer(self, timer: "Timer") -> None: ...

    def refuse(self, error: HeadraceError) -> NoReturn: ...


class Task(asyncio.Task[Any]):
    """asyncio keeps tasks in sets. These hash by their number, so a set of them has the same order in every replay."""

    def __init__(self, coroutine: Any, loop: "Loop", name: str | None, context: Context) -> None:
        self._hash = loop.next_hash()
        self._own_loop = loop
        self.gather: object = None
        """Stands for the `asyncio.gather` that it belongs to, if any."""
        self._parent = loop.current_task()
        self.alerted: int = loop.alerted()
        """The latest turn in which it met an exception: at an await, or in the result of a task that it made."""
        super().__init__(coroutine, loop=loop, name=name, context=context)
        self._log_destroy_pending = False

    def __hash__(self) -> int:
        return self._hash

    @property
    def waits_on(self) -> "asyncio.Future[Any] | None":
        return self._fut_waiter  # type: ignore[attr-defined, no-any-return]

    def add_done_callback(self, fn: Callable[[Any], object], /, *, context: Context | None = None) -> None:
        if getattr(fn, "__qualname__", "").startswith("gather.<locals>."):
            self.gather = fn
        super().add_done_callback(fn, context=context or copy_context())

    def exception(self) -> BaseException | None:
        if self._parent and (self.cancelled() or super().exception()):
            self._parent.alerted = self._own_loop.turn
        return super().exception()

    def result(self) -> Any:
        self.exception()
        return super().result()

    def cancel(self, msg: Any = None) -> bool:
        self._own_loop.cancelling.append(self)
        try:
            return super().cancel(msg)
        finally:
            self._own_loop.cancelling.pop()


class _Future(asyncio.Future[Any]):
    def __init__(self, loop: "Loop") -> None:
        self._hash = loop.next_hash()
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._hash


class Timer(asyncio.TimerHandle):
    __slots__ = ("number",)
    number: int | None
    """Of its await, once it has been appended."""


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, host: Host, salt: int) -> None:
        """`salt` spreads the hashes of different runs' tasks, which asyncio keeps in one set."""
        self.now = 0.0
        self.turn = 0
        """How many turns are over."""
        self.foreign: BaseException | None = None
        """What the thread was handling when it entered the loop."""
        self.cancelling: list[Task] = []
        """The tasks whose `cancel` is running, outermost first."""
        self._host = host
        self._hashes = salt
        self._ready: deque[asyncio.Handle] = deque()
        self._started: dict[Any, Task] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Be this thread's loop. The test engine may be called from a task of a real one."""
        outer, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        task = outer and asyncio.current_task(outer)
        if outer and task:
            asyncio._leave_task(outer, task)
        asyncio._set_running_loop(self)
        self.foreign = sys.exception()
        sys.set_asyncgen_hooks(None, self._close_generator)
        try:
            yield
        finally:
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(outer)
            if outer and task:
                asyncio._enter_task(outer, task)

    def run_until_idle(self) -> None:
        ready: deque[Any] = self._ready
        for _ in range(_MOST_PASSES):
            if not ready:
                return
            for _ in range(len(ready)):
                handle = ready.popleft()
                if not handle._cancelled:
                    handle._context.run(handle._callback, *handle._args)
        message = "The body keeps yielding, as with `asyncio.sleep(0)`, and never waits. Await the task itself."
        raise HeadraceError("user_code_stuck", message)

    def current_task(self) -> Task | None:
        return cast("Task | None", asyncio.current_task(self))

    def handling(self) -> BaseException | None:
        """The exception whose `except` or `finally` the running task is in."""
        error = sys.exception()
        return None if error is self.foreign else error

    def alerted(self) -> int:
        task = self.current_task()
        return self.turn if self.handling() is not None else task.alerted if task else -1

    def fire(self, timer: Timer) -> None:
        self._ready.append(timer)

    def next_hash(self) -> int:
        self._hashes += 1
        return self._hashes

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Timer:  # type: ignore[override]
        timer = Timer(self.now + delay, callback, args, self, context)
        timer.number = None
        if delay <= 0:
            self.fire(timer)
        elif delay != math.inf:
            self._host.start_timer(timer, delay)
        return timer

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> Timer:  # type: ignore[override]
        return self.call_later(round(when - self.now, 6), callback, *args, context=context)

    def time(self) -> float:
        """Seconds from the first event to the latest, as recorded."""
        return self.now

    def create_future(self) -> "asyncio.Future[Any]":
        return _Future(self)

    def create_task(self, coro: Any, *, name: str | None = None, context: Context | None = None, **_: Any) -> Task:
        if type(coro) is CoroutineType:
            if not self._started and (listed := _given_to_as_completed(sys._getframe(1))):
                self._started = {each: self._start(each, None, None) for each in listed}
            if task := self._started.pop(coro, None):
                return task
        return self._start(coro, name, context)

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Only told of exceptions that nobody retrieved. Every replay would log them again."""

    def _timer_handle_cancelled(self, timer: Timer) -> None:
        self._host.stop_timer(timer)

    def _start(self, awaitable: Any, name: str | None, context: Context | None) -> Task:
        context = copy_context() if context is None else context
        self._host.prepare(awaitable, context)
        task = Task(awaitable if type(awaitable) is CoroutineType else _awaited(awaitable), self, name, context)
        self._host.adopt(task)
        return task

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        """Outside the loop its `finally` must not run at all: there, calling an action would call its function."""
        if asyncio._get_running_loop() is self:
            self._start(generator.aclose(), None, None)


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def _given_to_as_completed(frame: FrameType | None) -> list[Any]:
    """`as_completed` starts coroutines in the order of their addresses. This finds them in the order of the code."""
    while frame and frame.f_globals is vars(asyncio.tasks):
        if frame.f_code.co_name == "as_completed" and isinstance(given := frame.f_locals["fs"], list | tuple):
            return [each for each in dict.fromkeys(given) if type(each) is CoroutineType]
        frame = frame.f_back
    return []


def _refusing(name: str) -> Callable[..., NoReturn]:
    def refuse(loop: Loop, *_: object, **__: object) -> NoReturn:
        message = (
            f"An async flow can't do I/O or use threads (here, `loop.{name}`), because its body is replayed: "
            "move it into an action."
        )
        loop._host.refuse(HeadraceError("io_in_flow", message))

    return refuse


for _name in _REAL_IO.split():
    setattr(Loop, _name, _refusing(_name))
