"""The records that a retry took out of the graph, and how a call that is made again gets its own back."""

from collections.abc import Mapping
from hashlib import sha256

from msgspec.structs import replace

from headrace_core.flow.graph import Call, Child, subject
from headrace_core.flow.planning.pinning import NOT_REPEATED
from headrace_core.flow.planning.review import label
from headrace_core.packing import pack
from headrace_core.plan.text import some
from headrace_core.records import NodeRecord, Reason
from headrace_core.records.turns import SPARE, Spare
from headrace_scheduler.machine import streams
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import Growth, awaits_around, heard_by, seen_before
from headrace_scheduler.machine.inputs import input_of
from headrace_scheduler.machine.instructions import Drift
from headrace_scheduler.machine.kind import Retrying, kind_of
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import NOTHING, succeed
from headrace_scheduler.machine.step import Step

_STOOD = "its result is from before the retry"
_RELIED_ON = "an irreversible call from before the retry depended on it"
_MOST_NAMED = 10


def adopt(growth: Growth, spares: Mapping[int, Spare]) -> None:
    for serial, spare in spares.items():
        if spare.span:
            growth.traces[spare.id] = spare
            growth.trace_serials.append(serial)
            continue
        growth.spares[serial] = spare
        growth.spares_by_name.setdefault(spare.subject or spare.id, []).append(serial)


def put(run: Run, growth: Growth, serial: int, spare: Spare, step: Step) -> None:
    growth.spares[serial] = spare
    growth.spares_by_name.setdefault(spare.subject or spare.id, []).append(serial)
    step.batch.puts[run.record][f"{SPARE}{serial}"] = pack(spare)


def remove(run: Run, growth: Growth, serial: int, step: Step) -> Spare:
    spare = growth.spares.pop(serial)
    growth.spares_by_name[spare.subject or spare.id].remove(serial)
    step.batch.puts[run.record][f"{SPARE}{serial}"] = None
    return spare


def digest(run: Run, cell: AnyCell, step: Step) -> bytes:
    return sha256(input_of(run, cell, step)).digest()


def describe(run: Run, cell: AnyCell, step: Step) -> tuple[bytes, str]:
    """The digest of a call's arguments, and the call as it is shown."""
    given = input_of(run, cell, step)
    return sha256(given).digest(), label(replace(cell.node, parts=(given,), uses=()))


def stand_in(run: Run, growth: Growth, cell: AnyCell, step: Step) -> bool:
    """A cell is about to start. Tells whether it has been given the result of an earlier call instead."""
    around = awaits_around(cell)
    if not around or cell.role != "call" or cell.record.attempts:
        return False
    if give_result(run, growth, cell, step):
        return True
    if earlier := standing(run, growth, cell):
        homes = {run.node_id(awaited.body.cell) for awaited in around}
        if rival := next((spare for spare in earlier.values() if spare.home in homes), None):
            raise Drift(_note(f"`{rival.subject}` is called with other arguments", rival))
    namesakes = growth.spares_by_name.get(run.node_id(cell), [])
    in_doubt = [serial for serial in namesakes if growth.spares[serial].node]
    same = next((serial for serial in in_doubt if growth.spares[serial].arguments == digest(run, cell, step)), None)
    for serial in [serial for serial in namesakes if serial not in in_doubt][-1:]:
        emitted = growth.spares[serial].arguments
        repeats = bool(emitted) and emitted == digest(run, cell, step)
        _take(run, growth, cell, serial, step)
        if repeats:
            succeed(run, cell, NOTHING, step)
            streams.reinstate(run, cell, step)
            return True
    if same is not None:  # It goes on under its old key, so that one undo covers both attempts.
        _take(run, growth, cell, same, step)
        cell.record = kind_of(cell).afresh(run, cell, Retrying(), step)
    return False


def give_result(run: Run, growth: Growth, cell: AnyCell, step: Step) -> bool:
    """Give a cell the result of the same call from before a retry, if its effect stands. Tells if there was one."""
    if not (earlier := standing(run, growth, cell)):
        return False
    arguments = digest(run, cell, step)
    same = next((serial for serial, spare in earlier.items() if spare.arguments == arguments), None)
    if same is None:
        return False
    _take(run, growth, cell, same, step)
    run.files, cell.record.notes = None, tuple(dict.fromkeys((*cell.record.notes, _STOOD)))
    succeed(run, cell, cell.record.value, step)
    return True


def effect_stands(cell: AnyCell) -> bool:
    """Whether it has had an effect that hasn't been undone."""
    effective = cell.record.irreversible or (isinstance(cell.op, Call) and cell.op.tier != "sealed")
    return effective and cell.record.state == "succeeded" and not cell.undone


def unrepeated(run: Run) -> list[Spare]:
    """The calls whose effects stand, and which no body has made again."""
    return [spare for spare in run.growth.spares.values() if spare.subject] if run.growth else []


def check_all_repeated(run: Run, body: AnyCell) -> None:
    """A history's first body is about to succeed. It drifts if its result would leave out an effect."""
    root = run.node_id(body)
    if left := next((spare for spare in unrepeated(run) if spare.root == root), None):
        raise Drift(_note(f"the body returns without calling `{left.subject}` again", left))


def why_held(cell: AnyCell) -> str:
    """The note of a cell that has drifted because a call wasn't repeated."""
    notes = cell.record.notes if cell.record.reason is Reason.PLAN_DRIFT else ()
    return next((note for note in notes if note.startswith(NOT_REPEATED)), "")


def account(run: Run) -> str:
    """What a run's failure must tell of the effects that its bodies didn't repeat."""
    left = [spare.id for spare in unrepeated(run)]
    undone = [cell.node.id.rpartition(":")[0] for cell in run.growth.leftovers if cell.undone] if run.growth else []
    fates = ((left, "still stands, and wasn't undone"), (undone, "has been undone"))
    return " ".join(f"What {some(ids, _MOST_NAMED)} did before the retry {fate}." for ids, fate in fates if ids)


def has_stood(cell: AnyCell) -> bool:
    return _STOOD in cell.record.notes


def as_relied_on(record: NodeRecord) -> NodeRecord:
    """For a node that stays in the graph, while an irreversible call that depended on it leaves."""
    return replace(record, notes=tuple(dict.fromkeys((*record.notes, _RELIED_ON))))


def relied_on(run: Run, cells: list[AnyCell]) -> list[AnyCell]:
    """What the irreversible calls that have yet to be made again depended on. They have no cells to say so."""
    if not run.growth or not (waiting := [each for each in run.growth.spares.values() if _is_final(each)]):
        return []
    cuts = {spare.home: spare.turn for spare in sorted(waiting, key=lambda spare: spare.turn)}
    homes = {body: cuts[id] for body in run.growth.cells.values() if (id := run.node_id(body)) in cuts}
    seen = seen_before(list(homes)) + [cell for cell in cells if has_stood(cell) or _RELIED_ON in cell.record.notes]
    for body, cut in homes.items():
        seen += body.needs()
        seen += (cell for heard, awaited in heard_by(body) if heard <= cut for cell in awaited.cells)
    return seen


def standing(run: Run, growth: Growth, cell: AnyCell) -> dict[int, Spare]:
    """The earlier calls of a cell's action or flow whose effects stand, and which it may be making again."""
    awaited = awaits_around(cell)[0]
    root = run.node_id(awaited.body.history.root)
    serials = growth.spares_by_name.get(subject(cell.op), []) if isinstance(cell.op, Call | Child) else []
    return {
        serial: spare
        for serial in serials
        if (spare := growth.spares[serial]).root == root and awaited.added >= spare.turn
    }


def _is_final(spare: Spare) -> bool:
    return bool(spare.subject) and spare.record.irreversible


def _take(run: Run, growth: Growth, cell: AnyCell, serial: int, step: Step) -> None:
    spare = remove(run, growth, serial, step)
    if type(spare.record) is type(cell.record):
        cell.record = spare.record
        run.changed[cell] = None


def _note(what: str, spare: Spare) -> str:
    return (
        f"{NOT_REPEATED}{what}, but {spare.id} has run as `{spare.call or spare.subject}`, and its effect stands. "
        "Make the body repeat that call, which won't run again, and retry with `replan`; or cancel the run."
    )
