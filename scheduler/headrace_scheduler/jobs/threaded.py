"""Carries out jobs so that no run waits long for another's.

Most of the user's functions take microseconds, less than handing them to another thread would. So the stepping thread
calls them itself. If one doesn't return within 50 ms, that thread is left to finish it, and a new thread takes over the
scheduler's loop. Code that has been slow goes straight to other threads from then on, and so does all work on blobs.
"""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from time import perf_counter

from headrace_broker.blobs import Blobs
from headrace_core.backoff import Backoff
from headrace_core.current_run import CurrentRun
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import failure_of
from headrace_core.values import blobs_in
from headrace_scheduler.jobs.runner import Runner
from headrace_scheduler.jobs.slow_jobs import SlowJobs
from headrace_scheduler.jobs.transfers import Transfers, to_load
from headrace_scheduler.jobs.user_code import STUCK, Interruption, Loader, UserCode
from headrace_scheduler.jobs.visits import LOOK_SECONDS, Superseded, Visits
from headrace_scheduler.machine.instructions import Apply, Job, NodeError, Transfer

_QUICK_SECONDS = 0.001
"""A call that takes less is ordinary load, and not slow code."""
_STEP_SECONDS = 0.025
"""What one step may spend on other calls. The code that takes it past this counts as slow, until it is seen quick."""
_MOST_SECONDS = 0.075
"""Once a step has spent this much, all its other jobs go to other threads."""
_MOST_HUNG = 64
_MOST_SLOW_CODES = 10_000


class _NeedsBlob(Interruption):
    def __init__(self, value: bytes) -> None:
        self.blobs = blobs_in(value)


class ThreadedRunner(Runner):
    def __init__(self, code: UserCode, blobs: Blobs, current_run: CurrentRun, wake: Callable[[], None]) -> None:
        """`wake` makes the loop take a step soon."""
        super().__init__(code, blobs)
        self._wake = wake
        self._woken = False
        self._context = copy_context()
        """What the app set while it was imported, such as the decimal context, holds in every thread."""
        self._closed = threading.Event()
        self._visits = Visits(current_run)
        self._transfers = Transfers(blobs, self._transferred, self._closed)
        self._slow_jobs = SlowJobs()
        self._pooled: set[Job] = set()
        """The jobs that have come out of `_slow_jobs`, and are under way."""
        self._slow_code: set[Hashable] = set()
        self._spent = 0.0

    def drive(self, loop: Callable[[], None]) -> None:
        """Run the scheduler's loop in a thread until it returns, and watch over the user's code meanwhile.

        `loop` may be left at any call of `start`, and is then called again, in another thread.
        """
        ended: Future[None] = Future()

        def lead() -> None:
            try:
                loop()
                ended.set_result(None)
            except Superseded:
                return
            except BaseException as error:
                ended.set_exception(error)
            self._closed.set()
            self._visits.busy.set()

        self._spawn("headrace-stepper", lead)
        try:
            while not self._closed.wait(LOOK_SECONDS):
                if self._look():
                    self._spawn("headrace-stepper", lead)
                if not self._closed.is_set():
                    self._visits.busy.wait(1)
        finally:
            self._closed.set()
            self._transfers.close()
        ended.result()

    def begin_step(self) -> None:
        self._spent, self._woken = 0, False

    def start(self, job: Job) -> bool:
        if isinstance(job.instruction, Transfer):
            self._transfers.submit(job, to_load(job))
            return False
        if self._spent > _MOST_SECONDS or (self._slow_code and _code_of(job) in self._slow_code):
            return self._send_off(job)

        def load(digest: str, value: bytes) -> bytes:
            if digest not in job.blobs:
                raise _NeedsBlob(value)
            return job.blobs[digest]

        began, needed = perf_counter(), None
        visit = self._visits.enter(job, stepping=True)
        try:
            self.perform(job, load)
        except _NeedsBlob as error:
            needed = error.blobs
        finally:
            self._visits.leave(visit)
        if needed is not None and not job.fetched and self._transfers.share_a_trip(needed):
            job.fetched = True
            self._transfers.submit(job, needed)
        elif needed is not None:
            self._send_off(job)
        elif not visit.stepping:
            self._deliver(job)
        if not visit.stepping:
            raise Superseded
        if (took := perf_counter() - began) > _QUICK_SECONDS:
            self._charge(job, took)
        return needed is None

    def perform(self, job: Job, load: Loader) -> None:
        """`load` never raises an outage. So one that gets here is the function's own failure, and would recur."""
        try:
            super().perform(job, load)
        except HeadraceError as error:
            job.error = NodeError(failure_of(error))

    def _charge(self, job: Job, seconds: float) -> None:
        self._spent += seconds
        if self._spent > _STEP_SECONDS:
            if len(self._slow_code) > _MOST_SLOW_CODES:
                self._slow_code.clear()
            self._slow_code.add(_code_of(job))

    def _look(self) -> bool:
        """Tells whether the loop needs a new thread."""
        detached, hung = self._visits.look()
        for job in hung:
            job.error = NodeError(STUCK)
            self._deliver(job)
            if job in self._pooled:
                self._spawn("headrace-user-code", self._serve, job)
        if len(self._visits.hung) > _MOST_HUNG:
            message = f"Over {_MOST_HUNG} threads are stuck in bodies or `apply` functions, so this process must end."
            raise HeadraceError("user_code_stuck", message)
        if detached:
            self._charge(detached, 2 * LOOK_SECONDS)
        return detached is not None

    def _send_off(self, job: Job) -> bool:
        if self._slow_jobs.add(job):
            self._spawn("headrace-user-code", self._serve, None)
        return False

    def _serve(self, job: Job | None) -> None:
        while not self._closed.is_set():
            if job:
                self._pooled.discard(job)
            if not (job := self._slow_jobs.next(after=job)):
                return
            self._pooled.add(job)
            if job.askers:
                self._perform_patiently(job)

    def _perform_patiently(self, job: Job) -> None:
        visit, began = self._visits.enter(job, stepping=False), perf_counter()

        def load(digest: str, _: bytes) -> bytes:
            nonlocal visit
            self._visits.leave(visit)  # the time that the blob store takes isn't the function's
            try:
                return job.blobs.get(digest) or self._load_through_outages(digest)
            finally:
                visit = self._visits.enter(job, stepping=False)

        try:
            self.perform(job, load)
        finally:
            self._visits.leave(visit)
        if perf_counter() - began < _QUICK_SECONDS:
            self._slow_code.discard(_code_of(job))
        self._deliver(job)

    def _load_through_outages(self, digest: str) -> bytes:
        backoff = Backoff(longest=2)
        while True:
            try:
                return self.blobs.load(digest)
            except HeadraceError as error:
                if not is_outage(error):
                    raise
            if self._closed.wait(backoff.next()):
                raise Superseded

    def _transferred(self, jobs: list[Job]) -> None:
        for job in jobs:
            (self.answered if isinstance(job.instruction, Transfer) else self.resumable).append(job)
        self._wake_once()

    def _deliver(self, job: Job) -> None:
        self.answered.append(job)
        self._wake_once()

    def _wake_once(self) -> None:
        if not self._woken and not self._closed.is_set():
            self._woken = True
            self._wake()

    def _spawn(self, name: str, work: Callable[..., None], *arguments: object) -> None:
        def main() -> None:
            with suppress(Superseded):
                work(*arguments)

        threading.Thread(target=self._context.copy().run, args=(main,), name=name, daemon=True).start()


def _code_of(job: Job) -> Hashable:
    """What a job has in common with the others that are likely to take as long."""
    instruction, round = job.instruction, job.round
    return round.flow, round.graph.nodes[instruction.node].id if type(instruction) is Apply else type(instruction)
