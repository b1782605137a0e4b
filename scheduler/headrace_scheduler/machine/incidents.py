"""Telling of failures. Only the machine knows of them all, and which is a node's last."""

from headrace_core import names
from headrace_core.errors import Failure
from headrace_core.identity import node_key
from headrace_core.incidents import DETAILS, Incident
from headrace_core.messages import StartRun, Submission
from headrace_core.packing import pack
from headrace_core.values import Codec
from headrace_scheduler.machine import journal
from headrace_scheduler.machine.cells import AnyCell, ArmScope
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

_NOT_FROM_CHILD = ("cancelled", "run_id_conflict", "run_expired", "run_not_found")
"""A child's node fails with these although the child itself has not failed."""

_codec = Codec()


def is_new(why: Failure) -> bool:
    """A failure is told of where it arises, and not again by each node and run that it brings down."""
    return not why.node and why.code != "undo_failed" and ("child_node" not in why.data or why.code in _NOT_FROM_CHILD)


def note_body(run: Run, cell: AnyCell, why: Failure, step: Step, *, is_new: bool) -> None:
    """What a body raises is logged only once it has left every `catch` and every body that could handle it.

    A race doesn't count, since it passes on its arms' failure, and nothing after it would log that.
    """
    is_raised = why.code == "flow_failed" and "child_node" not in why.data
    if is_new:
        note(run, cell, why, step, final=True, logged=not is_raised)
    handlers = (scope for scope in cell.scope.outwards() if scope.guard and not isinstance(scope, ArmScope))
    if is_raised and not any(scope.takes(why) for scope in handlers):
        step.incidents.append(journal.incident(run, cell, why))


def note(run: Run, cell: AnyCell | None, why: Failure, step: Step, *, final: bool, logged: bool = True) -> None:
    """Record a failure, and start the app's failure hooks for it. Without a cell, it is the run's own failure.

    Each hook gets a run of its own, so one that fails or hangs doesn't affect the others.
    """
    journal.note_attempt(run, cell, why, step)
    hooks = step.surroundings.failure_hooks
    if not (final or hooks) or run.origin.batch:  # A batch passes its failure on to its callers.
        return
    incident = journal.incident(run, cell, why)
    if final and logged:
        step.incidents.append(incident)
    for hook in hooks if run.origin.flow not in hooks else ():
        _start_hook(hook, run, incident, final, step)


def _start_hook(hook: str, run: Run, incident: Incident, final: bool, step: Step) -> None:
    ticket = step.ids.issue(run.id, step.now)
    id, secret = (node_key(run.owner, f"{ticket.hex()} {use}") for use in ("hook", "secret"))
    given = {"run_id": run.id, "node": incident.failure.node, "final": final, DETAILS: pack(incident)}
    origin = Submission(id, bytes.fromhex(secret), hook, _codec.encode(given), parent=run.id, trace=run.origin.trace)
    origin.order, origin.tenant = int.from_bytes(names.task_order(ticket)), run.origin.tenant
    origin.given_secrets = True  # The failure may quote any argument of what failed.
    for data in (*incident.parts, *(value for value, _ in incident.uses)):
        step.reference(names.run_record(id), data)
    step.send(StartRun(id, origin, private=True))
