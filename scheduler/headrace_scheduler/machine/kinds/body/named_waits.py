"""Which wait a name means, where async bodies may wait for the same name again and again.

Each of their waits has a signal key of its own. A signal that no wait is open for is kept in the name's plain signal
key, and the next wait of that name takes it over.
"""

from typing import cast

from headrace_core import addresses
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import BY_NAME, OF_BODY, Wait
from headrace_core.identity import Address
from headrace_core.records import SETTLED, WaitRecord
from headrace_scheduler.machine import signals
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import Growth
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step


def note(growth: Growth, cell: AnyCell, op: Wait) -> None:
    waits = growth.waits.setdefault(op.name, [])
    while waits and waits[-1].record.state in SETTLED:
        waits.pop()
    waits.append(cell)


def appended(run: Run, made: list[AnyCell], step: Step) -> None:
    for cell in made:
        if isinstance(op := cell.op, Wait) and op.signal_key:
            plain, own = addresses.signal_key(BY_NAME + op.name, ()), addresses.signal_key(op.signal_key, ())
            source = _left_by_replan(run, cell, op) or plain
            if (kept := run.signals.get(source)) and source not in run.waits and own not in run.signals:
                signals.forget(run, source, step)
                signals.keep(run, own, kept, step)


def _left_by_replan(run: Run, cell: AnyCell, op: Wait) -> str | None:
    """For a wait with an id that the old code didn't have: the key of a signal whose own wait has gone."""
    if op.attempts or not (run.growth and run.growth.spares) or run.node_id(cell) in run.growth.spares_by_name:
        return None
    start = BY_NAME + op.name + OF_BODY
    left = (key for key, kept in run.signals.items() if kept.carried and key.startswith(start) and key not in run.waits)
    return min(left, key=lambda key: (len(key), key), default=None)  # Ids are numbered, so this is the earliest.


def take_over(run: Run, record: WaitRecord, step: Step) -> None:
    """A wait that is made anew has another signal key if its token is no longer made around it, or now is."""
    note_move(run, record)
    if record.former_key not in run.waits and (kept := run.signals.get(record.former_key)):
        signals.forget(run, record.former_key, step)
        if record.signal_key not in run.signals:
            signals.keep(run, record.signal_key, kept, step)


def note_move(run: Run, record: WaitRecord) -> None:
    if run.growth and record.former_key not in ("", record.signal_key):
        run.growth.moved[record.former_key] = record.signal_key


def redirected(run: Run, address: Address) -> Address:
    """The address of the wait that a name's plain signal key, or a token from before a replan, stands for now."""
    if run.growth and (moved := run.growth.moved.get(address.signal_key)) and address.signal_key not in run.waits:
        reissued = run.header.reissued
        is_question = any(cast(Wait, cell.op).attempts for cell in run.waits[moved])
        shift = 0 if is_question else reissued.get(moved, 0) - reissued.get(address.signal_key, 0)
        return Address(address.run, address.round, moved, address.attempt + shift)
    base = addresses.signal_key_base(address.signal_key)
    if run.growth and base.startswith(BY_NAME) and OF_BODY not in base and address.round == run.header.round:
        signal_key = _signal_key_for(run, run.growth, base.removeprefix(BY_NAME)) or address.signal_key
        return Address(address.run, address.round, signal_key, address.attempt)
    return address


def _signal_key_for(run: Run, growth: Growth, name: str) -> str | None:
    """The signal key of the open wait of that name, if there is one.

    Otherwise it is that of the latest wait, if that got a signal, so that a repeat of the signal doesn't settle the
    next.
    """
    waits = growth.waits.get(name, [])
    open = [cell for cell in waits if cell.record.state not in SETTLED and not cell.scope.closed]
    if len(open) > 1:
        message = f"Several waits called {name!r} are open. Complete one by its token, from the run's status."
        raise HeadraceError("ambiguous_signal", message)
    signal_keys = [
        addresses.signal_key(cell.op.signal_key, cell.frame.legs)
        for cell in open or waits[-1:]
        if isinstance(cell.op, Wait)
    ]
    return signal_keys[0] if open or (signal_keys and signal_keys[0] in run.signals) else None
