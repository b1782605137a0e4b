"""What planning asks of each kind of node."""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from msgspec.structs import asdict

from headrace_core.flow.graph import GraphNode, Op, subject
from headrace_core.plan import Material
from headrace_core.plan.model.drafts import Input

OpT = TypeVar("OpT", bound=Op)


class Kind(Generic[OpT]):
    """How the nodes with one type of op are checked, keyed and drawn. The defaults suit a plain step."""

    named_arguments: ClassVar[bool] = False
    """Whether its input is a dict of a function's arguments, each of which is keyed and shown by itself."""
    unkeyed: ClassVar[tuple[str, ...]] = ()
    """The op's fields, besides its `points_to`, that only say where things are. A key must not depend on them."""
    passes_on: ClassVar[bool] = False
    """Whether it only hands its input on, so that the input counts as used only if its own result is."""
    follows_previous: ClassVar[bool] = False
    """Whether it starts after the node just before it in the graph, even if it has no edge to that node."""
    reads_leg: ClassVar[bool] = False
    """Whether it uses its leg's result itself, whatever becomes of its own."""

    def label(self, op: OpT, shown: Sequence[str]) -> str:
        """What the node is drawn as. `shown` holds its arguments, as text."""
        return subject(op) if op.glue else f"{subject(op)}({', '.join(shown)})"

    def category(self, op: OpT) -> str:
        """The node's `kind` in a plan."""
        return "control" if op.glue else "step"

    def material(self, op: OpT, parameters: list[str], inputs: list[Input]) -> Material:
        """Everything that goes into the node's key."""
        return Material({"op": type(op).__name__.lower(), "parameters": parameters, **self.keyed_fields(op)}, inputs)

    def keyed_fields(self, op: OpT) -> dict[str, Any]:
        unkeyed = op.points_to + self.unkeyed
        return {name: value for name, value in asdict(op).items() if name not in unkeyed}

    def headings(self, node: GraphNode, previous: GraphNode, shown: Sequence[str]) -> tuple[str, ...]:
        """If the node opens a block, the titles of the nested groups that the block is drawn in."""
        return ()

    def arm(self, op: OpT) -> int | None:
        """If the node opens one of several blocks of which at most one runs, the number of that block."""
        return None

    def condition(self, op: OpT) -> str:
        """If the node opens a block that may never run, a few words that say when it does."""
        return ""

    def leg_end(self, op: OpT) -> int | None:
        """If the node repeats the nodes that follow it, the index of the last of those."""
        return None

    def if_unused(self, op: OpT, id: str) -> str:
        """If waiting for the node is not enough and its value must be used, the refusal that says so."""
        return ""
