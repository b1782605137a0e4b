"""The report of an attempt that raised: what failed, when to try again, and no secret."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from time import monotonic
from traceback import format_tb, walk_tb

from headrace_broker.blobs import Blobs
from headrace_broker.run_secrets import is_large
from headrace_core.errors import Failure
from headrace_core.failures import failure, failure_of, had_no_effect
from headrace_core.flow import checks
from headrace_core.flow.declarations.policies import NoEffect, asks_for_retry, wait_asked_by
from headrace_core.flow.declarations.registry import Registry
from headrace_core.messages import Failed, Task
from headrace_core.values.display.masking import Masker, secrets_in
from headrace_worker.attempts.attempt import Attempt, AttemptTimedOut
from headrace_worker.attempts.batches import callers_secrets, decode_items, decode_or_stand_in
from headrace_worker.attempts.cleanup import is_cleaning_up


class FailureReports:
    def __init__(self, app: Registry, blobs: Blobs) -> None:
        self._app = app
        self._blobs = blobs

    def of_attempt(self, attempt: Attempt, error: BaseException, *, returned: bool) -> Failed:
        attempt.error, attempt.blob_refs, attempt.unstored = error, frozenset(), None
        failed = self.of_error(attempt, error, returned)
        if attempt.interrupted and not returned:
            attempt.cut_cleanup = isinstance(error, AttemptTimedOut) and is_cleaning_up(walk_tb(error.__traceback__))
            report = attempt.timed_out()
            report.failure = replace(report.failure, traceback=failed.failure.traceback)
            return report
        return failed

    def of_error(self, attempt: Attempt, error: BaseException, returned: bool) -> Failed:
        """For a whole attempt, or for one item of a batch."""
        task = attempt.task
        stopped = attempt.cancelled and isinstance(error, asyncio.CancelledError)
        try:
            why = failure_of(error, "cancelled" if stopped else "action_failed")
        except BaseException:  # Describing it runs the exception's own code, and the attempt must end all the same.
            why = _undescribed(task, type(error).__name__)
        if had_no_effect(
            why
        ):  # An error that has copied this code from another's failure says nothing of this attempt.
            why = replace(why, code="action_failed")
        report = Failed(task.run, task.id, why, monotonic() - attempt.began, returned=returned)
        if not returned and not attempt.interrupted:
            asked = wait_asked_by(error)
            report.retry_after = asks_for_retry(error)
            if isinstance(error, NoEffect):  # Not a group of them: the tasks that didn't raise may have had effects.
                report.failure, asked = replace(why, code="no_effect"), error.retry_after
            report.delay = self._delay(attempt, error) if asked is None else asked
        return report

    def masked(self, attempt: Attempt, report: Failed) -> Failed:
        """Mask a failure's secrets here, if its later readers couldn't find them all.

        A batch's failure may quote any item, but each caller knows only its own. And the dashboard doesn't load large
        arguments to look for secrets.
        """
        if attempt.task.batch or is_large(attempt.task.arguments):
            try:
                masker = attempt.masker = attempt.masker or Masker(partial(self._secrets, attempt))
                report.failure = masker.failure(report.failure) if masker.has_secrets else report.failure
            except BaseException:  # No text is known to be safe, and the attempt must end all the same.
                report.failure = replace(_undescribed(attempt.task, report.failure.type), code=report.failure.code)
        return report

    def _secrets(self, attempt: Attempt) -> Iterator[str]:
        task, load = attempt.task, partial(attempt.despite_outages, self._blobs.load)
        # The arguments are decoded anew, since the action may have changed them.
        arguments = (decode_items if task.batch else decode_or_stand_in)(self._app.values, task.arguments, load)
        yield from secrets_in(arguments)
        if task.batch:
            yield from attempt.despite_outages(callers_secrets, self._blobs, task, arguments)

    def _delay(self, attempt: Attempt, error: BaseException) -> float | None:
        action = self._app.actions.get(attempt.task.action)
        if not (action and action.retry and action.retry.delay):
            return None
        try:
            asked = action.retry.delay(error)
            return None if asked is None else checks.seconds("delay", asked, zero=True)
        except BaseException as fault:
            # Log no message, because the action's exception is chained to this one and may contain a password.
            stack = "".join(format_tb(fault.__traceback__))
            attempt.log.warning(
                "Retry.delay failed, so the usual wait applies", error=type(fault).__name__, traceback=stack
            )
            return None


def _undescribed(task: Task, kind: str) -> Failure:
    return failure("action_failed", f"{task.action} raised a {kind} that can't be described.")
