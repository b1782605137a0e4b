"""Comparing what a replayed body does with what it did."""

from itertools import zip_longest

from headrace_core.flow.graph import GraphNode, subject
from headrace_core.flow.locations import Line
from headrace_core.flow.planning.pinning import REPLAYED
from headrace_core.flow.planning.review import label
from headrace_core.flow.turns import Turn

_ADVICE = "Put that code back, or guard the change with hr.patched. Record the clock and random values with hr.once."


class Diverged(Exception):
    def __init__(self, turn: int, note: str) -> None:
        self.turn = turn
        self.note = note


def is_same(old: Turn, new: Turn) -> bool:
    """Options may change, such as a call's retries or the length of one of asyncio's timers."""
    exact = len(old.nodes) == len(new.nodes) and all(map(_same, old.nodes, new.nodes))
    return (exact or _first_other(old, new) is None) and _same_otherwise(old, new)


def difference(old: Turn, new: Turn, lines: list[Line | None], elsewhere: Line) -> str:
    """The note for a run that drifts."""
    place = _first_other(old, new)
    if place is None and set(old.cancels) != set(new.cancels):
        return note(elsewhere, f"cancels {len(new.cancels)} of its calls", f"cancelled {len(old.cancels)} others")
    if place is None and _groups(old) != _groups(new):
        return note(elsewhere, "awaits the same calls in other groups", "awaited them together")
    was, now = (None if place is None or place >= len(turn.nodes) else turn.nodes[place] for turn in (old, new))
    line = lines[place] if now and place is not None else None
    return note(line or elsewhere, _does(now, new, "calls"), _does(was, old, "called"))


def note(line: Line, now: str, before: str) -> str:
    return f"{REPLAYED}{line[0]}:{line[1]}: the body now {now}, where it first {before}. {_ADVICE}"


def without_calls(text: str) -> str:
    """A note for a list of many runs. The calls are left out, since their arguments may be secrets."""
    line, cut, _ = text.partition(": the body now ")
    return f"{line}: the body does something else" if cut else text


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


def _does(node: GraphNode | None, turn: Turn, verb: str) -> str:
    present = verb == "calls"
    if node and node.id.endswith(":result"):
        return "returns" if present else "returned"
    if node:
        return f"{verb} `{label(node)}` as {node.id}"
    if turn.endings:
        return f"{'raises' if present else 'raised'} {turn.endings[0].failure or 'CancelledError'}"
    return f"{verb} nothing more"
