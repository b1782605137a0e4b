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
    """An input whose value is known when the plan is made."""

    value: Any
    """The value. Its type counts in keys, and so does the order of a dict."""
    name: str = ""
    """The argument's name, with which `Plan.diff` says what changed. It is not hashed."""


class Digested(Struct, frozen=True):
    """Stands in for a body, placement or literal of which a saved plan kept only the digest.

    No value of a user's is one of these, so data that merely looks like a digest is never taken for one.
    """

    digest: str
    fields: tuple[tuple[str, str], ...] = ()
    """The digest of each item of a dict, so that a diff can name the one that changed."""


class Ref(Struct, frozen=True):
    """An input that is another node's result, or a part of it."""

    node_id: str
    """The node whose result is taken."""
    path: Sequence[Any] = ()
    """The fields and items that lead to the part, as for `project`."""
    name: str = ""
    """The argument's name, with which `Plan.diff` says what changed. It is not hashed."""

    def __post_init__(self) -> None:
        freeze_lists(self, "path")


class Pending(Struct, frozen=True):
    """An input that waits for another node, and takes nothing from it."""

    node_id: str
    """The node to wait for."""


Input: TypeAlias = Literal | Ref | Pending


class Material(Struct, frozen=True):
    """Everything that can change a node's result, and so everything in its keys."""

    body: Any = None
    """What the node does, as any value that has a canonical form. The order of its dicts doesn't count."""
    inputs: Sequence[Input] = ()
    """Its `Literal`, `Ref` and `Pending` inputs, in order."""
    tier: str = "sealed"
    """`sealed`, `compensable` or `irreversible`."""
    nondeterministic: bool = False
    """Whether one key may give different results."""
    layers: Sequence[str] = ()
    """The names of the layers of its environment. Their order doesn't count."""
    capabilities: Sequence[str] = ()
    """Labels for what it may do. Their order doesn't count."""
    placement: Any = None
    """Where it runs, as any value that has a canonical form."""
    effects: Any = NO_EFFECTS
    """Its files. `compile_plan` replaces these with the draft's own, so that the two can't disagree."""
    version: int = FORMAT_VERSION
    """The version of the key format."""

    def __post_init__(self) -> None:
        freeze_lists(self, "inputs", "layers", "capabilities")

    @property
    def dependencies(self) -> tuple[str, ...]:
        """The ids that the inputs name, in order and once each. A node's declared edges come from here alone."""
        return tuple({item.node_id: None for item in self.inputs if not isinstance(item, Literal)})


class Draft(Struct, frozen=True):
    """A node before it is compiled. Only `material` and `effects` enter its key."""

    id: str
    """The node's address in its plan."""
    material: Material
    """All that can change its result."""
    effects: Effects = NO_EFFECTS
    """Its files."""
    kind: str = "step"
    """`step`, `agent`, `merge`, or `control` for glue such as a branch's join."""
    priority: int = 0
    """An int within ±(2⁵³ - 1). Higher runs first."""
    conflict: str = "serialize"
    """What to do about another writer of its files: `serialize`, `lane` or `fail`."""
    runtime: str = "delay-rebase"
    """What to do when lanes collide: `delay-rebase` or `stop-merge`."""
    arms: Sequence[tuple[str, int]] = ()
    """A `(branch id, arm number)` for each branch that it lies in, outermost first."""
    label: str = ""
    """The text to draw for it."""
    group: Sequence[str] = ()
    """The ids of its enclosing scopes, outermost first, for drawing."""
    cache: bool = False
    """Whether its result may come from the cache, for drawing."""

    def __post_init__(self) -> None:
        freeze_lists(self, "arms", "group")
