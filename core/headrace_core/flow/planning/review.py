"""A graph as the compiler's drafts. Keys cost a hash for each node, so they are derived only when someone looks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from headrace_core.errors import HeadraceError
from headrace_core.flow.body.planned import describe
from headrace_core.flow.graph import Call, Files, Graph, GraphNode
from headrace_core.flow.kinds import kind_of, leg_ends
from headrace_core.plan import Draft, Literal, Pending, Plan, Ref, compile_plan
from headrace_core.plan.files.filesets import NO_EFFECTS
from headrace_core.plan.model.drafts import Input
from headrace_core.values import Codec, fill, split_arguments
from headrace_core.values.display.masking import BY_NAME_ONLY, Masker, is_secret
from headrace_core.values.wire import POSITIONAL

_HOLE = b"\xd8\x7fa planned value."
"""A MessagePack extension that no value uses."""
_NO_FILES = Files(NO_EFFECTS)
_DECODED_BYTES = 4096
"""A longer literal is keyed by its bytes, and not shown."""

_codec = Codec(lenient=True)


class _Block(NamedTuple):
    """An arm, a leg or a part of a `catch`, as its nodes are drawn."""

    end: str
    """The id of its last node."""
    group: tuple[str, ...]
    arms: tuple[tuple[str, int], ...]


def review(flow: str, graph: Graph) -> Plan:
    """The plan of the nodes alone. `pinning.whole_plan` adds input files and code, for people to approve."""
    return compile_plan(flow, flow, list(drafts(graph)))


def drafts(graph: Graph, masker: Masker = BY_NAME_ONLY, edition: str = "") -> Iterator[Draft]:
    """`masker` affects only labels and groups, which are in no key or digest. `edition` changes only those."""
    nodes = graph.nodes
    ids = [node.id for node in nodes]
    heads = {end: head for head, end in leg_ends(nodes).items()}
    blocks = [_Block("", (), ())]
    for index, node in enumerate(nodes):
        op, kind = node.op, kind_of(node.op)
        inputs, shown = _inputs(node, ids, masker)
        parameters = [item.name for item in inputs if not isinstance(item, Pending)]
        if headings := kind.headings(node, nodes[index - 1], shown):
            end = f"{node.id.removesuffix(':item')}:result"
            if nodes[index + 1].id == f"{node.id}:result":  # The block has no steps to draw, so show what it gives.
                headings = (*headings[:-1], f"{headings[-1]} → {_inputs(nodes[index + 1], ids, masker)[1][0]}")
            arm = kind.arm(op)
            arms = () if arm is None else ((node.id.rpartition(".")[0], arm),)
            blocks.append(_Block(end, blocks[-1].group + headings, blocks[-1].arms + arms))
        inputs += [Pending(ids[earlier]) for earlier in ((index - 1,) if kind.follows_previous else node.after)]
        files = node.files or _NO_FILES
        appended = 0 < graph.planned <= index
        if appended:
            inputs += [Pending(ids[earlier]) for earlier in node.behind if earlier < index]
        if edition and not index:
            parameters.append(edition)
        yield Draft(
            node.id,
            kind.material(op, parameters, inputs),
            files.effects,
            kind=kind.category(op),
            priority=node.priority or 0,
            conflict="serialize" if appended and files.conflict == "fail" else files.conflict,  # checked already
            runtime=files.runtime,
            arms=blocks[-1].arms,
            label=kind.label(op, shown),
            group=blocks[-1].group,
            cache=isinstance(op, Call) and bool(op.cache),
        )
        if node.id == blocks[-1].end:
            blocks.pop()
        if index in heads:
            ids[heads[index]] = node.id  # What uses an `each` or a `poll` depends on all of its leg.


def label(node: GraphNode) -> str:
    """How a node is drawn, apart from its graph."""
    return kind_of(node.op).label(node.op, _inputs(node, defaultdict(lambda: "a result"), BY_NAME_ONLY)[1])


def _inputs(node: GraphNode, ids: list[str] | Mapping[int, str], masker: Masker) -> tuple[list[Input], list[str]]:
    """A node's inputs, argument by argument, and how to show each argument."""
    uses = [(ids[use.node], _codec.decode(use.path) if use.path else ()) for use in node.uses]
    if not node.parts:
        return [Ref(*use) for use in uses], []
    whole = fill(node.parts, [_HOLE] * len(uses))
    arguments = split_arguments(whole) if kind_of(node.op).named_arguments else {"": whole}
    arguments.pop(POSITIONAL, None)
    inputs: list[Input] = []
    shown = []
    taken = 0
    for name, data in arguments.items():
        own = uses[taken : taken + data.count(_HOLE)]
        taken += len(own)
        if own:
            sources = ", ".join(describe(id.removeprefix("root."), path) for id, path in own[:2])
            text = f"<{masker.text(sources, '…')}{', …' * (len(own) > 2)}>"
            if data != _HOLE:  # the planned values sit inside a literal
                inputs.append(Literal(data, name))
            inputs += [Ref(*use, name) for use in own]
        else:
            value, text = _literal(data, masker)
            inputs.append(Literal(value, name))
            text = "…" if is_secret(name) else text
        shown.append(f"{name}={text}" if name else text)
    return inputs, shown


def _literal(data: bytes, masker: Masker) -> tuple[object, str]:
    """Only scalars are keyed as themselves: other values would need the user's classes to be encoded again."""
    try:
        value = _codec.decode(data) if len(data) <= _DECODED_BYTES else data
    except HeadraceError:  # it is, or holds, a reference to a blob
        value = data
    scalar = value is None or type(value) in (bool, int, float, str)
    return value if scalar else data, "…" if value is data else masker.brief(value)
