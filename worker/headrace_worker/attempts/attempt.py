"""One task in one process: what its action sees as `hr.context()`, and the means to stop it."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from headrace_broker.store import Store
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import failure
from headrace_core.flow.declarations.registry import Registry
from headrace_core.identity import node_key
from headrace_core.logs import logger
from headrace_core.messages import Failed, Task
from headrace_worker.files.workspaces import AttemptFolder

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

T = TypeVar("T")
Ending = tuple[Any, BaseException | None]
"""What a coroutine returned, or raised."""


class AttemptTimedOut(BaseException):
    """Raised in the thread of an attempt that is past its timeout. `except Exception` doesn't swallow it."""


class Host(NamedTuple):
    """The app and the store that an attempt runs under, which `app.client` uses inside it."""

    app: Registry
    store: Store


class Attempt:
    # Defaults on the class, so that a trivial task pays for none of them.
    began = 0.0
    """On the monotonic clock. 0 until a slot takes it."""
    deadline: float | None = None
    ended = False
    announced = False
    """Whether the scheduler has been told that it started."""
    cancelled = False
    interrupted = 0.0
    """When it was interrupted for its timeout."""
    stuck = False
    """It outlasted its interruption, and has been given up on."""
    error: BaseException | None = None
    last_progress: tuple[float, float | None] | None = None
    reported_progress: tuple[float, float | None] | None = None
    blob_refs: frozenset[str] = frozenset()
    changes = b""
    folder: AttemptFolder | None = None
    host: Host | None = None
    starts: object = None
    """The client's count of the runs that the action has started. It stays `None` unless it starts one."""
    _waiter: "asyncio.Task[Any] | None" = None
    _thread: int | None = None
    _guard: "threading.Lock | None" = None

    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    def run_id(self) -> str:
        return self.task.run

    @property
    def node_id(self) -> str:
        return self.task.node

    @property
    def attempt(self) -> int:
        return self.task.attempt

    @property
    def idempotency_key(self) -> str:
        return self.task.key or node_key(self.task.owner, self.task.node)

    @property
    def workspace(self) -> Path:
        if self.folder is None:
            self.folder = AttemptFolder()
        return self.folder.path

    @property
    def log(self) -> "FilteringBoundLogger":
        return logger(run=self.task.run, node=self.task.node, attempt=self.task.attempt)

    def progress(self, done: float, total: float | None = None) -> None:
        self.last_progress = (float(done), None if total is None else float(total))

    def despite_outages(self, operation: Callable[..., T], *args: Any) -> T:
        """Outlast an outage of the store, which is no fault of the action's, for as long as the result is wanted."""
        pause = 0.02
        while True:
            try:
                return operation(*args)
            except HeadraceError as error:
                if not is_outage(error) or self.cancelled:
                    raise
            time.sleep(pause)
            pause = min(pause * 2, 0.5)

    def interruptibly(self, call: Callable[[], T]) -> T:
        """Make a call that `interrupt` may break. The exception never arrives after this has ended."""
        self._guard = guard = threading.Lock()
        try:
            self._thread = threading.get_ident()
            return call()
        finally:
            with guard:
                self._thread = None

    async def awaited(self, coroutine: Coroutine[Any, Any, Any]) -> Ending:
        """Await a coroutine that `cancel` may cancel. Nothing escapes, since `SystemExit` would stop the loop."""
        self._waiter = asyncio.current_task()
        try:
            if self.cancelled:
                coroutine.close()
                raise asyncio.CancelledError
            return await coroutine, None
        except BaseException as error:
            return None, error
        finally:
            self._waiter = None

    def cancel(self) -> None:
        self.cancelled = True
        if waiter := self._waiter:
            waiter.get_loop().call_soon_threadsafe(self._cancel_waiter)

    def interrupt(self, raise_in: Callable[[int, type[BaseException]], None]) -> None:
        self.interrupted = time.monotonic()
        self.cancel()
        if self._guard:
            with self._guard:
                if self._thread:
                    raise_in(self._thread, AttemptTimedOut)

    def timed_out(self) -> Failed:
        task = self.task
        message = f"Action {task.action!r} ran past its timeout of {task.timeout:g} s. Raise `timeout`, or do less."
        why = failure("attempt_timed_out", message, timeout=task.timeout)
        return Failed(task.run, task.id, why, time.monotonic() - self.began)

    def _cancel_waiter(self) -> None:
        if self._waiter:
            self._waiter.cancel()


Admit = Callable[[Attempt], bool]
"""Asked just before an attempt with a timeout or a mark starts. If it says no, the task goes back."""
Wait = Callable[[Coroutine[Any, Any, Ending]], Ending]
"""Runs a coroutine to its end, for a thread that has no event loop."""
Offload = Callable[..., Awaitable[Any]]
"""Calls a function that may block, for a coroutine that must not."""
