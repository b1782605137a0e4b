"""The graph of everything that a function depends on, and its digests. Nothing recurses, so any depth works."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

from headrace_core.fingerprint.atoms import pack


class Blame(NamedTuple):
    """How a value was reached, for the message if it is refused."""

    kind: str
    name: str
    """What `ignore` takes to leave it out."""
    user: str
    attribute: str = ""
    """The innermost `Class.attribute` on the way, which `ignore` takes too."""


@dataclass(slots=True, eq=False)
class Vertex:
    blame: Blame | None
    """None where a value without identity counts by its type instead of being refused."""
    name: str = ""
    """Set on the pieces that a person would look for. The others count towards the piece that holds them."""
    content: list[bytes] = field(default_factory=list)
    children: list["Vertex"] = field(default_factory=list)
    unordered: bool = False
    own: bytes = b""

    def write(self, *scalars: object) -> None:
        self.content.append(pack(scalars))

    def add(self, child: "Vertex") -> None:
        self.content.append(b"*")
        self.children.append(child)


def own_digest(start: Vertex) -> bytes:
    """Covers a vertex and its nameless descendants, and only the names of the pieces they refer to."""
    stack = [] if start.own else [(start, iter(start.children))]
    depths = {start: 0}
    while stack:
        vertex, pending = stack[-1]
        for child in pending:
            if not (child.name or child.own or child in depths):
                depths[child] = len(stack)
                stack.append((child, iter(child.children)))
                break
        else:
            stack.pop()
            marks = {child: pack(child.name or child.own or len(stack) - depths[child]) for child in vertex.children}
            if vertex.unordered:
                vertex.children.sort(key=marks.__getitem__)
            vertex.own = sha256(pack((vertex.content, [marks[child] for child in vertex.children]))).digest()
    return start.own


def names_without(root: Vertex, targets: set[Vertex]) -> frozenset[str]:
    """The names of the pieces from which none of `targets` can be reached."""
    parents: dict[Vertex, list[Vertex]] = {root: []}
    order = [root]
    for vertex in order:
        for child in vertex.children:
            if child not in parents:
                order.append(child)
            parents.setdefault(child, []).append(vertex)
    reaching, pending = set(targets), list(targets)
    while pending:
        fresh = set(parents.get(pending.pop(), ())) - reaching
        reaching |= fresh
        pending += fresh
    return frozenset({vertex.name for vertex in order} - {vertex.name for vertex in reaching})


def digests(root: Vertex) -> tuple[str, dict[str, str]]:
    """The digest of the whole graph, which includes how it is wired, and a short one for each named piece."""
    whole = sha256(b"headrace fingerprint 1")
    pieces: dict[str, set[bytes]] = {}
    numbers = {root: 0}
    order = [root]
    for vertex in order:
        own = own_digest(vertex)
        if vertex.name:
            pieces.setdefault(vertex.name, set()).add(own)
        for child in vertex.children:
            if child not in numbers:
                numbers[child] = len(order)
                order.append(child)
        whole.update(pack((vertex.content, [numbers[child] for child in vertex.children])))
    return whole.hexdigest(), {name: sha256(b"".join(sorted(own))).hexdigest()[:12] for name, own in pieces.items()}
