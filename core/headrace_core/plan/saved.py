"""A plan as JSON. Bodies and literals are saved as digests; labels are saved as they are."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from headrace_core.errors import HeadraceError
from headrace_core.plan.compiler.compiled import CompiledPlan
from headrace_core.plan.digests import declaration_digest, is_text, value_digest
from headrace_core.plan.files.filesets import NO_EFFECTS, Effects
from headrace_core.plan.hashing import FORMAT_VERSION
from headrace_core.plan.model.drafts import Digested, Draft, Input, Literal, Material, Pending, Ref
from headrace_core.plan.model.grounds import NO_GROUNDS, Grounds
from headrace_core.plan.model.node import Conflict, Node
from headrace_core.plan.text import printable
from headrace_core.values import Codec

Hex = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class _Record(Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class SavedLiteral(_Record, tag="literal"):
    digest: Hex
    name: str = ""


class SavedRef(_Record, tag="ref"):
    node: str
    path: tuple[str | int, ...] = ()
    encoded_path: bytes = b""
    """Instead of `path`, when a segment is neither a str nor an int."""
    name: str = ""


class SavedPending(_Record, tag="pending"):
    node: str


SavedInput = SavedLiteral | SavedRef | SavedPending


class SavedNode(_Record):
    id: str
    key: Hex
    kind: str
    tier: str
    priority: int
    conflict: str
    runtime: str
    generation: Annotated[int, Meta(ge=0)]
    depends_on: tuple[str, ...]
    inferred: tuple[str, ...]
    conflicts: tuple[Conflict, ...]
    body: Hex
    body_fields: dict[str, Hex] = {}
    inputs: tuple[SavedInput, ...] = ()
    effects: Effects = NO_EFFECTS
    nondeterministic: bool = False
    layers: tuple[str, ...] = ()
    capabilities: tuple[str, ...] = ()
    placement: Hex | None = None
    arms: tuple[tuple[str, int], ...] = ()
    label: str = ""
    group: tuple[str, ...] = ()
    cache: bool = False


_SHARED_WITH_DRAFT = ("id", "kind", "priority", "conflict", "runtime", "effects", "arms", "label", "group", "cache")
_DERIVED = ("key", "generation", "depends_on", "inferred")


class _Format(Struct):
    format: int


class SavedPlan(_Record):
    format: int
    id: str
    flow: str
    digest: Hex
    base_digest: Hex
    generation: Annotated[int, Meta(ge=0, le=100_000)]
    nodes: list[SavedNode]
    grounds: Grounds = NO_GROUNDS

    def generations(self, codec: Codec) -> list[list[Draft]]:
        drafts: list[list[Draft]] = [[] for _ in range(self.generation + 1)]
        for node in self.nodes:
            drafts[min(node.generation, self.generation)].append(_draft(node, codec))
        return drafts

    def verify(self, plan: CompiledPlan) -> None:
        for saved, node in zip(self.nodes, plan.nodes, strict=True):
            for field in ("id", *_DERIVED):
                if getattr(saved, field) != getattr(node, field):
                    raise damaged(f"Node {saved.id!r} has a `{field}` that doesn't follow from the rest.")
            if [each.verdict for each in saved.conflicts] != [each.verdict for each in node.conflicts]:
                raise damaged(f"Node {saved.id!r} has conflicts that don't follow from the rest.")
        if (self.digest, self.base_digest) != (plan.digest, plan.base_digest):
            raise damaged("Its digest doesn't match its nodes, files and functions.")


def save(plan: CompiledPlan) -> str:
    nodes = [saved_node(node, plan.codec) for node in plan.nodes]
    saved = SavedPlan(
        FORMAT_VERSION, plan.id, plan.flow, plan.digest, plan.base_digest, plan.generation, nodes, plan.grounds
    )
    return msgspec.json.encode(saved).decode()


def load(text: str | bytes) -> SavedPlan:
    try:
        version = msgspec.json.decode(text, type=_Format).format
        if version != FORMAT_VERSION:
            raise damaged(f"It is in format {version}, and this release reads format {FORMAT_VERSION}.")
        return msgspec.json.decode(text, type=SavedPlan)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise damaged(f"{error}.") from None


def damaged(reason: str) -> HeadraceError:
    return HeadraceError(
        "invalid_plan",
        f"The saved plan can't be read. {printable(reason, 400)} Save it again with Plan.to_json(), and don't edit it.",
    )


def saved_node(node: Node, codec: Codec) -> SavedNode:
    material = node._material
    return SavedNode(
        **{field: getattr(node, field) for field in (*_SHARED_WITH_DRAFT, *_DERIVED)},
        tier=node.tier,
        conflicts=node.conflicts,
        body=declaration_digest(material.body, "body").hex(),
        body_fields=_field_digests(material.body),
        inputs=tuple(_saved_input(item, codec) for item in material.inputs),
        nondeterministic=material.nondeterministic,
        layers=tuple(sorted(set(material.layers))),
        capabilities=tuple(sorted(set(material.capabilities))),
        placement=None if material.placement is None else declaration_digest(material.placement, "placement").hex(),
    )


def _field_digests(body: Any) -> dict[str, str]:
    if isinstance(body, Digested):
        return dict(body.fields)
    if not isinstance(body, dict) or not all(map(is_text, body)):
        return {}
    return {name: declaration_digest(body[name], "body").hex() for name in sorted(body)}


def _saved_input(item: Input, codec: Codec) -> SavedInput:
    if isinstance(item, Literal):
        return SavedLiteral(value_digest(item.value, codec).hex(), item.name)
    if isinstance(item, Pending):
        return SavedPending(item.node_id)
    if all((type(step) is str and is_text(step)) or (type(step) is int and abs(step) < 2**53) for step in item.path):
        return SavedRef(item.node_id, tuple(item.path), name=item.name)
    return SavedRef(item.node_id, encoded_path=codec.encode(tuple(item.path)), name=item.name)


def _draft(node: SavedNode, codec: Codec) -> Draft:
    material = Material(
        body=Digested(node.body, tuple(node.body_fields.items())),
        inputs=[_input(item, codec) for item in node.inputs],
        tier=node.tier,
        nondeterministic=node.nondeterministic,
        layers=node.layers,
        capabilities=node.capabilities,
        placement=None if node.placement is None else Digested(node.placement),
    )
    return Draft(material=material, **{field: getattr(node, field) for field in _SHARED_WITH_DRAFT})


def _input(item: SavedInput, codec: Codec) -> Input:
    if isinstance(item, SavedLiteral):
        return Literal(Digested(item.digest), item.name)
    if isinstance(item, SavedPending):
        return Pending(item.node)
    return Ref(item.node, codec.decode(item.encoded_path) if item.encoded_path else item.path, item.name)
