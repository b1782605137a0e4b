"""A graph as the compiler's drafts. Keys cost a hash for each node, so they are derived only when someone looks."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from headrace_core.errors import HeadraceError
from headrace_core.flow import graph as ops
from headrace_core.flow.body.planned import describe
from headrace_core.flow.graph import GLUE, Graph, GraphNode, Op, subject
from headrace_core.plan import Draft, Literal, Material, Pending, Plan, Ref, compile_plan
from headrace_core.plan.files.filesets import NO_EFFECTS
from headrace_core.plan.model.drafts import Input
from headrace_core.values import Codec, fill, split_arguments
from headrace_core.values.display.masking import BY_NAME_ONLY, Masker, is_secret

_HOLE = b"\xd8\x7fa planned value."
"""A MessagePack extension that no value uses."""
_POSITIONS = ("last", "rescue", "slot", "depth")
"""Fields of ops that say where things are, which a key must not depend on."""
_GATES = (ops.Arm, ops.Guard, ops.Rescue, ops.Item)
_DECODED_BYTES = 4096
"""A longer literal is keyed by its bytes, and not shown."""

_codec = Codec(lenient=True)


def review(flow: str, graph: Graph) -> Plan:
    """The nodes alone. What is shown and approved is `pinning.whole_plan`."""
    return compile_plan(flow, flow, list(drafts(graph)))


def drafts(graph: Graph, masker: Masker = BY_NAME_ONLY) -> Iterator[Draft]:
    """`masker` reaches only labels and groups, which are in no key or digest."""
    nodes = graph.nodes
    ids = [node.id for node in nodes]
    blocks: list[int] = []
    group: tuple[str, ...] = ()
    arms: tuple[tuple[str, int], ...] = ()
    outer: list[tuple[tuple[str, ...], tuple[tuple[str, int], ...]]] = []
    for index, node in enumerate(nodes):
        op = node.op
        inputs, shown = _inputs(node, ids, masker)
        if isinstance(op, _GATES):
            blocks.append(index)
            outer.append((group, arms))
            owner = node.id.rpartition(".")[0]
            if isinstance(op, ops.Item):
                group += (
                    f"{nodes[index - 1].id}, each {'leg' if type(nodes[index - 1].op) is ops.Each else 'attempt'}",
                )
            else:
                group += (owner, f"{owner}.{_heading(node, nodes[index + 1], shown, ids, masker)}")
            arms += ((owner, int(not op.when)),) if isinstance(op, ops.Arm) else ()
        waits = (index - 1,) if isinstance(op, ops.Item) else node.after
        inputs += [Pending(ids[earlier]) for earlier in waits]
        files = node.files or ops.Files(NO_EFFECTS)
        yield Draft(
            node.id,
            _material(op, inputs),
            files.effects,
            kind="control" if type(op) in GLUE else op.kind if isinstance(op, ops.Call) else "step",
            priority=node.priority or 0,
            conflict=files.conflict,
            runtime=files.runtime,
            arms=arms,
            label=_label(op, shown),
            group=group,
        )
        if blocks and node.id == ids[blocks[-1]].removesuffix(":item") + ":result":
            gate = blocks.pop()
            group, arms = outer.pop()
            if isinstance(nodes[gate].op, ops.Item):
                ids[gate - 1] = node.id  # what uses an `each` depends on all of its leg


def _heading(gate: GraphNode, first: GraphNode, shown: list[str], ids: list[str], masker: Masker) -> str:
    """What a block is drawn under. The tree leaves out control nodes, so this says all that they would."""
    heading = gate.id.rpartition(".")[2]
    if isinstance(gate.op, ops.Arm) and gate.op.when:
        heading = f"if {shown[0]}"
    elif isinstance(gate.op, ops.Guard) and gate.op.errors:
        heading = f"try, catching {', '.join(re.split('[.:]', name)[-1] for name in gate.op.errors)}"
    return f"{heading} → {_inputs(first, ids, masker)[1][0]}" if first.id == f"{gate.id}:result" else heading


def _material(op: Op, inputs: list[Input]) -> Material:
    names = [item.name for item in inputs if not isinstance(item, Pending)]
    if isinstance(op, ops.Call):
        body: dict[str, Any] = {"action": op.action, "version": op.version, "parameters": names}
        return Material(body, inputs, op.tier, op.nondeterministic, capabilities=op.capabilities, placement=op.queue)
    body = {name: value for name, value in asdict(op).items() if name not in _POSITIONS}
    if isinstance(op, ops.Apply) and not op.keywords:
        del body["keywords"]  # A field at its default must not change the keys of saved plans.
    return Material({"op": type(op).__name__.lower(), "parameters": names, **body}, inputs)


def _inputs(node: GraphNode, ids: list[str], masker: Masker) -> tuple[list[Input], list[str]]:
    """A node's inputs, argument by argument, and how to show each argument."""
    uses = [(ids[use.node], _codec.decode(use.path) if use.path else ()) for use in node.uses]
    if not node.parts:
        return [Ref(*use) for use in uses], []
    whole = fill(node.parts, [_HOLE] * len(uses))
    arguments = split_arguments(whole) if isinstance(node.op, ops.Call | ops.Child | ops.Next) else {"": whole}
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


def _label(op: Op, shown: list[str]) -> str:
    match op:
        case ops.Arm():
            return f"{'if' if op.when else 'unless'} {shown[0]}"
        case ops.Wait():
            return " ".join(["ask" if op.attempts else "wait for", op.name, *shown])
        case ops.Each(concurrency=int(most)):
            return f"each({shown[0]}, concurrency={most})"
        case ops.Poll():
            return f"poll(every={op.every:g}, attempts={op.attempts}, backoff={op.backoff})"
        case ops.Apply():
            return f"{op.name}({shown[0].removeprefix('(').removesuffix(')').removesuffix(',')})"
        case ops.Child() | ops.Next():
            return f"{op.flow}.{'child' if isinstance(op, ops.Child) else 'to'}({', '.join(shown)})"
        case _:
            return subject(op) if type(op) in GLUE else f"{subject(op)}({', '.join(shown)})"
