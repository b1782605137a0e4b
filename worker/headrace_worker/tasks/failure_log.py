"""Logs failed attempts without their runs' secrets."""

import logging
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING

from headrace_broker.blobs import Blobs
from headrace_broker.run_secrets import RunSecrets
from headrace_broker.store import Store
from headrace_core.errors import Failure, HeadraceError
from headrace_core.failures import had_no_effect
from headrace_core.messages import Failed, Task
from headrace_core.values.display.masking import Masker
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.tasks.deques import pop_all

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


class FailureLog:
    """Masking needs the run's secrets from the store. `add` must not block, so `flush` does the logging later."""

    def __init__(self, store: Store, blobs: Blobs, log: "FilteringBoundLogger") -> None:
        self._store = store
        self._blobs = blobs
        self._log = log
        self._pending: deque[tuple[Task, Failure]] = deque()
        self._declined: set[str] = set()
        """The actions and actors whose tasks this worker has declined. Each is logged once."""

    def add(self, attempt: Attempt, report: Failed) -> None:
        task, why = attempt.task, report.failure
        if report.declined and not task.last_chance:
            if task.action not in self._declined:
                self._declined.add(task.action)
                self._log.warning("handing tasks back for a worker with other code", action=task.action, run=task.run)
        elif attempt.cancelled and why.code == "cancelled":  # It did as it was asked, and there is no text to mask.
            self._log.info("attempt cancelled", run=task.run, node=task.node, attempt=task.attempt)
        elif not attempt.is_logged and self._log.is_enabled_for(logging.WARNING):
            is_deliberate = report.retry_after or had_no_effect(why)
            self._pending.append((task, replace(why, traceback="") if is_deliberate else why))

    def flush(self) -> None:
        if not self._pending:
            return
        failed = pop_all(self._pending)
        run_secrets = RunSecrets(self._store, self._blobs)
        try:
            run_secrets.fetch(task.run for task, _ in failed)
            details = [_details(run_secrets, task, why) for task, why in failed]
        except HeadraceError:  # With the store away, no message is known to be safe.
            details = [{"error": why.type} for _, why in failed]
        for (task, why), more in zip(failed, details, strict=True):
            self._log.warning(
                "attempt failed", run=task.run, node=task.node, attempt=task.attempt, code=why.code, **more
            )


def _details(run_secrets: RunSecrets, task: Task, why: Failure) -> dict[str, str]:
    masker = Masker(lambda: run_secrets.secrets(task.run) | run_secrets.in_arguments(task.arguments))
    return {name: masker.text(text) for name, text in (("error", str(why)), ("traceback", why.traceback)) if text}
