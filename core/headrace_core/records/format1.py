"""Reads what store format 1 wrote as format 2. A record is converted when it is read, and stored so when it changes.

Two records differ. A header spelled its hold as text, and one record with loose fields served every kind of node.
Format 1 also listed a run as running while a limit held it; the scheduler's `refiling` mends that by itself.
"""

from typing import Any, Literal, cast

import msgspec

from headrace_core.errors import Failure
from headrace_core.flow.graph import Call, Child, Each, Op, Poll, Wait
from headrace_core.packing import Packed, decoder, pack
from headrace_core.records.nodes import (
    Basis,
    CallRecord,
    ChildRecord,
    EachRecord,
    NodeRecord,
    NodeState,
    Permit,
    PollRecord,
    Semaphore,
    WaitRecord,
)
from headrace_core.records.runs import Header, Reason

_HOLD = Header.__struct_fields__.index("hold")


class _Node(Packed):
    state: NodeState
    attempts: int
    ready: float | None
    task: bytes
    started: float | None
    ended: float | None
    value: bytes
    cached: bool
    dispatch: str
    failure: Failure | None
    reason: Literal["", "timer", "signal", "person", "child", "limit", "lock", "cache", "merge", "room", "plan_drift"]
    name: str
    due: float | None
    legs: int
    width: int
    basis: Basis | None
    gates: tuple[tuple[str, bytes], ...]
    worker: str
    progress: tuple[float, float | None] | None
    losses: int
    key: str
    prompt: str
    doubt: bool
    irreversible: bool
    life: int
    spent: int
    evidence: bytes
    changes: bytes
    version: int
    rebases: int
    notes: tuple[str, ...]
    later: bool


_unpack_node = decoder(_Node, "A node's record")
_unpack_fields = decoder(list[msgspec.Raw], "A run's header")
_NO_HOLDS = (pack(""), pack("plan"))
"""A run that was held for its plan has a timer, and is planned when that fires."""


def upgraded_header(data: bytes) -> bytes:
    fields = _unpack_fields(data)
    if len(fields) > _HOLD and bytes(fields[_HOLD]) in _NO_HOLDS:
        fields[_HOLD] = msgspec.Raw(pack(None))
    return pack(fields)


def is_node(data: bytes) -> bool:
    """Format 1's node is an array of 32 fields that begins with text. Format 2's begins with a number."""
    return data[:3] == b"\xdc\x00\x20" and data[3:4] >= b"\xa0"


def node(data: bytes, op: Op | None) -> NodeRecord:
    """Without `op`, which a damaged graph can't give, the kind is good enough for letting go of what the node holds."""
    old = _unpack_node(data)
    head: dict[str, Any] = {
        "state": old.state,
        "reason": Reason(old.reason) if old.reason else None,
        "due": old.due,
        "ready": old.ready,
        "started": old.started,
        "ended": old.ended,
        "attempts": old.attempts,
        "earlier_attempts": old.spent,
        "value": old.value,
        "failure": old.failure,
        "secondary": old.later,
        "after_failure": old.state == "skipped" and old.name == "failure",
        "irreversible": old.irreversible,
        "notes": old.notes,
    }
    effects: dict[str, Any] = {
        "generation": old.life,
        "changes": old.changes,
        "version": old.version,
        "rebases": old.rebases,
    }
    kind = type(op) if op else Child if old.reason == "child" else Call
    if kind is Call:
        return _call(old, head | effects)
    if kind is Child:
        child = old.name if old.task else ""
        return ChildRecord(**head | effects, child=child, ticket=old.task, joined=True, replan=old.name == "replan")
    if kind is Each:
        return EachRecord(**head, legs=old.legs, width=old.width)
    if kind is Poll:
        return PollRecord(**head, legs=old.legs, earlier_legs=old.spent)
    if kind is Wait:
        signal_key = "" if head["after_failure"] else old.name
        return WaitRecord(**head, signal_key=signal_key, prompt=old.prompt, refused=old.key)
    return NodeRecord(**head)


def _call(old: _Node, shared: dict[str, Any]) -> CallRecord:
    in_line = old.reason in ("lock", "limit")
    return CallRecord(
        **shared,
        task=old.task,
        worker=old.worker,
        progress=old.progress,
        losses=old.losses,
        idempotency_key=old.key,
        in_doubt=old.doubt,
        evidence=old.evidence,
        permits=tuple(_permit(*gate) for gate in old.gates),
        wanted=_permit(old.name, old.task) if in_line else None,
        in_line=in_line,
        cached=old.cached,
        cache_key=old.dispatch,
        basis=old.basis,
    )


def _permit(gate: str, ticket: bytes) -> Permit:
    kind, _, rest = gate.partition(":")
    name, _, key = rest.partition("\n")
    return Permit(Semaphore(cast(Any, kind), name, key), ticket)
