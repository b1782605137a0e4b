"""Comparing what a replayed body does with what it did."""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any, NamedTuple

from msgspec.structs import replace

from headrace_core.errors import HeadraceError, is_outage
from headrace_core.flow.graph import GraphNode, Wait, subject
from headrace_core.flow.kinds import kind_of
from headrace_core.flow.locations import Line
from headrace_core.flow.planning.pinning import REPLAYED
from headrace_core.flow.planning.review import label
from headrace_core.flow.turns import Turn
from headrace_core.values import Codec, fill

_ADVICE = "Put that code back, or guard the change with hr.patched. Record the clock and random values with hr.once."


class Deed(NamedTuple):
    """What a body does in a turn."""

    text: str
    bare: str = ""
    """The same without any value, if `text` has one."""


class Diverged(Exception):
    def __init__(self, turn: int, line: Line, now: Deed, before: Deed) -> None:
        opening = f"{REPLAYED}{line[0]}:{line[1]}: the body now"
        self.turn = turn
        self.note = f"{opening} {now.text}, where it first {before.text}. {_ADVICE}"
        self.summary = f"{opening} {now.bare or now.text}, where it first {before.bare or before.text}"
        """For a list of many runs. Values are left out, since they differ from run to run and may be secrets."""


class Values(NamedTuple):
    """Reads the arguments of calls with today's classes."""

    codec: Codec
    load: Callable[[str], bytes]

    def changed(self, was: GraphNode, now: GraphNode) -> list[str] | None:
        """The names of the arguments that differ, or `None` if that can't be told. A lone value is called "value"."""
        try:
            old, new = self._arguments(was), self._arguments(now)
        except HeadraceError as error:
            if is_outage(error):
                raise
            return None
        return [name for name in old | new if old.get(name) != new.get(name)]

    def _arguments(self, node: GraphNode) -> dict[str, bytes]:
        holes = [self.codec.encode(f"planned value {place}") for place in range(len(node.uses))]
        value: Any = self.codec.decode(fill(node.parts, holes), self.load)
        named = value if kind_of(node.op).named_arguments else {"value": value}
        return {name: self.codec.encode(each) for name, each in named.items()}


def as_read_today(old: Turn, new: Turn, values: Values) -> Turn:
    """The old turn, with the new one's bytes for each node whose arguments still decode to the same values.

    A class that has gained or lost a field is encoded differently, and that is no drift.
    """
    nodes = list(old.nodes)
    for place, (was, now) in enumerate(zip(old.nodes, new.nodes, strict=False)):
        if _differ_only_in_values(was, now) and values.changed(was, now) == []:
            nodes[place] = replace(was, parts=now.parts)
    return replace(old, nodes=tuple(nodes))


def _differ_only_in_values(was: GraphNode, now: GraphNode) -> bool:
    return bool(was.parts and now.parts) and was.parts != now.parts and _same(replace(was, parts=now.parts), now)


def is_same(old: Turn, new: Turn) -> bool:
    """Whether two turns match. Options may differ, such as a call's retries or the length of an asyncio timer."""
    exact = len(old.nodes) == len(new.nodes) and all(map(_same, old.nodes, new.nodes))
    return (exact or _first_other(old, new) is None) and _same_otherwise(old, new)


def difference(
    old: Turn, new: Turn, lines: list[Line | None], elsewhere: Line, values: Values
) -> tuple[Line, Deed, Deed]:
    """Where a run drifts, what its body does there now, and what it first did."""
    place = _first_other(old, new)
    if place is None and set(old.cancels) != set(new.cancels):
        return elsewhere, Deed(f"cancels {len(new.cancels)} of its calls"), Deed(f"cancelled {len(old.cancels)} others")
    if place is None and _groups(old) != _groups(new):
        return elsewhere, Deed("awaits the same calls in other groups"), Deed("awaited them together")
    was, now = (None if place is None or place >= len(turn.nodes) else turn.nodes[place] for turn in (old, new))
    line = lines[place] if now and place is not None else None
    text, bare = _does(now, new, "calls")
    if was and now and _differ_only_in_values(was, now):
        which = "".join(f" with another `{name}`" for name in (values.changed(was, now) or ())[:1])
        if isinstance(now.op, Wait) and now.op.attempts:
            which = " with the question's text changed"
        bare = (bare or text) + (which or " with other values")
        text += which if label(was) == label(now) else ""  # Long values are cut short.
    return line or elsewhere, Deed(text, bare), _does(was, old, "called")


def _first_other(old: Turn, new: Turn) -> int | None:
    timers = [each.role == "timer" for each in old.awaits for _ in range(each.size)]
    for place, (was, now, is_timer) in enumerate(zip_longest(old.nodes, new.nodes, timers)):
        if not (was and now and (was.id == now.id if is_timer else _same(was, now))):
            return place
    return None


def _same(was: GraphNode, now: GraphNode) -> bool:
    same_op = was.op == now.op or (type(was.op) is type(now.op) and subject(was.op) == subject(now.op))
    return same_op and was.id == now.id and was.parts == now.parts and was.uses == now.uses


def _same_otherwise(old: Turn, new: Turn) -> bool:
    if (old.awaits, old.cancels, old.endings) == (new.awaits, new.cancels, new.endings):
        return True
    ended = [[each.body for each in turn.endings] for turn in (old, new)]
    return _groups(old) == _groups(new) and set(old.cancels) == set(new.cancels) and ended[0] == ended[1]


def _groups(turn: Turn) -> list[tuple[int, int]]:
    return [(each.body, each.size) for each in turn.awaits]


def _does(node: GraphNode | None, turn: Turn, verb: str) -> Deed:
    present = verb == "calls"
    if node and node.id.endswith(":result"):
        return Deed("returns" if present else "returned")
    if node:
        bare = kind_of(node.op).label(node.op, ["…"])
        return Deed(f"{verb} `{label(node)}` as {node.id}", f"{verb} `{bare}` as {node.id}")
    if turn.endings:
        verb, why = "raises" if present else "raised", turn.endings[0].failure
        return Deed(f"{verb} {why}", f"{verb} {why.type or why.code}") if why else Deed(f"{verb} CancelledError")
    return Deed(f"{verb} nothing more")
