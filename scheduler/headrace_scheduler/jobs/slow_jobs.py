"""The line of jobs that wait for a thread. Runs take turns, by priority, and each has one job out at a time."""

import heapq
import threading
from collections import deque
from itertools import count

from headrace_scheduler.machine.instructions import Job

_THREADS = 16


class SlowJobs:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lines: dict[str, deque[Job]] = {}
        """By run. A run stays here while one of its jobs is out."""
        self._turns: list[tuple[int, int, str]] = []
        self._serial = count()
        self._threads = 0

    def add(self, job: Job) -> bool:
        """Tells whether to start another thread."""
        run = job.round.origin.run
        with self._lock:
            if run in self._lines:
                self._lines[run].append(job)
                return False
            self._lines[run] = deque([job])
            self._queue(job)
            wanted = self._threads < _THREADS
            self._threads += wanted
            return wanted

    def next(self, after: Job | None) -> Job | None:
        """The next job for a thread, or `None` if the thread should end.

        `after` is the job that it has just finished, or that the thread which it replaces hung in.
        """
        with self._lock:
            if after and (line := self._lines[after.round.origin.run]):
                self._queue(line[0])
            elif after:
                del self._lines[after.round.origin.run]
            if self._turns:
                return self._lines[heapq.heappop(self._turns)[2]].popleft()
            self._threads -= 1
            return None

    def _queue(self, job: Job) -> None:
        origin = job.round.origin
        heapq.heappush(self._turns, (-origin.priority, next(self._serial), origin.run))
