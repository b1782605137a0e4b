"""Makes large plans in a thread of their own, so that the runs beside them keep moving."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic

from headrace_core.current_run import CurrentRun
from headrace_scheduler.machine.step import Planning
from headrace_scheduler.watchdog import watched

_UNCLAIMED_SECONDS = 60.0
"""A plan that no one has come for belongs to a run that was cancelled, or has moved to another scheduler."""


class Planner:
    """Jobs go by the holder of the round that they plan. The thread exists only while there are some."""

    def __init__(self) -> None:
        self._thread: ThreadPoolExecutor | None = None
        self._jobs: dict[str, tuple[Future[Planning], float]] = {}

    def __contains__(self, round: str) -> bool:
        return round in self._jobs

    def begin(self, round: str, make: Callable[[CurrentRun], Planning]) -> None:
        def job() -> Planning:
            with watched(beacon := CurrentRun()):
                return make(beacon)

        self._thread = self._thread or ThreadPoolExecutor(1, "headrace-planner")
        self._jobs[round] = self._thread.submit(job), monotonic()

    def collect(self, round: str, wait: bool) -> Planning | None:
        """Raises what making the plan raised."""
        job, _ = self._jobs.pop(round)
        if wait or job.done():
            return job.result()
        self._jobs[round] = job, monotonic()
        return None

    def tidy(self) -> None:
        for round, (job, asked) in list(self._jobs.items()):
            if monotonic() > asked + _UNCLAIMED_SECONDS:
                job.cancel()
                del self._jobs[round]
        if self._thread and not self._jobs:
            self._thread.shutdown(wait=False)
            self._thread = None
