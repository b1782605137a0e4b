"""The graph of everything that a function depends on, and its digests. Nothing here recurses, so depth is free."""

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
class Node:
    blame: Blame | None
    """None where a value without identity counts by its type instead of being refused."""
    name: str = ""
    """Set on the pieces that a person would look for. The others count towards the piece that holds them."""
    content: list[bytes] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list)
    unordered: bool = False
    own: bytes = b""

    def say(self, *scalars: object) -> None:
        self.content.append(pack(scalars))

    def add(self, child: "Node") -> None:
        self.content.append(b"*")
        self.children.append(child)


def own_digest(start: Node) -> bytes:
    """Covers a node and its nameless descendants, and only the names of the pieces they refer to."""
    stack = [] if start.own else [(start, iter(start.children))]
    depths = {start: 0}
    while stack:
        node, pending = stack[-1]
        for child in pending:
            if not (child.name or child.own or child in depths):
                depths[child] = len(stack)
                stack.append((child, iter(child.children)))
                break
        else:
            stack.pop()
            marks = {child: pack(child.name or child.own or len(stack) - depths[child]) for child in node.children}
            if node.unordered:
                node.children.sort(key=marks.__getitem__)
            node.own = sha256(pack((node.content, [marks[child] for child in node.children]))).digest()
    return start.own


def digests(root: Node) -> tuple[str, dict[str, str]]:
    """The digest of the whole graph, which includes how it is wired, and a short one for each named piece."""
    whole = sha256(b"headrace fingerprint 1")
    pieces: dict[str, set[bytes]] = {}
    numbers = {root: 0}
    order = [root]
    for node in order:
        own = own_digest(node)
        if node.name:
            pieces.setdefault(node.name, set()).add(own)
        for child in node.children:
            if child not in numbers:
                numbers[child] = len(order)
                order.append(child)
        whole.update(pack((node.content, [numbers[child] for child in node.children])))
    return whole.hexdigest(), {name: sha256(b"".join(sorted(own))).hexdigest()[:12] for name, own in pieces.items()}
