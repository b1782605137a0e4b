"""The plan compiler: file declarations, keys, conflicts, diffs and drawings. It does no I/O and reads no clock.

What is exported here is public, as `headrace.plan`.
"""

from headrace_core.plan.compiler.nodes import MAX_NODES
from headrace_core.plan.diagnostics import Diagnostic
from headrace_core.plan.diff import Changed, PlanDiff, Rekeyed, Rewired
from headrace_core.plan.files.filesets import (
    Effects,
    Filegroup,
    Glob,
    Tree,
    expand,
    matches,
)
from headrace_core.plan.files.overlap import overlaps
from headrace_core.plan.files.paths import canonical_path
from headrace_core.plan.hashing import FORMAT_VERSION
from headrace_core.plan.keys import (
    DigestMemo,
    Environment,
    content_key,
    dispatch_key,
    ordinal_key,
    plan_key,
)
from headrace_core.plan.model.drafts import Draft, Literal, Material, Pending, Ref
from headrace_core.plan.model.grounds import CodeChange, FileChange, Grounds, Pin
from headrace_core.plan.model.node import Conflict, Node
from headrace_core.plan.plan import Plan, compile_plan
from headrace_core.values import MISSING, project

__all__ = [
    "FORMAT_VERSION",
    "MAX_NODES",
    "MISSING",
    "Changed",
    "CodeChange",
    "Conflict",
    "Diagnostic",
    "DigestMemo",
    "Draft",
    "Effects",
    "Environment",
    "FileChange",
    "Filegroup",
    "Glob",
    "Grounds",
    "Literal",
    "Material",
    "Node",
    "Pending",
    "Pin",
    "Plan",
    "PlanDiff",
    "Ref",
    "Rekeyed",
    "Rewired",
    "Tree",
    "canonical_path",
    "compile_plan",
    "content_key",
    "dispatch_key",
    "expand",
    "matches",
    "ordinal_key",
    "overlaps",
    "plan_key",
    "project",
]
