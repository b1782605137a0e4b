"""What changed between two plans, node by node."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from headrace_core.plan.compiler.compiled import CompiledPlan
from headrace_core.plan.compiler.nodes import generation_digest
from headrace_core.plan.model.grounds import CodeChange, FileChange, code_changes, file_changes, uncompared
from headrace_core.plan.model.node import Node
from headrace_core.plan.saved import SavedInput, SavedLiteral, SavedNode, SavedPending, saved_node
from headrace_core.plan.text import printable, some

_KEYED_FIELDS = ("body", "tier", "nondeterministic", "layers", "capabilities", "effects", "placement")
_SETTINGS = ("kind", "conflict", "runtime", "arms")
_LINES_A_SECTION = 50
_NEVER_COMPARED = "the plans of children and later rounds, and whatever actions read outside the workspace"


class Rekeyed(Struct, frozen=True):
    """A node whose key changed. With no `fields`, the node is as it was and only inherits a change."""

    id: str
    """The node's id."""
    old_key: str
    """Its key in the old plan."""
    new_key: str
    """Its key in the new plan."""
    fields: tuple[str, ...]
    """What differs in its own material: `body`, `tier`, `effects`, `inputs[2]`, or "argument `rate`"."""
    upstream: tuple[str, ...]
    """Its dependencies whose keys changed."""
    body_fields: tuple[str, ...] = ()
    """Where both bodies are dicts, the items that differ."""

    @property
    def own(self) -> bool:
        """Whether its own material changed, and not just that of a node that it depends on."""
        return bool(self.fields)

    def __str__(self) -> str:
        body = f"body ({some(self.body_fields)})" if self.body_fields else "body"
        fields = [body if field == "body" else field for field in self.fields]
        reasons = [f"{some(fields, 6)} changed"] if fields else []
        reasons += [f"follows {some(self.upstream)}"] if self.upstream else []
        return f"{printable(self.id)}: {'; '.join(reasons)}"


class Changed(Struct, frozen=True):
    """A change to a node outside its key."""

    id: str
    """The node's id."""
    field: str
    """The name of the field that changed."""
    old: Any
    """The field's value in the old plan."""
    new: Any
    """Its value in the new plan."""

    def __str__(self) -> str:
        return f"{printable(self.id)}: {self.field} {printable(str(self.old))} -> {printable(str(self.new))}"


class Rewired(Struct, frozen=True):
    """The edges that a node gained and lost, declared or inferred."""

    id: str
    """The node's id."""
    added: tuple[str, ...]
    """The nodes that it now waits for."""
    removed: tuple[str, ...]
    """The nodes that it no longer waits for."""

    def __str__(self) -> str:
        changes = (("now waits for", self.added), ("no longer waits for", self.removed))
        return f"{printable(self.id)}: " + "; ".join(f"{words} {some(ids)}" for words, ids in changes if ids)


class PlanDiff(Struct, frozen=True):
    """What changes from an old plan to a new one, with nodes matched by id. It is true if they are known to differ."""

    old_digest: str
    """The old plan's digest."""
    new_digest: str
    """The new plan's digest."""
    added: tuple[str, ...]
    """The ids that only the new plan has."""
    removed: tuple[str, ...]
    """The ids that only the old plan has."""
    rekeyed: tuple[Rekeyed, ...]
    """The nodes whose keys changed."""
    unchanged: tuple[str, ...]
    """The ids of the nodes that kept their keys. They may still appear in `priorities`, `edges` and `settings`."""
    priorities: tuple[Changed, ...]
    """Changes of `priority`."""
    edges: tuple[Rewired, ...]
    """Changes of what nodes wait for."""
    settings: tuple[Changed, ...]
    """Changes of `kind`, `conflict`, `runtime` and `arms`."""
    files: tuple[FileChange, ...]
    """The input files that differ."""
    functions: tuple[CodeChange, ...]
    """The `apply` nodes whose function, or something that it uses, differs."""
    actions: tuple[CodeChange, ...]
    """The actions whose code differs."""
    uncompared: tuple[str, ...]
    """The actions, and the nodes of functions, whose code one of the plans doesn't wholly know."""
    same_nodes: bool
    """Whether the plans are the same apart from their grounds."""
    control: tuple[str, ...] = ()
    """The ids of both plans' control nodes. As in a drawing's title, the printed counts leave them out."""

    def __bool__(self) -> bool:
        return not self.same_nodes or bool(self.files or self.functions or self.actions)

    def __str__(self) -> str:
        old, new = self.old_digest, self.new_digest
        unknown = f"the code of {some(self.uncompared, 6)}" if self.uncompared else ""
        if not self:
            digests = f"both plans have the digest {new}"
            if old != new:
                digests = f"the digests {old} and {new} differ only in how much code they cover"
            return f"No changes: {digests}. Not compared: {unknown and f'{unknown}; '}{_NEVER_COMPARED}."
        lines = [f"{old} -> {new}: {'the same nodes, with other files or code' if self.same_nodes else self._counts()}"]
        own_first = sorted(self.rekeyed, key=lambda node: not node.own)
        others = (*self.priorities, *self.edges, *self.settings)
        for sign, items in (("+", self.added), ("-", self.removed), ("~", own_first), ("*", others)):
            lines += _section(sign, items)
        if len(lines) == 1 and not self.same_nodes:
            lines.append("* the flow's name, the order of nodes, their conflicts or their generations differ")
        for changes in (self.files, self.functions, self.actions):
            lines += _section("!", changes)
        return "\n".join([*lines, f"Not compared: {unknown}."] if unknown else lines)

    def _counts(self) -> str:
        control, rekeyed = set(self.control), [node.id for node in self.rekeyed]
        groups = {"added": self.added, "removed": self.removed, "rekeyed": rekeyed, "unchanged": self.unchanged}
        counts = ", ".join(f"{len(set(ids) - control):,} {word}" for word, ids in groups.items())
        if others := len(control.difference(self.unchanged)):
            counts += f" ({others:,} control {'node' if others == 1 else 'nodes'} also changed)"
        return counts


def _section(sign: str, items: Sequence[object]) -> Iterator[str]:
    yield from (f"{sign} {printable(str(item), 600)}" for item in items[:_LINES_A_SECTION])
    if len(items) > _LINES_A_SECTION:
        yield f"{sign} and {len(items) - _LINES_A_SECTION:,} more"


def diff_plans(old: CompiledPlan, new: CompiledPlan) -> PlanDiff:
    before = {node.id: node for node in old.nodes}
    kept = [(before[node.id], node) for node in new.nodes if node.id in before]
    kept_ids = {node.id for node, _ in kept}
    left, right = old.grounds, new.grounds
    latest = before | {node.id: node for node in new.nodes}
    return PlanDiff(
        old_digest=old.digest,
        new_digest=new.digest,
        added=tuple(node.id for node in new.nodes if node.id not in before),
        removed=tuple(node.id for node in old.nodes if node.id not in kept_ids),
        rekeyed=tuple(
            _blame(saved_node(was, old.codec), saved_node(now, new.codec), old, new)
            for was, now in kept
            if was.key != now.key
        ),
        unchanged=tuple(now.id for was, now in kept if was.key == now.key),
        priorities=tuple(_changes(kept, ("priority",))),
        edges=tuple(_rewirings(kept)),
        settings=tuple(_changes(kept, _SETTINGS)),
        files=tuple(file_changes(left.files, right.files)),
        functions=tuple(code_changes(left.functions, right.functions)),
        actions=tuple(code_changes(left.actions, right.actions)),
        uncompared=(*uncompared(left.functions, right.functions), *uncompared(left.actions, right.actions)),
        same_nodes=old.digest == new.digest or _without_grounds(old) == _without_grounds(new),
        control=tuple(id for id, node in latest.items() if node.kind == "control"),
    )


def _without_grounds(plan: CompiledPlan) -> object:
    return generation_digest("", plan.flow, plan.nodes), plan.generation, [node.generation for node in plan.nodes]


def _changes(kept: list[tuple[Node, Node]], fields: tuple[str, ...]) -> Iterator[Changed]:
    for was, now in kept:
        for field in fields:
            if getattr(was, field) != getattr(now, field):
                yield Changed(now.id, field, getattr(was, field), getattr(now, field))


def _rewirings(kept: list[tuple[Node, Node]]) -> Iterator[Rewired]:
    for was, now in kept:
        if moved := set(was.depends_on) ^ set(now.depends_on):
            added, removed = (tuple(filter(moved.__contains__, node.depends_on)) for node in (now, was))
            yield Rewired(now.id, added, removed)


def _blame(was: SavedNode, now: SavedNode, old: CompiledPlan, new: CompiledPlan) -> Rekeyed:
    fields = [field for field in _KEYED_FIELDS if getattr(was, field) != getattr(now, field)]
    upstream: dict[str, None] = {}
    before, after = _by_name(was), _by_name(now)
    for slot in after | before:
        left, right = before.get(slot), after.get(slot)
        if left is None or right is None or _own_part(left) != _own_part(right):
            fields.append(slot[0])
        elif isinstance(left, SavedLiteral) or isinstance(right, SavedLiteral):
            continue
        elif old.node(left.node).key != new.node(right.node).key:
            if left.node == right.node:
                upstream[right.node] = None
            else:
                fields.append(slot[0])
    if [slot for slot in before if slot in after] != [slot for slot in after if slot in before]:
        fields.append("the order of inputs")
    names = sorted(was.body_fields | now.body_fields) if was.body_fields and now.body_fields else []
    body_fields = tuple(name for name in names if was.body_fields.get(name) != now.body_fields.get(name))
    return Rekeyed(now.id, was.key, now.key, tuple(dict.fromkeys(fields)), tuple(upstream), body_fields)


def _own_part(item: SavedInput) -> object:
    """The input less what doesn't enter a key: its name, and the id of the node it refers to."""
    if isinstance(item, SavedPending):
        return SavedPending
    return item.digest if isinstance(item, SavedLiteral) else replace(item, node="", name="")


def _by_name(node: SavedNode) -> dict[tuple[str, int], SavedInput]:
    """Named inputs are matched by name, so that adding one doesn't put the blame on all those after it."""
    slots: dict[tuple[str, int], SavedInput] = {}
    uses: Counter[str] = Counter()
    for index, item in enumerate(node.inputs):
        name = f"inputs[{index}]" if isinstance(item, SavedPending) or not item.name else f"argument `{item.name}`"
        uses[name] += 1
        slots[name, uses[name]] = item
    return slots
