"""All that one worker has claimed and not yet reported, and whether it may claim more."""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic

from headrace_broker.blobs import Blobs
from headrace_broker.store import Store
from headrace_core.logs import logger
from headrace_core.messages import Done, Failed, Returned
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.executor import Final
from headrace_worker.supervision.status import ProcessStatus
from headrace_worker.tasks.failure_log import FailureLog
from headrace_worker.tasks.outbox import Outbox
from headrace_worker.tasks.start_mark import confirm_start


class Claims:
    """Threads share it without a lock: each change is one operation on a set, a deque or an attribute."""

    def __init__(
        self, store: Store, blobs: Blobs, member: str, max_tasks: int | None, review_code: Callable[[], None]
    ) -> None:
        self.store = store
        self.member = member
        self.log = logger(worker=member)
        self.attempts: set[Attempt] = set()
        self.failures = FailureLog(store, blobs, self.log)
        self._review_code = review_code
        self.outbox = Outbox(store, member, self.log, self._before_reports, self.attempts.difference_update)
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
        self.alone: Attempt | None = None
        """The attempt that has the process to itself, because it is suspected of killing workers."""
        self._solitude = threading.Lock()
        self._verbose = self.log.is_enabled_for(logging.DEBUG)

    @property
    def open(self) -> bool:
        return not (self.draining or self.alone or self.outbox.pause) and self.allowance > 0

    def admit(self, attempt: Attempt) -> bool:
        """Tell the scheduler that an attempt starts now, and find out whether it still may."""
        task = attempt.task
        if task.timeout:
            attempt.deadline = monotonic() + task.timeout
            if self.status:
                self.status.set_deadline(attempt, attempt.deadline)
        return confirm_start(self.store, self.member, attempt)

    def settle(self, attempt: Attempt, report: Final) -> None:
        attempt.ended = True
        if type(report) is Failed:
            self.failures.add(attempt.task, report.failure)
        self.outbox.add(attempt, report)
        if attempt.deadline and self.status:
            self.status.set_deadline(attempt, None)
        if type(report) is Failed:
            attempt.error = None  # Its frames would keep the action's locals until a collection.
        elif self._verbose and type(report) is Done:
            self.log.debug("attempt succeeded", run=report.run, node=attempt.task.node, seconds=report.seconds)
        if attempt is self.alone:
            self.outbox.flush()
            self.alone = None
            self._solitude.release()
            self.wake()

    def hand_back(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self.settle(attempt, Returned(attempt.task.run, attempt.task.id))
        self.outbox.flush()

    def hand_back_prefetched(self, prefetched: deque[Attempt]) -> None:
        taken = []
        with suppress(IndexError):
            while True:
                taken.append(prefetched.popleft())
        self.allowance += len(taken)
        self.hand_back(taken)

    def seclude(self, attempt: Attempt) -> bool:
        """Stop claiming until this attempt is settled. False if another has the process to itself already."""
        if not self._solitude.acquire(False):
            return False
        self.alone = attempt
        return True

    def wake(self) -> None:
        """Make each pool look again at whether it may claim."""
        for wake in self.wakers:
            wake()

    def _before_reports(self) -> None:
        self.failures.flush()
        self._review_code()
