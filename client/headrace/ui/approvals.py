"""The plan that an approver reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, cast

from headrace.runs.masked import MaskedRun
from headrace.runs.previews import Previews
from headrace.runs.snapshot import Snapshot
from headrace.ui.visit import Visit
from headrace_core.flow.graph import Call, Child, GraphNode
from headrace_core.plan import Plan

PlannedCall = tuple[GraphNode, dict[str, Any]]
"""A call, with its arguments."""

_MOST_REMARKS = 10
_MOST_CALLS = 10


@dataclass(frozen=True)
class Proposal:
    digest: str
    """The digest of the plan that `tree` shows, so that what is approved is what was read."""
    tree: str
    remarks: tuple[str, ...]
    irreversible: Sequence[PlannedCall] = ()
    """The first few such calls, each with its arguments, which `tree` cuts short."""
    more: int = 0
    is_addition: bool = False
    """Whether an async flow has appended it to a plan that is under way."""


@dataclass(frozen=True)
class _Source:
    """The key of a cache, since compiling a large plan takes too long to repeat at every refresh."""

    digest: str
    run: str
    """Two runs may have one plan and different secrets."""
    shown: MaskedRun = field(compare=False)


def proposal(visit: Visit) -> Proposal | None:
    snapshot = visit.snapshot
    header = snapshot.header
    if not (header and (header.hold == "approval" or header.proposal) and snapshot.graph):
        return None
    final = [node for node in planned_calls(snapshot) if _is_irreversible(node)]
    shown = with_arguments(final[:_MOST_CALLS], snapshot, visit.previews)
    compiled = _compiled(_Source(header.digest, snapshot.origin.run, visit.shown))
    return replace(compiled, irreversible=shown, more=len(final) - len(shown), is_addition=bool(header.proposal))


def planned_calls(snapshot: Snapshot) -> list[GraphNode]:
    """The calls and the child runs that have not begun, with the irreversible ones first."""
    nodes = snapshot.graph_nodes[: (snapshot.header and snapshot.header.proposal) or None]
    begun = {row.index for row in snapshot.rows if not row.legs and row.state != "pending"}
    calls = (node for index, node in enumerate(nodes) if isinstance(node.op, Call | Child) and index not in begun)
    return sorted(calls, key=_is_irreversible, reverse=True)


def with_arguments(calls: list[GraphNode], snapshot: Snapshot, previews: Previews) -> list[PlannedCall]:
    known = {row.index: row for row in snapshot.rows if row.state == "succeeded" and not (row.legs or row.role)}
    return [(call, previews.planned(call, snapshot.graph_nodes, known)) for call in calls]


def _is_irreversible(node: GraphNode) -> bool:
    return isinstance(node.op, Call) and node.op.tier == "irreversible"


@lru_cache(maxsize=8)
def _compiled(source: _Source) -> Proposal:
    plan = cast(Plan, source.shown.plan())
    return Proposal(plan.base_digest, plan.tree(), tuple(map(str, plan.diagnostics[:_MOST_REMARKS])))
