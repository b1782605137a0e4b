"""A compiled node."""

from copy import deepcopy
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from headrace_core.errors import HeadraceError
from headrace_core.plan.files.filesets import Effects
from headrace_core.plan.model.drafts import Digested, Draft, Input, Literal, Material
from headrace_core.values import Missing
from headrace_core.values.wire import SCALARS

_IMMUTABLE = SCALARS | {Digested, Missing}


class Conflict(Struct, frozen=True, gc=False):
    """A node's write that other writers overlap, with no `Ref` or `Pending` path to order them.

    There is one for each declared entry and verdict, however many the other writers are.
    """

    path: str
    """The node's own entry that is contested."""
    verdict: str
    """`serialize` if the writers take turns, or `lane` if they may run at once."""
    rival: str
    """The id of one of the other writers."""


class Node(Struct, frozen=True):
    """One step of a `Plan`."""

    id: str
    """Its address in the plan, such as `root.check#2`."""
    key: str
    """Its `plan_key`: a hash of its material, and of the keys of the nodes that it depends on."""
    kind: str
    """As `Draft.kind`."""
    tier: str
    """`sealed`, `compensable` or `irreversible`."""
    effects: Effects
    """The files that it reads and changes."""
    priority: int
    """Higher runs first."""
    conflict: str
    """As `Draft.conflict`."""
    runtime: str
    """As `Draft.runtime`."""
    depends_on: tuple[str, ...]
    """Every edge: those that the material names, then the inferred ones."""
    inferred: tuple[str, ...]
    """The edges that file effects added. They only order, and may name a node later in the plan."""
    conflicts: tuple[Conflict, ...]
    """Its writes that other nodes contest."""
    generation: int
    """The generation of the plan that added it, from 0."""
    arms: tuple[tuple[str, int], ...]
    """As `Draft.arms`."""
    label: str
    """The text that is drawn for it."""
    group: tuple[str, ...]
    """As `Draft.group`."""
    cache: bool
    """As `Draft.cache`."""
    _material: Material

    def __hash__(self) -> int:
        return hash((self.id, self.key))

    @property
    def material(self) -> Material:
        """A fresh copy at each read, so that nothing done to it can make the plan disagree with its keys."""
        return copy_material(self._material, self.effects)

    @property
    def verdict(self) -> str | None:
        """`lane` if a rival may write at the same time, `serialize` if all take turns, `None` with no rival."""
        if not self.conflicts:
            return None
        return "lane" if any(conflict.verdict == "lane" for conflict in self.conflicts) else "serialize"

    @property
    def draft(self) -> Draft:
        """A copy of the draft that it was compiled from."""
        return Draft(
            id=self.id,
            material=self.material,
            effects=self.effects,
            kind=self.kind,
            priority=self.priority,
            conflict=self.conflict,
            runtime=self.runtime,
            arms=self.arms,
            label=self.label,
            group=self.group,
            cache=self.cache,
        )


def copy_material(material: Material, effects: Effects) -> Material:
    """Shares nothing mutable with the original. Call it on material that has been hashed, which bounds its depth."""
    try:
        inputs = tuple(map(_copy_input, material.inputs))
        body, placement = _copy(material.body), _copy(material.placement)
    except RecursionError:
        raise HeadraceError("payload_too_deep", "A body or literal is nested too deeply to copy. Flatten it.") from None
    return replace(material, body=body, inputs=inputs, placement=placement, effects=effects)


def _copy_input(item: Input) -> Input:
    if isinstance(item, Literal) and type(item.value) not in _IMMUTABLE:
        return Literal(_copy(item.value), item.name)
    return item


def _copy(value: Any) -> Any:
    # Several times quicker than deepcopy on plain data, which is nearly all there is.
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict:
        return {key: item if type(item) in _IMMUTABLE else _copy(item) for key, item in value.items()}
    return kind(map(_copy, value)) if kind is list or kind is tuple else deepcopy(value)
