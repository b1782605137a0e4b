"""Drafts in, nodes out: check, order, key, then infer edges from file effects."""

from collections.abc import Iterable, Sequence
from itertools import islice

from msgspec.msgpack import encode as pack

from headrace_core.errors import HeadraceError
from headrace_core.plan.compiler.conflicts import Passes
from headrace_core.plan.compiler.order import cycle, plan_order
from headrace_core.plan.compiler.writers import Footprint
from headrace_core.plan.digests import check_material, invalid_field, is_text, material_digest
from headrace_core.plan.files.filesets import Effects, checked_effects
from headrace_core.plan.hashing import tagged_hash
from headrace_core.plan.keys import key_over_keys
from headrace_core.plan.model.drafts import CONFLICT_STRATEGIES, KINDS, MAX_PRIORITY, RUNTIME_STRATEGIES, Draft
from headrace_core.plan.model.node import Node, copy_material
from headrace_core.values import Codec

MAX_NODES = 100_000
"""The most nodes that a plan may have, not counting those of the kind `control`."""
MAX_NODES_WITH_CONTROL = 5 * MAX_NODES


def compile_nodes(old: Sequence[Node], drafts: Iterable[Draft], generation: int, codec: Codec) -> list[Node]:
    """The nodes that the drafts add to `old`, in plan order."""
    declared = _within_limits(old, drafts)
    if not declared:
        return []
    effects = list(map(_checked, declared))
    names = [draft.material.dependencies for draft in declared]
    order = _ordered(old, declared, names)

    keys = {node.id: node.key for node in old}
    for index in order:
        keys[declared[index].id] = _key(declared[index], effects[index], keys, codec)

    ids = list(keys)
    footprints = [Footprint(node.id, node.effects, node.tier, node.conflict, node.arms) for node in old]
    for index in order:
        draft = declared[index]
        footprints.append(Footprint(draft.id, effects[index], draft.material.tier, draft.conflict, tuple(draft.arms)))
    position = {node_id: at for at, node_id in enumerate(ids)}
    edges = [*(node._material.dependencies for node in old), *(names[index] for index in order)]
    passes = Passes(footprints, [tuple(map(position.__getitem__, named)) for named in edges], len(old))

    nodes = []
    for at, index in enumerate(order, len(old)):
        draft = declared[index]
        inferred = tuple(map(ids.__getitem__, sorted(passes.inferred[at]))) if at in passes.inferred else ()
        node = Node(
            id=draft.id,
            key=keys[draft.id],
            kind=draft.kind,
            tier=draft.material.tier,
            effects=effects[index],
            priority=draft.priority,
            conflict=draft.conflict,
            runtime=draft.runtime,
            depends_on=names[index] + inferred,
            inferred=inferred,
            conflicts=passes.conflicts_of(at),
            generation=generation,
            arms=footprints[at].arms,
            label=draft.label,
            group=tuple(draft.group),
            cache=bool(draft.cache),
            _material=copy_material(draft.material, effects[index]),
        )
        nodes.append(node)
    return nodes


def generation_digest(previous: str, flow: str, nodes: Iterable[Node]) -> str:
    """Covers what an approver agrees to. Effects are in it through each node's key."""
    rows = [
        (
            *(node.id, node.kind, node.key, node.priority, node.conflict, node.runtime),
            *(node.arms, node.depends_on, [(each.path, each.verdict) for each in node.conflicts]),
        )
        for node in nodes
    ]
    return tagged_hash("plan", previous.encode(), flow.encode(), pack(rows))


def _within_limits(old: Sequence[Node], drafts: Iterable[Draft]) -> list[Draft]:
    declared = list(islice(drafts, MAX_NODES_WITH_CONTROL + 1))
    total = len(old) + len(declared)
    if total > MAX_NODES_WITH_CONTROL:
        limit, what = MAX_NODES_WITH_CONTROL, "nodes, counting control nodes"
    elif total > MAX_NODES and sum(getattr(each, "kind", "") != "control" for each in (*old, *declared)) > MAX_NODES:
        limit, what = MAX_NODES, "nodes"
    else:
        return declared
    raise HeadraceError(
        "graph_too_large",
        f"The plan would hold more than {limit:,} {what}. Split the work into child flows or rounds.",
        {"limit": limit},
    )


def _checked(draft: Draft) -> Effects:
    if not isinstance(draft, Draft):
        raise invalid_field("draft", draft, "a Draft")
    if not draft.id or not is_text(draft.id):
        raise invalid_field("id of a draft", draft.id, "a non-empty str")
    try:
        check_material(draft.material)
        _check_options(draft)
        return checked_effects(draft.effects)
    except HeadraceError as error:
        raise _naming(draft, error) from None


def _check_options(draft: Draft) -> None:
    if draft.kind not in KINDS:
        raise invalid_field("kind", draft.kind, f"one of {KINDS}")
    if type(draft.priority) is not int or abs(draft.priority) > MAX_PRIORITY:
        raise invalid_field("priority", draft.priority, "an int within ±(2**53 - 1)")
    if draft.conflict not in CONFLICT_STRATEGIES:
        raise invalid_field("conflict strategy", draft.conflict, f"one of {CONFLICT_STRATEGIES}")
    if draft.runtime not in RUNTIME_STRATEGIES:
        raise invalid_field("runtime strategy", draft.runtime, f"one of {RUNTIME_STRATEGIES}")
    if draft.conflict == "lane" and draft.material.tier == "irreversible":
        rule = "'serialize' or 'fail' for an irreversible node, since a lane may have to run again"
        raise invalid_field("conflict strategy", draft.conflict, rule)
    if not is_text(draft.label) or not all(map(is_text, draft.group)):
        raise invalid_field("label or group", (draft.label, draft.group), "text")
    if draft.arms and not (all(map(_is_arm, draft.arms)) and len(dict(draft.arms)) == len(draft.arms)):
        raise invalid_field("list of arms", draft.arms, "(branch id, arm number) tuples, one for each branch")


def _is_arm(arm: object) -> bool:
    return type(arm) is tuple and len(arm) == 2 and is_text(arm[0]) and type(arm[1]) is int and 0 <= arm[1] < 2**31


def _ordered(old: Sequence[Node], drafts: Sequence[Draft], names: Sequence[Sequence[str]]) -> Sequence[int]:
    index_of = {node.id: -1 for node in old}
    for index, draft in enumerate(drafts):
        if index_of.setdefault(draft.id, index) != index:
            raise HeadraceError(
                "duplicate_node",
                f"The plan already has a node {draft.id!r}. Give each node an id of its own.",
                {"node": draft.id},
            )
    in_order = True
    for index, named in enumerate(names):
        for name in named:
            if name not in index_of:
                raise HeadraceError(
                    "unknown_dependency",
                    f"Node {drafts[index].id!r} depends on {name!r}, which is not in the plan. "
                    "Add a draft with that id, or correct the Ref or Pending.",
                    {"node": drafts[index].id, "dependency": name},
                )
            in_order = in_order and index_of[name] < index
    if in_order:
        return range(len(drafts))
    parents = [[index_of[name] for name in named if index_of[name] >= 0] for named in names]
    return plan_order(parents, lambda loop: cycle([draft.id for draft in drafts], loop, {}))


def _key(draft: Draft, effects: Effects, keys: dict[str, str], codec: Codec) -> str:
    try:
        return key_over_keys(draft.material, material_digest(draft.material, effects), b"", keys, codec)
    except HeadraceError as error:
        raise _naming(draft, error) from None


def _naming(draft: Draft, error: HeadraceError) -> HeadraceError:
    code = "invalid_node" if error.code == "uncanonical_value" else error.code
    return HeadraceError(code, f"Node {draft.id!r}: {error.message}", {**error.data, "node": draft.id})
