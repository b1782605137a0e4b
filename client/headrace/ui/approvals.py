"""The plan that an approver reads."""

from dataclasses import dataclass, field
from functools import lru_cache

from headrace.snapshot import Snapshot
from headrace_core.flow.graph import Graph
from headrace_core.flow.review import review

_MOST_REMARKS = 10


@dataclass(frozen=True)
class Proposal:
    digest: str
    """Of the plan that `tree` shows, so that what is approved is what was read."""
    tree: str
    remarks: tuple[str, ...]


@dataclass(frozen=True)
class _Source:
    """Equal by digest, since compiling a large plan takes too long to repeat at every refresh."""

    digest: str
    flow: str
    graph: Graph = field(compare=False)


def proposal(snapshot: Snapshot) -> Proposal | None:
    header = snapshot.header
    if not (header and header.hold == "approval" and snapshot.graph):
        return None
    return _compiled(_Source(header.digest, snapshot.flow, snapshot.graph))


@lru_cache(maxsize=8)
def _compiled(source: _Source) -> Proposal:
    plan = review(source.flow, source.graph)
    return Proposal(plan.base_digest, plan.tree(), tuple(map(str, plan.diagnostics[:_MOST_REMARKS])))
