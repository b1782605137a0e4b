"""Shows plain actions to tools that wrap Dramatiq's `process_message`, as OpenTelemetry's integration does."""

from collections.abc import Callable
from typing import Any

from dramatiq import Message, MessageProxy
from dramatiq.worker import WorkerThread

from headrace_core.messages import Task
from headrace_worker.actors.delivery import sent_at
from headrace_worker.attempts.executor import Final


def is_instrumented() -> bool:
    return hasattr(WorkerThread.process_message, "__wrapped__")


def instrumented(task: Task, perform: Callable[[], Final]) -> Final:
    setting: Any = _Setting(perform)
    thread = WorkerThread(broker=setting, consumers={task.queue: setting}, work_queue=setting, worker_timeout=0)
    thread.process_message(MessageProxy(Message(task.queue, task.action, (), {}, {}, task.id.hex(), sent_at(task))))
    return setting.reports[0]  # type: ignore[no-any-return]


class _Setting:
    """A broker, consumer and work queue that do nothing, with one actor that performs the attempt."""

    def __init__(self, perform: Callable[[], Final]) -> None:
        self._perform = perform
        self.reports: list[Final] = []

    def get_actor(self, name: str) -> Callable[[], None]:
        return lambda: self.reports.append(self._perform())

    def task_done(self, *_: object, **__: object) -> None:
        pass

    emit_before = emit_after = post_process_message = task_done
