"""The finished steps and the answers that a replan takes back, found by reading its runs before and after."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from headrace.runs.nodes import ANSWERED
from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.graph import Call, Wait
from headrace_core.plan.text import some

_MOST_RUNS = 20


class _Done(NamedTuple):
    """A node is known by when it ended, or by its question's id, since a replan may change its own id."""

    name: str
    is_question: bool
    mark: float | str | None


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
        return _in_words([(done.name, done.is_question) for done in lost.elements()], "were")


def forecast(connection: Connection, app: Registry | None, runs: Sequence[str]) -> str:
    """What a replan with the app's code would take back. It changes nothing."""
    from headrace_scheduler.deploy_check import DeployCheck

    if app is None or len(runs) > _MOST_RUNS:
        return f"To see what a replan would take back, give -A and choose at most {_MOST_RUNS} runs."
    check, lost, lines = DeployCheck(app, connection.store, connection.blobs), [], []
    for run in runs:
        try:
            lost += check.taken_back(run)
        except HeadraceError as error:  # Its message may quote the run's secrets.
            lines.append(f"A replan of {run} would be refused now ({error.code}).")
    return "\n".join(filter(None, [_in_words(lost, "would be"), *lines]))


def _in_words(lost: list[tuple[str, bool]], verb: str) -> str:
    """Each is a name, and whether that is a question's."""
    lines = []
    if steps := [name for name, is_question in lost if not is_question]:
        lines.append(f"{counted(len(steps), 'finished step')} may run again: {some(sorted(set(steps)), 10)}.")
    if questions := sorted({name for name, is_question in lost if is_question}):
        lines.append(f"Answers {verb} dropped, so the run asks again if it gets there: {some(questions, 10)}.")
    return "\n".join(lines)


def _finished(snapshot: Snapshot) -> tuple[int, Counter[_Done]]:
    """The run's round, and what has succeeded or been answered in it."""
    done = Counter[_Done]()
    for row in snapshot.rows:
        if (row.state == "succeeded" or ANSWERED in row.notes) and not row.role:
            if isinstance(op := row.node.op, Call):
                done[_Done(op.action, False, row.ended)] += 1
            elif isinstance(op, Wait) and op.attempts:
                done[_Done(op.name, True, row.question)] += 1
    return snapshot.header.round if snapshot.header else 0, done
