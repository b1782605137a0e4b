"""Tying a plan to its input files and to what its `apply` functions use.

A fingerprint costs far more than a node, and changes with every global that it reaches. So only the plans that people
look at or approve are pinned, and other runs know a function by its own code and captures alone.
"""

import re
from collections.abc import Callable, Hashable, Mapping
from types import FunctionType
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.fingerprint import Fingerprint, captures, changed_parts, fingerprint
from headrace_core.flow.graph import Apply, Call, Graph, Next
from headrace_core.flow.planning.review import drafts
from headrace_core.plan import Grounds, Pin, Plan, compile_plan
from headrace_core.plan.files.filesets import Declared
from headrace_core.plan.text import some
from headrace_core.values import Codec
from headrace_core.values.display.masking import BY_NAME_ONLY, Masker
from headrace_core.workspace import File, Workspace

CODE_GONE = "its code was gone"
NOT_AS_APPROVED = "since its plan was made, "
DRIFT_NOTES = CODE_GONE, NOT_AS_APPROVED
"""How the note of a node that drifted begins."""


class Pinner:
    """Takes a function's fingerprint again only once something in it has changed."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self.taken: dict[Hashable, tuple[object, Fingerprint | None, Pin]] = {}
        """An entry holds its function, which keeps the addresses in its key taken."""

    def pin(self, fn: Callable[..., Any]) -> Pin:
        key: Hashable = id(fn)
        if type(fn) is FunctionType and not vars(fn):  # a loop makes a new lambda at each turn
            key = id(fn.__code__), id(fn.__globals__), *(id(value) for _, value in captures(fn))
        entry = self.taken.get(key)
        if entry is None or (entry[1] and not entry[1].current()):
            entry = self.taken[key] = fn, *self._take(fn)
        return entry[2]

    def _take(self, fn: Callable[..., Any]) -> tuple[Fingerprint | None, Pin]:
        """One global without identity, such as a lock, mustn't hide the constants beside it."""
        skipped: list[str] = []
        while True:
            try:
                taken = fingerprint(fn, ignore=skipped, codecs=self._codec.registered)
            except Exception as error:  # besides a refusal: a module that it imports may raise
                name = error.data.get("name") if isinstance(error, HeadraceError) else None
                if not name or name in skipped:
                    return None, Pin(skipped=(getattr(fn, "__name__", type(fn).__name__),))
                skipped.append(name)
            else:
                # A fingerprint takes whatever it starts from for an action.
                parts = {re.sub("^action ", "function ", name): digest for name, digest in taken.parts.items()}
                return taken, Pin(taken.digest, parts, tuple(skipped))


def departure(approved: Pin, now: Pin) -> str:
    """The note for a function that would use something other than what was approved."""
    if not now.digest:
        return f"{NOT_AS_APPROVED}its function can no longer be fingerprinted"
    return NOT_AS_APPROVED + (some(changed_parts(approved.parts, now.parts), 5) or "something that it uses changed")


def pin_functions(graph: Graph, code: Mapping[str, Mapping[str, Any]], codec: Codec) -> None:
    pin = Pinner(codec).pin
    graph.pins = {node.id: pin(code[node.op.code][node.id]) for node in graph.nodes if isinstance(node.op, Apply)}


def reads_of(graph: Graph) -> list[Declared]:
    return list(dict.fromkeys(entry for node in graph.nodes if node.files for entry in node.files.effects.reads))


def hands_over(graph: Graph) -> bool:
    """If so, a later round may read any file."""
    return any(isinstance(node.op, Next) for node in graph.nodes)


def whole_plan(flow: str, graph: Graph, files: Mapping[str, File | None], masker: Masker = BY_NAME_ONLY) -> Plan:
    """The plan that people see and approve. Of `files`, only those that can be read count: a client that lacks the
    flow's code uploads more, and must get the same digest."""
    workspace, pins = Workspace(files), graph.pins or {}
    inputs = workspace.files if hands_over(graph) else workspace.select(reads_of(graph))
    grounds = Grounds(
        {path: file.identity for path, file in sorted(inputs.items())},
        {node.id: pins.get(node.id, Pin()) for node in graph.nodes if isinstance(node.op, Apply)},
        {node.op.action: Pin() for node in graph.nodes if isinstance(node.op, Call)},
    )
    return compile_plan(flow, flow, list(drafts(graph, masker)), grounds=grounds)
