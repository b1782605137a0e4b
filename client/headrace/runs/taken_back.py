"""The finished steps and the answers that a replan takes back, found by reading its runs before and after."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Call, Wait
from headrace_core.plan.text import some

_MOST_RUNS = 20


class _Done(NamedTuple):
    """A node is known by when it ended, since a replan may change its id."""

    name: str
    is_question: bool
    ended: float | None


class TakenBack:
    """Make it before the replan. It is only advice, so it leaves out a run that can't be read."""

    def __init__(self, connection: Connection, runs: Sequence[str]) -> None:
        self._connection = connection
        self._before: dict[str, tuple[int, Counter[_Done]]] = {}
        for run in runs if len(runs) <= _MOST_RUNS else ():
            with suppress(HeadraceError):
                self._before[run] = _finished(Snapshot(connection, run))

    def warning(self, replanned: Iterable[str]) -> str:
        """Empty if they have lost nothing. An async body may not have got back to its calls yet, hence the "may"."""
        lost = Counter[_Done]()
        for run in self._before.keys() & replanned:
            with suppress(HeadraceError):
                (round, before), (now, after) = self._before[run], _finished(Snapshot(self._connection, run))
                if round == now:
                    lost += before - after
        steps = [done.name for done in lost.elements() if not done.is_question]
        lines = []
        if steps:
            lines.append(f"{counted(len(steps), 'finished step')} may run again: {some(sorted(set(steps)), 10)}.")
        if questions := sorted({done.name for done in lost if done.is_question}):
            lines.append(f"Answers were dropped, so the run asks again if it gets there: {some(questions, 10)}.")
        return "\n".join(lines)


def _finished(snapshot: Snapshot) -> tuple[int, Counter[_Done]]:
    """The run's round, and what has succeeded in it."""
    done = Counter[_Done]()
    for row in snapshot.rows:
        if row.state == "succeeded" and not row.role:
            if isinstance(op := row.node.op, Call):
                done[_Done(op.action, False, row.ended)] += 1
            elif isinstance(op, Wait) and op.attempts:
                done[_Done(op.name, True, row.ended)] += 1
    return snapshot.header.round if snapshot.header else 0, done
