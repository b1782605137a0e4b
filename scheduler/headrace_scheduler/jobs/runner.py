"""Carries out each job at once, in the caller's thread. The test engine and previews need no more."""

from collections import deque

from headrace_broker.blobs import Blobs
from headrace_core.errors import is_outage
from headrace_scheduler.jobs import transfers
from headrace_scheduler.jobs.user_code import Loader, UserCode
from headrace_scheduler.machine.instructions import Job, Transfer


class Runner:
    def __init__(self, code: UserCode, blobs: Blobs) -> None:
        self.code = code
        self.blobs = blobs
        self.answered: deque[Job] = deque()
        """Jobs that were sent off, and have their answers now."""
        self.resumable: deque[Job] = deque()
        """Jobs that were sent off for their blobs. They have those now, and are to be started again."""

    def begin_step(self) -> None:
        """A step may spend only so long on jobs."""

    def start(self, job: Job) -> bool:
        """Tells whether the job has its answer. If not, it has been sent off, and comes back in a later step."""
        if isinstance(job.instruction, Transfer):
            transfers.carry_out(self.blobs, [(job, transfers.to_load(job))])
        else:
            self.perform(job, lambda digest, _: self.blobs.load(digest))
        return True

    def perform(self, job: Job, load: Loader) -> None:
        try:
            job.value = self.code.perform(job, load)
        except Exception as error:
            if is_outage(error):
                raise
            job.error = error
        job.blobs = {}
