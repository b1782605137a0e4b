"""Tying a plan to its input files and to what its `apply` functions use.

A fingerprint costs far more than a node, and changes with every global that it reaches. So only the plans that people
look at or approve are pinned, and other runs know a function by its own code and captures alone.
"""

import re
from collections.abc import Callable, Hashable, Mapping
from types import FunctionType
from typing import Any

from headrace_core import fingerprint
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import ONCE, Apply, Body, Call, Graph, Next
from headrace_core.flow.planning.review import drafts
from headrace_core.plan import Grounds, Pin, Plan, compile_plan
from headrace_core.plan.files.filesets import Declared
from headrace_core.plan.text import some
from headrace_core.values import Codec
from headrace_core.values.display.masking import BY_NAME_ONLY, Masker
from headrace_core.workspace import File, Workspace

CODE_GONE = "its code was gone"
NOT_AS_APPROVED = "since its plan was made, "
BUILT_AGAIN = "its body, built again, "
REPLAYED = "on replay, "
DRIFT_NOTES = REPLAYED, CODE_GONE, NOT_AS_APPROVED, BUILT_AGAIN
"""How the note of a node that drifted begins."""
NOT_REPEATED = f"{REPLAYED}after a retry, "
"""How it begins if a body hasn't made a call again whose effect stands. The old code alone doesn't end that drift."""
UNREADABLE = f"{REPLAYED}a value can't be read any more: "
"""How it begins if the class of a stored value has changed. No guard in the body helps with that."""
NO_REPLAN = "a replan would be refused, since "
"""How a second note begins, if a body has drifted before an effect that stands."""
UNPLANNABLE = f"{NO_REPLAN}the flow can't be planned"
"""The second note, if today's code lacks the flow or fails to build it from the round's arguments."""


class Pinner:
    """Takes a function's fingerprint again only once something in it has changed."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self.taken: dict[Hashable, tuple[object, fingerprint.Fingerprint | None, Pin]] = {}
        """An entry holds its function, which stops the addresses in its key being reused."""

    def pin(self, fn: Callable[..., Any], *, in_format_1: bool = False) -> Pin:
        purpose = fingerprint.Purpose.FORMAT_1_PLAN if in_format_1 else fingerprint.Purpose.PLAN
        key: Hashable = purpose, id(fn)
        if type(fn) is FunctionType and not vars(fn):  # a loop makes a new lambda at each turn
            key = purpose, id(fn.__code__), id(fn.__globals__), *(id(value) for _, value in fingerprint.captures(fn))
        entry = self.taken.get(key)
        if entry is None or (entry[1] and not entry[1].current()):
            entry = self.taken[key] = fn, *self.take(fn, purpose)
        return entry[2]

    def pin_node(self, code: str, fn: Callable[..., Any]) -> Pin:
        return Pin() if code == ONCE else self.pin(fn)

    def departure(self, fn: Callable[..., Any], approved: Pin) -> str:
        """The note for a function that would use something other than what was approved. Empty if it wouldn't."""
        if not approved.digest or (now := self.pin(fn)).digest == approved.digest:
            return ""
        if (in_format_1 := self.pin(fn, in_format_1=True)).digest == approved.digest:
            return ""
        if not now.digest:
            return f"{NOT_AS_APPROVED}its function can no longer be fingerprinted"
        # A pin doesn't record its format. Compared in the wrong one, every function looks changed.
        changes = min((fingerprint.changed_parts(approved.parts, pin.parts) for pin in (now, in_format_1)), key=len)
        return NOT_AS_APPROVED + (some(changes, 5) or "something that it uses changed")

    def take(
        self, fn: Callable[..., Any], purpose: "fingerprint.Purpose"
    ) -> "tuple[fingerprint.Fingerprint | None, Pin]":
        """Skip each global that has no identity, such as a lock, so that the rest are still pinned."""
        skipped: list[str] = []
        while True:
            try:
                taken = fingerprint.fingerprint(fn, ignore=skipped, codecs=self._codec.registered, purpose=purpose)
            except Exception as error:  # besides a refusal: a module that it imports may raise
                name = error.data.get("name") if isinstance(error, HeadraceError) else None
                if not name or name in skipped:
                    return None, Pin(skipped=(getattr(fn, "__name__", type(fn).__name__),))
                skipped.append(name)
            else:
                # A fingerprint calls the function that it starts from an action.
                parts = {re.sub("^action ", "function ", name): digest for name, digest in taken.parts.items()}
                return taken, Pin(taken.digest, parts, tuple(skipped))


def with_format_1_identities(code: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A body's functions, also under the identities that format 1, or a process without their source, gave them."""
    older: dict[str, dict[str, Any]] = {}
    for found in code.values():
        for node, fn in found.items():
            if callable(fn):  # the others check the values of waits
                older.setdefault(fingerprint.format_1_identity(fn), {})[node] = fn
    return older | dict(code)


def keep_identities(graph: Graph, code: dict[str, dict[str, Any]], old: Graph, codec: Codec) -> None:
    """Where a replanned run's function is unchanged, keep what the old graph knew it by, so that its node is kept."""
    before = {node.id: node.op.code for node in old.nodes if isinstance(node.op, Apply)}
    pinner = Pinner(codec)
    for node in graph.nodes:
        if isinstance(node.op, Apply) and node.id in before:
            fn, known_as = code[node.op.code][node.id], before[node.id]
            if known_as != node.op.code and known_as == fingerprint.format_1_identity(fn):
                node.op.code = known_as
                code.setdefault(known_as, {})[node.id] = fn
                if graph.pins and old.pins and old.pins[node.id].digest and not pinner.departure(fn, old.pins[node.id]):
                    graph.pins[node.id] = old.pins[node.id]


def pin_functions(graph: Graph, code: Mapping[str, Mapping[str, Any]], codec: Codec) -> None:
    pin = Pinner(codec).pin_node
    graph.pins = {
        node.id: pin(node.op.code, code[node.op.code][node.id]) for node in graph.nodes if isinstance(node.op, Apply)
    }


def reads_of(graph: Graph) -> list[Declared]:
    return list(dict.fromkeys(entry for node in graph.nodes if node.files for entry in node.files.effects.reads))


def hands_over(graph: Graph) -> bool:
    """Whether the run may go on to another round or to more nodes, which could read any file."""
    return any(isinstance(node.op, Next | Body) for node in graph.nodes)


def whole_plan(
    flow: str, graph: Graph, files: Mapping[str, File | None], masker: Masker = BY_NAME_ONLY, edition: str = ""
) -> Plan:
    """The plan that people see and approve. Of `files`, only those that can be read count: a client that lacks the
    flow's code uploads more, and must get the same digest."""
    workspace, pins = Workspace(files), graph.pins or {}
    inputs = workspace.files if hands_over(graph) else workspace.select(reads_of(graph))
    grounds = Grounds(
        {path: file.identity for path, file in sorted(inputs.items())},
        {node.id: pins.get(node.id, Pin()) for node in graph.nodes if isinstance(node.op, Apply)},
        {node.op.action: Pin() for node in graph.nodes if isinstance(node.op, Call)},
    )
    return compile_plan(flow, flow, list(drafts(graph, masker, edition)), grounds=grounds)
