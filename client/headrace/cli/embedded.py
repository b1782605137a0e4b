"""Serving the embedded store for the length of one command: how far to carry a run, and when it is safe to stop."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from headrace import fleet_status
from headrace.cli.output import note
from headrace.runs import wait_text
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import Waiting
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_core.messages import FINISHED, Task, unpack_task
from headrace_core.plan.text import some
from headrace_core.records import Reason

_LOOK_SECONDS = 0.02
_GRACE_SECONDS = 0.3
"""A wait shorter than this is not mentioned."""
_SCHEDULER_SECONDS = 15.0
"""How long to wait for a scheduler. It is enough for one to take over from another that was killed."""
_SOON = timedelta(seconds=5)


def carry(connection: Connection, run: str, far_enough: Callable[[Snapshot], object]) -> None:
    """Wait until a run has got `far_enough`, or as far as this process's services can take it."""
    deadline = time.monotonic() + _SCHEDULER_SECONDS
    while True:
        began = time.monotonic()
        snapshot = Snapshot(connection, run)
        if far_enough(snapshot) or (
            _at_rest(connection, snapshot) if connection.serving else _scheduled(snapshot) or began > deadline
        ):
            return
        time.sleep(max(_LOOK_SECONDS, 5 * (time.monotonic() - began)))


def _scheduled(snapshot: Snapshot) -> bool:
    """Whether all that is left needs a worker, or something from outside."""
    header = snapshot.header
    return bool(header and (header.state != "running" or any(row.dispatched for row in snapshot.rows)))


def _at_rest(connection: Connection, snapshot: Snapshot) -> bool:
    status = snapshot.status()
    if status.state != "waiting":
        return status.state in FINISHED
    family = [status, *wait_text.children(connection, status)]
    return all(run.state == "waiting" and not any(_passes(connection, wait) for wait in run.waiting) for run in family)


def _passes(connection: Connection, wait: Waiting) -> bool:
    if wait.reason == Reason.ACTION:  # the worker here takes a moment to notice a new queue
        return bool(
            connection.app and wait.name in connection.app.actions and wait.name not in connection.unimplemented()
        )
    if wait.reason == Reason.TIMER:
        return bool(wait.until and wait.until < datetime.now(UTC) + _SOON)
    return wait.reason in (Reason.LOCK, Reason.LIMIT)


@contextmanager
def finishing_attempts(connection: Connection) -> Iterator[None]:
    """On leaving, wait for this process's irreversible attempts. After Ctrl-C, wait for its other attempts too."""
    interrupted = False
    try:
        with _telling_of_uncached():
            yield
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        here = ("worker", socket.gethostname(), os.getpid())
        for process in fleet_status.processes(connection):
            if (process.role, process.host, process.pid) == here:
                _outlast(connection, process.id, interrupted)


@contextmanager
def _telling_of_uncached() -> Iterator[None]:
    """Say when an action can't be cached. The services log that, but their logs are hidden unless asked for."""
    from headrace_core.fingerprint import tracking

    def tell(action: str, why: str) -> None:
        if not logging.getLogger("headrace").hasHandlers():
            note(f"Warning: action is not being cached: `{action}`: {why}")

    tracking.listeners.append(tell)
    try:
        yield
    finally:
        tracking.listeners.remove(tell)


def _outlast(connection: Connection, worker: str, every: bool) -> None:
    begun = set(connection.store.claims(worker)) if every else set()
    speak_at: float | None = time.monotonic() + _GRACE_SECONDS
    try:
        while True:
            claimed = map(unpack_task, connection.store.claims(worker).values())
            if not (tasks := [task for task in claimed if task.id in begun or task.marked]):
                return
            if speak_at and time.monotonic() > speak_at:
                speak_at = None
                actions = some(sorted({task.action for task in tasks}))
                note(f"Waiting for {counted(len(tasks), 'running attempt')} to finish: {actions}.")
                note(f"Ctrl-C {'again ' * every}stops waiting. {_cost(tasks)}")
            time.sleep(_LOOK_SECONDS)
    except KeyboardInterrupt:
        note("\nStopped waiting. Any attempt still running in a few seconds is abandoned.")
        raise


def _cost(tasks: list[Task]) -> str:
    if lasting := sorted({task.action for task in tasks if task.marked}):
        return f"The outcome of {some(lasting)} would then be unknown, and the run would fail until you `settle` it."
    return "An abandoned attempt runs again from its start."
