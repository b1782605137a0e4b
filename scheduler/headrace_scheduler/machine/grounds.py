"""Whether a body that is taken back might hear something else, and so be led away from an effect that stands."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import cast

from headrace_core.flow.graph import ONCE, Apply, Call, Child, Receive, Wait
from headrace_core.flow.planning.pinning import NO_REPLAN, NOT_REPEATED, REPLAYED, UNPLANNABLE
from headrace_scheduler.machine import spares
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import Awaited, BodyCell, awaits_around, grounds_of, seen_before
from headrace_scheduler.machine.instructions import Drift
from headrace_scheduler.machine.run import Run

IsRemade = Callable[[AnyCell], bool]


def at_risk(run: Run, effects: list[AnyCell], is_remade: IsRemade) -> tuple[str, AnyCell] | None:
    """The id of the first effect whose grounds may change, and one such ground. Those of earlier retries count too."""

    def changing(seen: list[AnyCell]) -> AnyCell | None:
        return next((cell for cell in grounds_of(seen) if may_vary(cell) and is_remade(cell)), None)

    def ground(count: int) -> AnyCell | None:
        overtaken = _overtaken(list(filter(is_remade, effects[:count])))
        late = (cell for cell in overtaken if _is_sent(cell) or (may_vary(cell) and is_remade(cell)))
        return changing(seen_before(effects[:count])) or next(late, None)

    if ground(len(effects)):
        count = bisect_left(range(len(effects)), True, key=lambda count: ground(count) is not None)
        found = ground(count)
        assert found
        return run.node_id(effects[count - 1]), found
    for effect, seen in _of_spares(run):
        if found := changing(seen):
            return effect, found
    return None


def warnings(run: Run, cell: AnyCell, drift: Drift) -> Iterator[str]:
    """For a cell that has drifted: a note, if a replan is sure to be refused."""
    if drift.unplannable:
        yield UNPLANNABLE
        return
    if not run.growth or not drift.note.startswith(REPLAYED) or drift.note.startswith(NOT_REPEATED):
        return
    own = run.growth.bodies.get(cast(BodyCell, cell))
    body = own or next((each.body for each in awaits_around(cell)), None)
    awaits = body.history.awaits if body else []
    dropped = dict.fromkeys(inner for each in awaits if each.added >= drift.turn for inner in each.walk())
    if risk := at_risk(run, list(filter(spares.effect_stands, dropped)), dropped.__contains__):
        yield f"{NO_REPLAN}{risk[0]} has had its effect, and depended on {run.node_id(risk[1])}"


def may_vary(cell: AnyCell) -> bool:
    """Whether it has an outcome that came from outside the run, and that no stored one would stand in for.

    Timing out and losing a race are outcomes too. A message or a signal is kept, but a question is asked again.
    """
    op = cell.op
    outside = isinstance(op, Call | Child | Wait | Receive) or (isinstance(op, Apply) and op.code == ONCE)
    has_ended = cell.record.state in ("succeeded", "failed", "cancelled")
    return outside and has_ended and not (spares.effect_stands(cell) or _is_sent(cell))


def _is_sent(cell: AnyCell) -> bool:
    """Whether it has a message or a signal, which a body that goes back gets at once."""
    op = cell.op
    return cell.record.state == "succeeded" and (isinstance(op, Receive) or (isinstance(op, Wait) and not op.attempts))


def _overtaken(effects: list[AnyCell]) -> Iterator[AnyCell]:
    """What their bodies had begun before them, and had yet to hear of. A body may have acted on that silence."""
    latest = {each.body: each.added for each in sorted(_awaits(effects), key=lambda each: each.added)}
    for body, turn in latest.items():
        for each in body.awaits:
            if isinstance(each, Awaited) and each.added < turn and (each.heard is None or each.heard > turn):
                yield from each.walk()


def _of_spares(run: Run) -> Iterator[tuple[str, list[AnyCell]]]:
    """For each body that has yet to repeat a call: that call's id, and what the body had begun before its rewind."""
    latest = {spare.home: spare for spare in sorted(spares.unrepeated(run), key=lambda spare: spare.turn)}
    for body in run.growth.cells.values() if run.growth and latest else ():
        if spare := latest.get(run.node_id(body)):
            begun = (each for each in body.inner if isinstance(each, Awaited) and each.added < spare.turn)
            yield spare.id, [*seen_before([body]), *body.needs(), *(cell for each in begun for cell in each.cells)]


def _awaits(cells: list[AnyCell]) -> Iterator[Awaited]:
    return (awaited for cell in cells for awaited in awaits_around(cell))
