"""The replans that are refused, since a body would lose track of an effect that stands, or be no further on."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator

from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import ONCE, Apply, Call, Child, Graph
from headrace_scheduler.machine import spares
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import History, grounds_of, seen_before
from headrace_scheduler.machine.run import Run


def under_way() -> HeadraceError:
    message = (
        "The run has work under way. Pause it, and once that has ended, "
        "retry it with `replan` (on a command line, with --replan)."
    )
    return HeadraceError("not_retryable", message)


def check_grounds(run: Run, effects: list[AnyCell], is_remade: Callable[[AnyCell], bool]) -> None:
    """A call that the body had heard from may now give another outcome, and lead it away from the later `effects`."""

    def remade(count: int) -> AnyCell | None:
        return next(
            (cell for cell in grounds_of(seen_before(effects[:count])) if _may_vary(cell) and is_remade(cell)), None
        )

    if remade(len(effects)):
        count = bisect_left(range(len(effects)), True, key=lambda count: remade(count) is not None)
        node, ground = run.node_id(effects[count - 1]), remade(count)
        assert ground
        message = (
            f"{node} has had its effect, and depended on {run.node_id(ground)}, which a replan would run again, "
            "perhaps with another outcome. Guard the change with hr.patched, deploy the old code, or cancel the run."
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
        grounds = grounds_of([*cell.needs(), *seen_before([cell])])
        if not any(is_remade(each) and (_may_vary(each) or isinstance(each.op, Apply)) for each in grounds):
            message = f"A replan would change nothing, since the body still does the same: {note}"
            raise HeadraceError("replan_refused", message, {"node": run.node_id(cell)})


def cells_of(history: History) -> Iterator[AnyCell]:
    yield history.root
    for awaited in history.awaits:
        yield from awaited.walk()


def _may_vary(cell: AnyCell) -> bool:
    """Whether it has an outcome that came from outside the run, and that no stored result would stand in for."""
    outside = isinstance(cell.op, Call | Child) or (isinstance(cell.op, Apply) and cell.op.code == ONCE)
    return outside and cell.record.state in ("succeeded", "failed") and not spares.effect_stands(cell)
