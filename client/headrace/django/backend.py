"""A backend for `django.tasks`. Each task is a run, and its result is read from that run."""

from dataclasses import replace
from datetime import UTC, datetime
from inspect import iscoroutinefunction
from typing import Any

from django.utils import timezone

from headrace.django.project import app, declared_tasks
from headrace.django.task_fit import misfit
from headrace.django.task_runs import UNNAMED_WORKER, TaskCall, django_time, parameters_of, run_task, update
from headrace.django.tasks_library import BaseTaskBackend, base, exceptions, normalize_json, signals
from headrace.errors import RunCancelled
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import moment
from headrace.starts.options import Options
from headrace_core.errors import Failure, HeadraceError
from headrace_core.failures import failure_of
from headrace_core.flow.declarations.options import simple_name
from headrace_core.messages import FINISHED

_ANY_TIME = datetime.fromtimestamp(0, UTC)

app.task_misfit = misfit


class Backend(BaseTaskBackend):  # type: ignore[misc]
    """A backend for `django.tasks`, which makes each task a run. Name it in the `TASKS` setting."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: Any) -> None:
        """Django calls this as each task is declared, which is how a worker knows what to advertise."""
        super().validate_task(task)
        declared_tasks[task.module_path] = parameters_of(task.func)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        call = TaskCall(
            module=task.func.__module__,
            name=task.func.__qualname__,
            args=normalize_json(args),
            kwargs=normalize_json(kwargs),
            backend=self.alias,
            queue=simple_name("queue_name", task.queue_name),
            priority=int(task.priority),
            run_after=task.run_after,
            enqueued_at=datetime.now(UTC),
            is_async=iscoroutinefunction(task.func),
            parameters=parameters_of(task.func),
        )
        call.task()  # Refuse now what no worker could find.
        at = call.run_after
        if at and timezone.is_naive(at):
            at = timezone.make_aware(at, timezone.get_default_timezone())
        options = Options().updated({"priority": call.priority, "at": at, "tags": task.module_path})
        # A retried action enqueues at another time, and may compute `run_after` from that. It is still the same task.
        options = replace(
            options, compared={"call": replace(call, enqueued_at=_ANY_TIME, run_after=None, parameters="")}
        )

        def stored(id: str) -> None:
            signals.task_enqueued.send(type(self), task_result=call.result(id, "READY", task))

        (promise,) = app.client.starter.start(run_task, [((call,), {})], options, stored=stored)
        return call.result(promise.id, "READY", task)

    def get_result(self, result_id: str) -> Any:
        client = app.client
        try:
            run = client.get(str(result_id))
            snapshot = Snapshot(client.connection, run.id)
        except HeadraceError as error:
            if error.code != "run_not_found":
                raise
            raise exceptions.TaskResultDoesNotExist(result_id) from None
        if snapshot.origin.flow != run_task.name:
            raise exceptions.TaskResultDoesNotExist(result_id)
        return _result(client.connection.decode(snapshot.origin.arguments)["call"], snapshot)


def _result(call: TaskCall, snapshot: Snapshot) -> Any:
    id, header = snapshot.origin.run, snapshot.header
    result = call.result(id, "READY")
    row = next(iter(snapshot.steps), None)
    if row and row.started is not None:
        began = django_time(moment(row.started))
        workers = [UNNAMED_WORKER] * (row.attempts - 1) + [row.worker or UNNAMED_WORKER]
        update(result, started_at=began, last_attempted_at=began, worker_ids=workers)
    if header and header.state in FINISHED:
        update(result, finished_at=django_time(moment(header.ended)))
        if row and header.state == "succeeded":
            update(
                result, status=base.TaskResultStatus.SUCCESSFUL, _return_value=app.client.connection.decode(row.value)
            )
        else:
            why = header.failure if header.state == "failed" else None
            update(result, status=base.TaskResultStatus.FAILED, errors=[_error(why or failure_of(RunCancelled(id)))])
    elif row and row.state == "running":
        update(result, status=base.TaskResultStatus.RUNNING)
    return result


def _error(failure: Failure) -> Any:
    path = next(iter(failure.bases), "builtins:Exception").replace(":", ".")
    return base.TaskError(exception_class_path=path, traceback=failure.traceback or str(failure))
