"""The start mark: the record, made before an irreversible action runs, that it may have run.

On a store that can't make the mark safe at once, an intent has been confirmed beforehand: see `intents.py`.
"""

from headrace_broker.batch import Report
from headrace_broker.store import Store
from headrace_core import names, records
from headrace_core.errors import HeadraceError
from headrace_core.logs import logger
from headrace_core.messages import Started
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.tasks.outbox import addressed


def start_mark(member: str, attempt: Attempt) -> Report:
    return addressed(Started(attempt.task.run, attempt.task.id, member, intended=attempt.intended), final=False)


def confirm_start(store: Store, member: str, attempt: Attempt) -> bool:
    """Tell the scheduler that an attempt starts now, and find out whether it still may."""
    task = attempt.task
    try:
        if not store.report(member, [start_mark(member, attempt)], confirm=task.marked)[0]:
            return False
        if task.marked and task.role == "call":
            (halt,) = store.read([names.run_record(task.run)], records.HALT)
            if halt is not None or store.aborted(member, [task.id]):
                return False
    except HeadraceError as error:
        logger(worker=member).warning("start not confirmed", run=task.run, node=task.node, error=str(error))
        return False
    attempt.announced = True
    return True
