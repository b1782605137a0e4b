"""The plan that an approver reads."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import cast

from headrace.runs.masked import MaskedRun
from headrace.runs.snapshot import Snapshot
from headrace_core.plan import Plan

_MOST_REMARKS = 10


@dataclass(frozen=True)
class Proposal:
    digest: str
    """The digest of the plan that `tree` shows, so that what is approved is what was read."""
    tree: str
    remarks: tuple[str, ...]


@dataclass(frozen=True)
class _Source:
    """The key of a cache, since compiling a large plan takes too long to repeat at every refresh."""

    digest: str
    run: str
    """Two runs may have one plan and different secrets."""
    shown: MaskedRun = field(compare=False)


def proposal(snapshot: Snapshot, shown: MaskedRun) -> Proposal | None:
    header = snapshot.header
    if not (header and header.hold == "approval" and snapshot.graph):
        return None
    return _compiled(_Source(header.digest, snapshot.origin.run, shown))


@lru_cache(maxsize=8)
def _compiled(source: _Source) -> Proposal:
    plan = cast(Plan, source.shown.plan())
    return Proposal(plan.base_digest, plan.tree(), tuple(map(str, plan.diagnostics[:_MOST_REMARKS])))
