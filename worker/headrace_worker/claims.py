"""All that one worker has claimed and not yet reported, and whether it may claim more."""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from headrace_broker.blobs import Blobs
from headrace_broker.store import Store
from headrace_core import names, records
from headrace_core.errors import HeadraceError
from headrace_core.logs import logger
from headrace_core.messages import Done, Failed, Lost, Returned, Started
from headrace_worker.attempt import Attempt
from headrace_worker.execution import Final
from headrace_worker.failure_log import FailureLog
from headrace_worker.outbox import Outbox, addressed
from headrace_worker.tether import Tether

if TYPE_CHECKING:
    from headrace_worker.intake import Intake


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
        self.intakes: list[Intake] = []
        self.tether: Tether | None = None
        self.stirred = threading.Event()
        """Set by each claim, so that housekeeping can sleep while there is none."""
        self.has_claimed = False
        """Whether any task has come yet."""
        self.draining = False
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
        task, store = attempt.task, self.store
        if task.timeout:
            attempt.deadline = monotonic() + task.timeout
            if self.tether:
                self.tether.set_deadline(attempt, attempt.deadline)
        started = addressed(Started(task.run, task.id, self.member), final=False)
        try:
            if not store.report(self.member, [started], confirm=task.marked)[0]:
                return False
            if task.marked and task.role == "call":
                (halt,) = store.read([names.run_record(task.run)], records.HALT)
                if halt is not None or store.aborted(self.member, [task.id]):
                    return False
        except HeadraceError as error:
            self.log.warning("start not confirmed", run=task.run, node=task.node, error=str(error))
            return False
        attempt.announced = True
        return True

    def settle(self, attempt: Attempt, report: Final | Lost) -> None:
        attempt.ended = True
        if type(report) is Failed:
            self.failures.add(attempt.task, report.failure)
        self.outbox.add(attempt, report)
        if attempt.deadline and self.tether:
            self.tether.set_deadline(attempt, None)
        if type(report) is Failed:
            attempt.error = None  # Its frames would keep the action's locals until a collection.
        elif self._verbose and type(report) is Done:
            self.log.debug("attempt succeeded", run=report.run, node=attempt.task.node, seconds=report.seconds)
        if attempt is self.alone:
            self.outbox.flush()
            self.alone = None
            self._solitude.release()
            self.rouse()

    def hand_back(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self.settle(attempt, Returned(attempt.task.run, attempt.task.id))
        self.outbox.flush()

    def hand_back_held(self, held: deque[Attempt]) -> None:
        taken = []
        with suppress(IndexError):
            while True:
                taken.append(held.popleft())
        self.allowance += len(taken)
        self.hand_back(taken)

    def seclude(self, attempt: Attempt) -> bool:
        """Stop claiming until this attempt is settled. False if another has the process to itself already."""
        if not self._solitude.acquire(False):
            return False
        self.alone = attempt
        return True

    def rouse(self) -> None:
        """Make each intake look again at whether it may claim."""
        for intake in self.intakes:
            intake.rouse()

    def _before_reports(self) -> None:
        self.failures.flush()
        self._review_code()
