"""All that one worker has claimed and not yet reported, and whether it may claim more."""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from headrace_broker.batch import Report
from headrace_broker.blobs import Blobs
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.logs import logger
from headrace_core.messages import BatchDone, Done, Failed, Lost, Returned
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.executor import Final
from headrace_worker.supervision.status import ProcessStatus
from headrace_worker.tasks.deques import pop_all
from headrace_worker.tasks.failure_log import FailureLog
from headrace_worker.tasks.outbox import Answered, Outbox, addressed
from headrace_worker.tasks.start_mark import confirm_start


class Claims:
    """Threads share it without a lock: each change is one operation on a set, a deque or an attribute."""

    def __init__(
        self, store: Store, blobs: Blobs, member: str, max_tasks: int | None, review_code: Callable[[], None]
    ) -> None:
        self.store = store
        self.blobs = blobs
        self.member = member
        self.log = logger(worker=member)
        self.attempts: set[Attempt] = set()
        self.failures = FailureLog(store, blobs, self.log)
        self._review_code = review_code
        self.outbox = Outbox(
            store, blobs, member, self.log, self._before_reports, self.attempts.difference_update, self.wake
        )
        self.wakers: list[Callable[[], None]] = []
        """One for each pool."""
        self.status: ProcessStatus | None = None
        self.activity = threading.Event()
        """Set by each claim, so that housekeeping can sleep while there is none."""
        self.has_claimed = False
        """Whether any task has come yet."""
        self.draining = False
        self.allow_volatile = False
        self.allowance: float = max_tasks or math.inf
        """How many more tasks the process may take in its life."""
        self.damage = ""
        """What an attempt has done to the process that only replacing it can mend."""
        self.crashed = ""
        """The name of a vital thread that has died, if one has."""
        self._verbose = self.log.is_enabled_for(logging.DEBUG)

    @property
    def open(self) -> bool:
        return not (self.draining or self.outbox.backoff.pause) and self.allowance > 0

    def admit(self, attempt: Attempt) -> bool:
        """Tell the scheduler that an attempt starts now, and find out whether it still may."""
        task = attempt.task
        if task.timeout:
            attempt.deadline = monotonic() + task.timeout
            vars(attempt).pop("store_waits", None)  # Its timeout starts here, so earlier waits don't lengthen it.
        if self.status:
            self.status.add_attempt(attempt, attempt.native_thread, attempt.deadline or math.inf, task.marked)
        return confirm_start(self.store, self.member, attempt)

    def settle(self, attempt: Attempt, report: Final, asks: tuple[Report, Answered] | None = None) -> None:
        """`asks` is for `Outbox.ask`, which then takes the place of the plain report."""
        if type(report) is Failed:
            self.failures.add(attempt, report)
        elif type(report) is BatchDone:
            for failed in (each for each in report.results if isinstance(each, Failed)):
                self.failures.add(attempt, failed)
        if asks:
            self.outbox.ask(attempt, *asks)
        else:
            self.outbox.add(attempt, report)
        attempt.ended = True
        if attempt.native_thread and self.status:
            self.status.remove_attempt(attempt, attempt.native_thread)
        if type(report) is Failed:
            if attempt.error is not None:
                # Its frames would keep the action's locals until a collection, and often the error is one of those.
                attempt.error.__traceback__, attempt.error = None, None
            if attempt.cut_cleanup:
                self.log.warning("a timeout cut an action's cleanup short", run=report.run, node=attempt.task.node)
                self.damage = "a timeout cut a cleanup short"
        elif self._verbose and type(report) is Done:
            self.log.debug("attempt succeeded", run=report.run, node=attempt.task.node, seconds=report.seconds)

    def hand_back(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self.settle(attempt, Returned(attempt.task.run, attempt.task.id))
        self.activity.set()  # If this write fails, housekeeping repeats it.
        self.outbox.flush()

    def hand_back_prefetched(self, prefetched: deque[Attempt]) -> None:
        taken = pop_all(prefetched)
        self.allowance += len(taken)
        self.hand_back(taken)

    @contextmanager
    def vital(self, name: str, running: Callable[[], Iterable[Attempt]] = tuple) -> Iterator[None]:
        """Surrounds the work of a thread that must not die. `running` gives the attempts that would die with it."""
        try:
            yield
        except BaseException:
            self.crash(name, running())

    def crash(self, name: str, running: Iterable[Attempt] = (), *, cause: str = "") -> None:
        """The worker drains, and then fails. Give a `cause` unless an exception is being handled."""
        self.log.error("a vital thread is lost", thread=name, **({"cause": cause} if cause else {"exc_info": True}))
        self.crashed = name
        self.draining = True
        self.lose(running)

    def lose(self, attempts: Iterable[Attempt]) -> None:
        """For a worker that drains: report attempts that will never end, and stop waiting for them."""
        if lost := [attempt for attempt in attempts if not attempt.ended]:
            self._report_lost(attempt.task.id for attempt in lost)
            self.attempts.difference_update(lost)

    def lose_unstarted(self) -> None:
        """A thread that died may have been claiming tasks, or have taken one that it never started."""
        self.lose(attempt for attempt in self.attempts.copy() if not attempt.began)
        known = {attempt.task.id for attempt in self.attempts.copy()}
        with suppress(HeadraceError):
            self._report_lost(self.store.claims(self.member).keys() - known)

    def _report_lost(self, tasks: Iterable[bytes]) -> None:
        if reports := [addressed(Lost(names.task_run(task), task)) for task in tasks]:
            with suppress(HeadraceError):  # The end of the lease reports them too.
                self.store.report_lost(self.member, reports)

    def wake(self) -> None:
        """Make each pool look again at whether it may claim."""
        for wake in self.wakers:
            wake()

    def _before_reports(self) -> None:
        self.failures.flush()
        self._review_code()
