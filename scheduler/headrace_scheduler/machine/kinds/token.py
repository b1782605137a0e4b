"""`hr.token`: the address of a wait, for whoever will complete it."""

from functools import cache
from typing import cast

from headrace_core.flow.graph import Token, Wait
from headrace_core.identity import Address, make_token
from headrace_core.packing import pack
from headrace_core.records import NodeRecord, WaitRecord
from headrace_scheduler.machine import signals, undo
from headrace_scheduler.machine.cells import AnyCell, Cell
from headrace_scheduler.machine.kept_signals import token_key
from headrace_scheduler.machine.kind import Kind
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import succeed
from headrace_scheduler.machine.staleness import Mark, Staleness
from headrace_scheduler.machine.step import Step


class TokenKind(Kind[Token, NodeRecord]):
    def start(self, run: Run, cell: Cell[Token, NodeRecord], step: Step) -> None:
        signal_key = token_key(cell, cell.op)
        question = next((wait for wait in run.waits.get(signal_key, ()) if cast(Wait, wait.op).attempts), None)
        attempt = 1 + (question.record.earlier_attempts if question else run.header.reissued.get(signal_key, 0))
        succeed(
            run, cell, pack(make_token(Address(run.id, run.header.round, signal_key, attempt), run.origin.secret)), step
        )

    def mark_stale(self, run: Run, staleness: Staleness, step: Step) -> None:
        """A webhook for a charge that was refunded must not settle the wait for the next charge.

        So a wait that begins anew gets a new token, and the nodes that were given the old one run again. If one of
        them led to something irreversible, or to an effect that hasn't been undone, they can't, and the token stays.
        """
        tokens: dict[str, list[AnyCell]] = {signal_key: [] for signal_key in run.waits}
        for cell in staleness.cells:
            if isinstance(cell.op, Token):
                tokens.setdefault(token_key(cell, cell.op), []).append(cell)
        stale, owed = staleness.stale, undo.owed_in(run)

        def stands(cell: AnyCell) -> bool:
            return cell.record.irreversible or (cell not in stale and bool(owed([cell])))

        # No cell that stands is marked below, so one answer serves for every key.
        users = (cell for key, issuers in tokens.items() for cell in (*_given(issuers), *run.waits.get(key, ())))
        fixed = cache(lambda: staleness.leading_to(users, stands))
        met: set[Mark] = set()
        for signal_key, issuers in tokens.items():
            holders, waiting = _given(issuers), run.waits.get(signal_key, [])
            asked_again = any(_is_asked_again(cell) and not staleness.is_caught(cell) for cell in waiting)
            if asked_again or any(cell in stale for cell in (*holders, *waiting)):
                fresh = [cell for cell in (*holders, *waiting) if cell not in stale]
                if not (any(cell.record.irreversible for cell in holders) or any(cell in fixed() for cell in fresh)):
                    staleness.add_through(fresh, met)
                    stale.update(dict.fromkeys(issuers, True))
                    signals.reissue(run, signal_key, step)


def _given(sources: list[AnyCell]) -> list[AnyCell]:
    """The cells that take these cells' results as input, rather than only wait for them."""
    return [
        waiter for cell in sources for waiter in cell.waiters if any(use.node == cell.index for use in waiter.node.uses)
    ]


def _is_asked_again(cell: AnyCell) -> bool:
    record = cell.record
    return isinstance(record, WaitRecord) and bool(record.prompt) and record.state in ("failed", "cancelled")
