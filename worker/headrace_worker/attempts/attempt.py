"""One task in one process: what its action sees as `hr.context()`, and the means to stop it."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, ExitStack
from datetime import datetime
from functools import partial
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from weakref import WeakSet

from headrace_broker.blobs import Blobs
from headrace_broker.store import Store
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import failure
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.timetable import tick_datetime
from headrace_core.identity import node_key
from headrace_core.logs import action_logger
from headrace_core.messages import AboutTask, Failed, Task
from headrace_core.values import blobs_in
from headrace_core.values.display.masking import Masker
from headrace_core.values.encoding.lone_bytes import Encoded
from headrace_worker.attempts import log_secrets
from headrace_worker.attempts.batches import BatchAttempt
from headrace_worker.attempts.cleanup import is_awaiting_cleanup, is_cleaning_up
from headrace_worker.attempts.directory import Directory
from headrace_worker.attempts.forks import exit_child
from headrace_worker.attempts.frames import top_frame
from headrace_worker.attempts.store_waits import StoreWaits
from headrace_worker.files.workspaces import AttemptFolder

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

T = TypeVar("T")
Progress = tuple[float, float | None]
Ending = tuple[Any, BaseException | None]
"""What a coroutine returned, or raised."""

_CLEANUP_SECONDS = 10.0
"""The longest that stopping an attempt is put off because it is cleaning up."""
_CLEANUP_LOOK_SECONDS = 0.01
_BLOCKING_SECONDS = 0.5
"""A coroutine that hasn't yielded this long after its timeout is interrupted as a plain action is."""
_making_folder = threading.Lock()


class AttemptTimedOut(BaseException):
    """Raised in the thread of an attempt that is past its timeout. `except Exception` doesn't swallow it."""


class Host(NamedTuple):
    """The app and the store that an attempt runs under, which `app.client` uses inside it."""

    app: Registry
    store: Store
    emit: Callable[["Attempt", object], bytes]
    given_secrets: log_secrets.GivenSecrets
    member: str


class Attempt:
    # Defaults on the class, so that a trivial task pays for none of them.
    deadline: float | None = None
    """When its timeout ends, by the clock of `own_time`."""
    store_waits: StoreWaits | None = None
    """Set once it has found its store away."""
    time_limit: float | None = None
    """Seconds, if middleware has set one. Unlike the task's timeout, the scheduler knows nothing of it."""
    native_thread = 0
    """The system's id for the thread that runs it. Set only if it has a timeout or is irreversible."""
    intended = False
    """For its `Started`."""
    on_loop = False
    is_message = False
    """It is for a Dramatiq actor, whose broker makes the report."""
    deferred: tuple[Callable[[list[Any]], None], Any] | None = None
    """A write that must come before its report: a function that makes many such writes, and this one."""
    is_logged = False
    """Its actor raised, and Dramatiq has logged that as the actor's options ask."""
    has_neighbours = True
    """False in the test engine, which runs one attempt at a time."""
    directory: Directory | None = None
    """Set once the action has called `os.chdir`."""
    forked = False
    """True only in a child process that the action has forked."""
    storing = False
    """The action has returned in time, and its result is on its way to the store."""
    reported_clock = (False, 0.0)
    abandoned = False
    """Its worker has stopped, and will send no report for it."""
    last_report: AboutTask | None = None
    """Kept only for the task of a direct run."""
    read_tick = False
    """The action has asked for its tick, which no cache key covers."""
    announced = False
    """Whether the scheduler has been told that it started."""
    cancelled = False
    interrupted = 0.0
    """When its timeout was noticed."""
    put_off = 0.0
    """When stopping it was last put off because it was cleaning up."""
    cut_cleanup = False
    """Its timeout was raised while it cleaned up, so it may have left a lock held."""
    stuck = False
    """It outlasted its interruption, and has been given up on."""
    error: BaseException | None = None
    last_progress: Progress | None = None
    reported_progress: Progress | None = None
    emitted = 0
    emitted_and_sent = 0
    fetched: dict[str, bytes] | None = None
    """By digest, blobs of its arguments that were read when it was claimed."""
    blob_refs: frozenset[str] = frozenset()
    unstored: tuple[str, bytes] | None = None
    """The digest and contents of its result's blob, if that is left for the outbox to store."""
    hashing_seconds = 0.0
    """How long that digest took. Hashing lets go of the interpreter, so this includes waiting for other threads."""
    changes = b""
    folder: AttemptFolder | None = None
    batch: BatchAttempt | None = None
    masker: Masker | None = None
    """Set if its failure must lose its secrets here, because no later reader could find them all."""
    _large_arguments: object = None
    """The arguments that the action was given, if some of them came from blobs."""
    starts: object = None
    """The client's count of the runs that the action has started. It stays `None` unless it starts one."""
    _log_masker: Masker | None = None
    _waiter: "asyncio.Task[Any] | None" = None
    _subtasks: "WeakSet[asyncio.Task[Any]] | None" = None
    _cancelled_at = 0.0
    _raised = False
    _thread: int | None = None
    _guard: "threading.Lock | None" = None

    def __init__(self, task: Task) -> None:
        self.task = task
        self.began = 0.0
        """On the monotonic clock. 0 until a slot takes it."""
        self.host: Host | None = None
        self.left_action = False
        """The action has returned or raised."""
        self.ended = False
        """Its report has been made."""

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
    def tick(self) -> datetime | None:
        self.read_tick = True
        return tick_datetime(self.task.tick) if self.task.tick else None

    @property
    def workspace(self) -> Path:
        with _making_folder:  # Several of the action's threads may ask at once.
            if self.folder is None:
                if self.left_action:
                    raise HeadraceError("outside_action", "The attempt has ended, so it has no workspace any more.")
                self.folder = AttemptFolder()
            return self.folder.path

    @property
    def log(self) -> "FilteringBoundLogger":
        return action_logger(lambda: self.log_masker, run=self.task.run, node=self.task.node, attempt=self.task.attempt)

    @property
    def log_masker(self) -> Masker:
        """Made for its first log line. Until its run's secrets are known, all its arguments count as secrets."""
        if self._log_masker is None:
            own = partial(log_secrets.in_arguments, self.task, self._large_arguments)
            self._log_masker = Masker(partial(own, self.task.given_secrets))
            if self.task.given_secrets and self.host:
                given = self.host.given_secrets.of(self.task)
                if given is not None:
                    self._log_masker = Masker(lambda: given.union(own()))
        return self._log_masker

    def note_large_arguments(self, arguments: object) -> None:
        """A line that was logged while they were being loaded has left a masker that doesn't know them."""
        self._large_arguments, self._log_masker = arguments, None

    @property
    def has_spoken(self) -> bool:
        """Whether a scheduler hears of it before its last report."""
        return bool(self.announced or self.emitted or self.last_progress)

    @property
    def blocks_loop(self) -> bool:
        """Whether the event loop is in its coroutine at this moment."""
        waiter = self._waiter
        return waiter is not None and asyncio.current_task(waiter.get_loop()) is waiter

    @property
    def clock(self) -> tuple[bool, float]:
        """Whether its timeout's clock is stopped for the store, and for how many seconds it was stopped before."""
        waiting, waited = self.store_waits.state() if self.store_waits else (False, 0.0)
        return waiting or self.storing, waited

    def own_time(self, now: float) -> float:
        """A monotonic time, less what it has spent waiting for the store."""
        return now - self.store_waits.seconds(now) if self.store_waits else now

    def is_past_deadline(self, now: float) -> bool:
        deadline = self.deadline
        return deadline is not None and self.own_time(now) >= deadline

    def waiting_for_store(self, since: float) -> AbstractContextManager[None]:
        waits: StoreWaits = self.store_waits or vars(self).setdefault("store_waits", StoreWaits())
        return waits.waiting(since)

    def progress(self, done: float, total: float | None = None) -> None:
        self.last_progress = (float(done), None if total is None else float(total))

    def emit(self, value: object) -> None:
        self._emitting_host().emit(self, value)

    def emit_and_copy(self, value: object) -> object:
        """Gives the value as it was emitted, whatever the action does to it afterwards."""
        host = self._emitting_host()
        data = host.emit(self, value)
        return value if type(value) in (str, bytes, int, float) else host.app.values.decode(data)

    def _emitting_host(self) -> Host:
        if self.left_action or self.forked or not self.host:
            message = "Only the action's own process can emit, and only until the action ends. Emit before returning."
            raise HeadraceError("outside_action", message)
        return self.host

    def item(self, index: int) -> AbstractContextManager[None]:
        if self.batch is None:
            message = f"{self.task.action!r} isn't a batch, so it has no items. Remove `hr.context().item(...)`."
            raise HeadraceError("invalid_usage", message)
        return self.batch.item(index)

    def despite_outages(self, operation: Callable[..., T], *args: Any) -> T:
        """Retry an operation while the store is away. An outage isn't the attempt's failure, nor its time.

        Cancelling ends the wait only before the action has run. Afterwards its result may be all that tells what it
        did, so it is kept until it can be stored, and no timeout applies any more.
        """
        if self.left_action and not self.interrupted:
            self.storing, self.deadline, self.time_limit = True, None, None
        backoff, since = Backoff(), time.monotonic()
        with ExitStack() as wait:
            while True:
                try:
                    return operation(*args)
                except HeadraceError as error:
                    if not is_outage(error) or self.abandoned or (self.cancelled and not self.storing):
                        raise
                if not backoff.pause:
                    wait.enter_context(self.waiting_for_store(since))
                time.sleep(backoff.next())

    def keep_blob(self, blobs: Blobs, data: Encoded) -> bytes:
        """As `Blobs.keep`, through any outage. Its report will list the blobs that the value needs."""
        reference = self.despite_outages(blobs.keep, data)
        self.blob_refs |= {digest for digest, _ in blobs_in(reference)}
        return reference

    def contained(self, call: Callable[[], T]) -> T:
        """Call the action's code. A forked child ends here, and the thread returns to the worker's directory."""
        try:
            value = call()
        except BaseException as error:
            if self.forked:
                exit_child(error)
            raise
        finally:
            if self.directory:
                self.directory.leave()
        if self.forked:
            exit_child(None)
        return value

    def leave_action(self) -> None:
        self.left_action = True
        if self.directory:
            self.directory.close()
            self.directory = None

    def adopt(self, subtask: "asyncio.Task[Any]") -> None:
        if self._subtasks is None:
            self._subtasks = WeakSet()
        self._subtasks.add(subtask)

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
            ending: Ending = await coroutine, None
        except BaseException as error:
            ending = None, error
        self._waiter = None
        if self.forked:
            exit_child(ending[1])
        return ending

    def cancel(self) -> None:
        """Ask it to stop. A coroutine is cancelled, once it isn't cleaning up."""
        self.cancelled = True
        self._cancelled_at = time.monotonic()
        if waiter := self._waiter:
            waiter.get_loop().call_soon_threadsafe(self._cancel_waiter)

    def interrupt(self, raise_in: Callable[[int, type[BaseException]], None], loop_thread: int | None) -> None:
        """Stop it for its timeout. Call it again until the attempt ends, since it waits for a safe moment."""
        if not self.interrupted:
            self.interrupted = time.monotonic()
            self.cancel()
        if self._raised:
            return
        if self._waiter:
            if loop_thread and time.monotonic() - self.interrupted > _BLOCKING_SECONDS:
                self._raise_if_safe(raise_in, loop_thread, lambda: self.blocks_loop)
        elif self._guard:
            with self._guard:
                if self._thread:
                    self._raise_if_safe(raise_in, self._thread, lambda: True)

    def timed_out(self) -> Failed:
        task = self.task
        timeout = min(limit for limit in (task.timeout, self.time_limit) if limit)
        option = "`timeout`" if timeout == task.timeout else "the `TimeLimit`"
        message = f"Action {task.action!r} ran past its timeout of {timeout:g} s. Raise {option}, or do less."
        why = failure("attempt_timed_out", message, timeout=timeout)
        return Failed(task.run, task.id, why, time.monotonic() - self.began)

    def _raise_if_safe(
        self, raise_in: Callable[[int, type[BaseException]], None], thread: int, is_running: Callable[[], bool]
    ) -> None:
        if not (top := top_frame(thread)):
            return
        position = top.f_lasti
        stack = list(takewhile(lambda entry: entry[0].f_code not in _ENTRY_POINTS, walk_stack(top)))
        if not (stack and is_running()) or (is_cleaning_up(stack) and self._may_put_off(self.interrupted)):
            return
        # Reading the source may have let the thread move on.
        if top_frame(thread) is top and top.f_lasti == position:
            self._raised = True
            raise_in(thread, AttemptTimedOut)

    def _cancel_waiter(self) -> None:
        if not (waiter := self._waiter):
            return
        cleaning = any(is_awaiting_cleanup(task.get_coro()) for task in (waiter, *(self._subtasks or ())))
        if cleaning and self._may_put_off(self._cancelled_at):
            waiter.get_loop().call_later(_CLEANUP_LOOK_SECONDS, self._cancel_waiter)
        else:
            waiter.cancel()

    def _may_put_off(self, since: float) -> bool:
        self.put_off = time.monotonic()
        return self.put_off - since < _CLEANUP_SECONDS


_ENTRY_POINTS = (Attempt.interruptibly.__code__, Attempt.awaited.__code__)
"""The frames beyond these are the worker's own."""

Admit = Callable[[Attempt], bool]
"""Asked just before an attempt with a timeout or a mark starts. If it says no, the task goes back."""
Wait = Callable[[Coroutine[Any, Any, Ending]], Ending]
"""Runs a coroutine to its end, for a thread that has no event loop."""
Offload = Callable[..., Awaitable[Any]]
"""Calls a function that may block, for a coroutine that must not."""
