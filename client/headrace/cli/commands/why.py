"""`why`: says why nodes ran. The calls of an action that ran for the same reason share an answer."""

from typing import Annotated

from typer import Argument

from headrace.cli.commands.status import inspected
from headrace.cli.inputs.options import AsJson, RunId
from headrace.cli.output import note, one_line, show, show_json
from headrace.cli.target import Target
from headrace.runs.masked import MaskedRun
from headrace.runs.nodes import Row, node_status
from headrace.runs.snapshot import Snapshot
from headrace.runs.why import explain_each
from headrace_core.flow.graph import Call, subject

_MOST_EXPLAINED = 100
_MOST_ANSWERS = 10


def why(
    run: RunId,
    node: Annotated[
        str | None,
        Argument(metavar="NODE", help="A node or an action. By default, the cache misses, then each uncached action."),
    ] = None,
    *,
    target: Target,
    as_json: AsJson = False,
) -> None:
    """Say why a node ran, rather than come from the cache.

    \b
      headrace why -A app.py last
      headrace why -A app.py 4f2c9a17e0b3d85c6a1f7e24 draft
    """
    with target.look() as client:
        snapshot = Snapshot(client.connection, inspected(client, run))
        target.warn_of_other_code(client, snapshot.status().flow)
        rows, uncached = (_named(snapshot, node), []) if node else _calls_that_ran(snapshot)
        asked = [*rows[:_MOST_EXPLAINED], *(calls[0] for calls in uncached)]
        mask = MaskedRun(client.connection, snapshot).masker.text
        answers = zip(asked, explain_each(client.connection, snapshot, asked), strict=True)
        reasons = {row.id: tuple(map(mask, lines)) for row, lines in answers}
    if as_json:
        show_json({node: reasons[rows[0].id]} if node and len(rows) == 1 else reasons)
        left = rows[_MOST_EXPLAINED:]
    else:
        alike: dict[tuple[str, tuple[str, ...]], list[Row]] = {}
        for row in rows[:_MOST_EXPLAINED]:
            alike.setdefault((subject(row.node.op), reasons[row.id]), []).append(row)
        groups = [*alike.values()]
        for group in (*groups[:_MOST_ANSWERS], *uncached):
            first, *rest = reasons[group[0].id]
            show("\n  ".join(map(one_line, [first if node and len(rows) == 1 else f"{_label(group)}: {first}", *rest])))
        left = [row for group in groups[_MOST_ANSWERS:] for row in group] + rows[_MOST_EXPLAINED:]
    if not reasons:
        note(f"No action ran in run {snapshot.origin.run}.")
    elif left:
        note(f"{len(left):,} more {'are not shown' if node else 'missed the cache'}. Name one, such as {left[0].id}.")


def _named(snapshot: Snapshot, name: str) -> list[Row]:
    """The calls of that action, with cache hits last, or else the node with that id."""
    calls = [row for row in snapshot.steps if subject(row.node.op) == name and not row.role]
    return sorted(calls, key=lambda row: row.cached) or [snapshot.row(name)]


def _calls_that_ran(snapshot: Snapshot) -> tuple[list[Row], list[list[Row]]]:
    """The nodes that missed the cache and, action by action, those that never use it."""
    misses: list[Row] = []
    uncached: dict[str, list[Row]] = {}
    for row in snapshot.steps:
        op, node = row.node.op, node_status(row)
        if isinstance(op, Call) and node.kind == "call" and node.attempts and not node.cached:
            (misses if op.cache else uncached.setdefault(op.action, [])).append(row)
    return misses, [*uncached.values()]


def _label(rows: list[Row]) -> str:
    if len(rows) == 1:
        return rows[0].id
    if all(row.legs for row in rows):
        return f"{len(rows):,} legs of {subject(rows[0].node.op)}"
    return f"{rows[0].id} and {len(rows) - 1:,} more"
