"""The flow and the two actions that run every `django.tasks` task.

A task is named by its import path, as Django expects, so it may live in a module that no worker has imported yet.
"""

import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from importlib import import_module
from traceback import format_exception
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.utils import timezone

from headrace.django.project import AWAIT_TASK, CALL_TASK, app
from headrace.django.tasks_library import InvalidTask, base, normalize_json, signals
from headrace_core.context import context
from headrace_core.deploys import NotOnWorker
from headrace_core.flow.declarations.policies import Retry, RetryAfter
from headrace_core.lazy_annotations import signature_of
from headrace_core.names import DJANGO_TASKS

UNNAMED_WORKER = "headrace"
"""Stands for a worker whose name the store didn't keep. Django counts a task's attempts by its workers."""


class TaskNotOnWorker(InvalidTask, NotOnWorker):  # type: ignore[misc]
    """The worker's code lacks the task or one of its parameters, as during a deploy. None of the task has run."""


_WHEN_ASKED = Retry(attempts=25, on=(RetryAfter,))
"""A task has no way to choose how often it may raise `RetryAfter`, so it is given more attempts than an action."""


@dataclass(frozen=True)
class TaskCall:
    """What was enqueued."""

    module: str
    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    backend: str
    queue: str
    priority: int
    run_after: datetime | None
    enqueued_at: datetime
    is_async: bool
    parameters: str = ""
    """Those of the task in the process that enqueued it, as `parameters_of` gives them."""

    def task(self) -> Any:
        if (task := self.find_task()) is None:
            message = f"{self.module} has no task for {self.name!r}. Put @task on it, at the top of that module."
            raise InvalidTask(message)
        return task

    def find_task(self) -> Any:
        """Only a function that was made a task is ever called, whatever a stored run may name."""
        tasks = (each for each in list(vars(import_module(self.module)).values()) if issubclass(type(each), base.Task))
        for task in tasks:
            if (task.func.__module__, task.func.__qualname__) == (self.module, self.name):
                options = {"queue_name": self.queue, "priority": self.priority, "run_after": self.run_after}
                return replace(task, backend=self.backend, **options)
        return None

    def result(self, id: str, status: str, task: Any = None, **known: Any) -> Any:
        unknown: dict[str, Any] = dict.fromkeys(["started_at", "last_attempted_at", "finished_at"])
        unknown |= {"errors": [], "worker_ids": []}
        return base.TaskResult(
            task=task or self.task(),
            id=id,
            status=base.TaskResultStatus(status),
            enqueued_at=django_time(self.enqueued_at),
            args=self.args,
            kwargs=self.kwargs,
            backend=self.backend,
            **unknown | known,
        )


def django_time(moment: datetime | None) -> datetime | None:
    """As `timezone.now()` would have given it."""
    return moment if moment is None or settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())


def update(result: Any, **fields: object) -> None:
    """A `TaskResult` is frozen, and Django's own backends change one in this way too."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


@app.action(name=CALL_TASK, retry=_WHEN_ASKED)
def call_task(call: TaskCall) -> Any:
    result = _running(call)
    sender = type(result.task.get_backend())
    signals.task_started.send(sender, task_result=result)
    try:
        with _recording(result):
            _succeed(result, result.task.func(*_arguments(result), **result.kwargs))
    finally:
        signals.task_finished.send(sender, task_result=result)
    return result.return_value


@app.action(name=AWAIT_TASK, retry=_WHEN_ASKED)
async def await_task(call: TaskCall) -> Any:
    # Importing a module may query the database, which Django forbids on an event loop.
    result = _running(call) if call.module in sys.modules else await sync_to_async(_running)(call)
    sender = type(result.task.get_backend())
    await signals.task_started.asend(sender, task_result=result)
    try:
        with _recording(result):
            _succeed(result, await result.task.func(*_arguments(result), **result.kwargs))
    finally:
        await signals.task_finished.asend(sender, task_result=result)
    return result.return_value


@app.flow(name=DJANGO_TASKS)
def run_task(call: TaskCall) -> Any:
    return (await_task if call.is_async else call_task).options(queue=call.queue)(call)


def _running(call: TaskCall) -> Any:
    attempt, now = context(), django_time(datetime.now(UTC))
    workers = [UNNAMED_WORKER] * (attempt.attempt - 1) + [f"{socket.gethostname()}-{os.getpid()}"]
    task = _workers_task(call)
    return call.result(attempt.run_id, "RUNNING", task, started_at=now, last_attempted_at=now, worker_ids=workers)


def _workers_task(call: TaskCall) -> Any:
    """The process that enqueued the task had it, so a worker that lacks it, or its module, has other code."""
    try:
        if (task := call.find_task()) is not None and not _is_for_other_code(call, task):
            return task
    except ModuleNotFoundError as error:
        if not f"{call.module}.".startswith(f"{error.name}."):  # The module is here, but one that it imports isn't.
            raise
    raise TaskNotOnWorker(
        f"This worker has no task {call.module}.{call.name}({call.parameters}). It may be an old worker, so the task "
        "waits ten minutes for another. Restart the workers with the code that enqueued it, and retry the run if it "
        "has failed. If the task was moved or removed, keep it under its old path until its runs have ended."
    )


def _is_for_other_code(call: TaskCall, task: Any) -> bool:
    """Django doesn't check a task's arguments, so ones that don't fit the sender's own parameters are a mistake."""
    if call.parameters == parameters_of(task.func):
        return False
    try:
        signature_of(task.func).bind_partial(*[None] * task.takes_context, *call.args, **call.kwargs)
    except TypeError:
        return True
    return False


@lru_cache(4096)
def parameters_of(func: Callable[..., Any]) -> str:
    return ", ".join(signature_of(func).parameters)


def _arguments(result: Any) -> list[Any]:
    return [base.TaskContext(task_result=result), *result.args] if result.task.takes_context else list(result.args)


def _succeed(result: Any, value: object) -> None:
    update(result, _return_value=normalize_json(value), status=base.TaskResultStatus.SUCCESSFUL)


@contextmanager
def _recording(result: Any) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        result.errors.append(base.TaskError(exception_class_path=path, traceback="".join(format_exception(error))))
        update(result, status=base.TaskResultStatus.FAILED)
        raise
    finally:
        update(result, finished_at=timezone.now())
