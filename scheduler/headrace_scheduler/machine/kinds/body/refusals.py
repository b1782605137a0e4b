"""The replans that are refused, since a body would lose track of an effect that stands, or be no further on."""

from collections.abc import Callable, Iterable, Iterator

from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Apply, Graph
from headrace_core.records import CallRecord, Reason
from headrace_scheduler.machine import grounds, spares
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import History, grounds_of, seen_before
from headrace_scheduler.machine.run import Run


def under_way(run: Run) -> HeadraceError:
    advice = "The run has work under way. Pause it, and once that has ended, "
    for cell in run.expecting.values():
        if isinstance(record := cell.record, CallRecord) and record.wanted and record.reason is Reason.LIMIT:
            advice = (
                f"{run.node_id(cell)} waits in the line of the limit {record.wanted.semaphore.name.strip(':')!r}, "
                "and a pause doesn't take it out. Pause the run, and wait for its turn or deploy a higher limit. "
                "Once it has no work under way, "
            )
            break
    message = advice + "retry it with `replan` (on a command line, with --replan)."
    return HeadraceError("not_retryable", message)


def check_grounds(run: Run, effects: list[AnyCell], is_remade: Callable[[AnyCell], bool]) -> None:
    """What the body had heard may now turn out otherwise, and lead it away from the later `effects`."""
    if risk := grounds.at_risk(run, effects, is_remade):
        node, ground = risk
        has_undo = any(run.node_id(cell) == node and not cell.record.irreversible for cell in effects)
        undo = f", and without undoing {node} first" if has_undo else ""
        message = (
            f"{node} has had its effect, and depended on {run.node_id(ground)}, which a replan would go through again, "
            f"perhaps with another outcome{undo}. "
            "Guard the change with hr.patched, deploy the old code, or cancel the run."
        )
        raise HeadraceError("replan_refused", message, {"node": node})


def check_still_planned(run: Run, histories: Iterable[History], planned: Graph) -> None:
    """Only its own body can make a call again, so a body with an effect that stands must stay in the plan."""
    ids = {node.id for node in planned.nodes}
    for history in (each for each in histories if each.root.node.id not in ids):
        root = run.node_id(history.root)
        effects = [run.node_id(cell) for cell in cells_of(history) if spares.effect_stands(cell)]
        if effects := effects + [spare.id for spare in spares.unrepeated(run) if spare.root == root]:
            message = (
                f"{effects[0]} has had its effect, and the new plan lacks {root}, which made that call. "
                "Keep that node in the plan, or cancel the run."
            )
            raise HeadraceError("replan_refused", message, {"node": effects[0]})


def check_gets_on(run: Run, history: History, is_remade: Callable[[AnyCell], bool]) -> None:
    """For a history that today's code replays as it is. If it has failed to repeat a call, it would do so again."""
    for cell in cells_of(history):
        if not (note := spares.why_held(cell)):
            continue
        seen = grounds_of([*cell.needs(), *seen_before([cell])])
        if not any(is_remade(each) and (grounds.may_vary(each) or isinstance(each.op, Apply)) for each in seen):
            message = f"A replan would change nothing, since the body still does the same: {note}"
            raise HeadraceError("replan_refused", message, {"node": run.node_id(cell)})


def cells_of(history: History) -> Iterator[AnyCell]:
    yield history.root
    for awaited in history.awaits:
        yield from awaited.walk()
