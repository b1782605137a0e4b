"""Whether this code could run a `django.tasks` task that is already enqueued."""

from inspect import iscoroutinefunction

from headrace.binding import refusal
from headrace.django.task_runs import TaskCall, parameters_of
from headrace_core.deploys import Judgement, Misfit, Unjudged


def misfit(call: TaskCall) -> Judgement:
    path = f"{call.module}.{call.name}"
    try:
        task = call.find_task()
    except Exception as error:  # Importing may raise anything, and Django refuses a queue or a backend that is gone.
        if not (isinstance(error, ModuleNotFoundError) and f"{call.module}.".startswith(f"{error.name}.")):
            where = f"the queue `{call.queue}` of the backend `{call.backend}`"
            return Misfit("failed", f"the task `{path}` can't be loaded for {where} ({type(error).__name__})")
        task = None
    if task is None:
        return Misfit("failed", f"there is no task `{path}`")
    if iscoroutinefunction(task.func) != call.is_async:
        return Misfit("failed", f"the task `{path}` is {'no longer' if call.is_async else 'now'} async")
    args = [None] * task.takes_context + call.args
    outer, inner = (refusal(task.func, args, call.kwargs, follow_wrapped=follow) for follow in (False, True))
    if outer or (inner and call.parameters != parameters_of(task.func)):
        return Misfit("failed", f"the task `{path}` can't take its arguments: {outer or inner}")
    return Unjudged(f"a decorator may change the arguments of the task `{path}`") if inner else None
