"""What the compiler takes: drafts, their key material and its three kinds of input."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from headrace_core.plan.files.filesets import NO_EFFECTS, Effects, freeze_lists
from headrace_core.plan.hashing import FORMAT_VERSION

TIERS = ("sealed", "compensable", "irreversible")
KINDS = ("step", "agent", "merge", "control")
CONFLICT_STRATEGIES = ("serialize", "lane", "fail")
RUNTIME_STRATEGIES = ("delay-rebase", "stop-merge")
MAX_PRIORITY = 2**53 - 1
"""A store ranks tasks by a float, which holds every int up to this."""


class Literal(Struct, frozen=True):
    """A value known at plan time. `name` is not hashed: `Plan.diff` uses it to say which argument changed."""

    value: Any
    name: str = ""


class Digested(Struct, frozen=True):
    """Stands in for a body, placement or literal of which a saved plan kept only the digest.

    No value of a user's is one of these, so data that merely looks like a digest is never taken for one.
    """

    digest: str
    fields: tuple[tuple[str, str], ...] = ()
    """The digest of each item of a dict, so that a diff can name the one that changed."""


class Ref(Struct, frozen=True):
    """Another node's result, or the part of it that `path` leads to. `name` is not hashed."""

    node_id: str
    path: Sequence[Any] = ()
    name: str = ""

    def __post_init__(self) -> None:
        freeze_lists(self, "path")


class Pending(Struct, frozen=True):
    """Waits for another node, and takes nothing from it."""

    node_id: str


Input: TypeAlias = Literal | Ref | Pending


class Material(Struct, frozen=True):
    """Everything that can change a node's result, and so everything in its keys.

    `body` and `placement` are declarations, so the order of their dicts doesn't count. `layers` and `capabilities`
    are sets. `compile_plan` replaces `effects` with the draft's own, so that the two can't disagree.
    """

    body: Any = None
    inputs: Sequence[Input] = ()
    tier: str = "sealed"
    nondeterministic: bool = False
    layers: Sequence[str] = ()
    capabilities: Sequence[str] = ()
    placement: Any = None
    effects: Any = NO_EFFECTS
    version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        freeze_lists(self, "inputs", "layers", "capabilities")

    @property
    def dependencies(self) -> tuple[str, ...]:
        """The ids that the inputs name, in order and once each. A node's declared edges come from here alone."""
        return tuple({item.node_id: None for item in self.inputs if not isinstance(item, Literal)})


class Draft(Struct, frozen=True):
    """A node before it is compiled. Only `material` and `effects` enter its key.

    `arms` holds a `(branch id, arm number)` for each branch that the node lies in, outermost first. `label` and
    `group` (the ids of its enclosing scopes, outermost first) are for drawing.
    """

    id: str
    material: Material
    effects: Effects = NO_EFFECTS
    kind: str = "step"
    priority: int = 0
    conflict: str = "serialize"
    runtime: str = "delay-rebase"
    arms: Sequence[tuple[str, int]] = ()
    label: str = ""
    group: Sequence[str] = ()

    def __post_init__(self) -> None:
        freeze_lists(self, "arms", "group")
