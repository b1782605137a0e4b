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


def difference(old: Turn, new: Turn, lines: list[Line | None], elsewhere: Line) -> str:
    """The note for a run that drifts, or "". Options may change, such as a call's retries or a timer's length."""
    timers = [each.role == "timer" for each in old.awaits for _ in range(each.size)]
    for was, now, line, is_timer in zip_longest(old.nodes, new.nodes, lines, timers):
        if not (was and now and _same(was, now, is_timer)):
            return note(line or elsewhere, _does(now, new, "calls"), _does(was, old, "called"))
    if [(each.body, each.size) for each in old.awaits] != [(each.body, each.size) for each in new.awaits]:
        return note(elsewhere, "awaits the same calls in other groups", "awaited them together")
    if set(old.cancels) != set(new.cancels):
        return note(elsewhere, f"cancels {len(new.cancels)} of its calls", f"cancelled {len(old.cancels)} others")
    if [each.body for each in old.endings] != [each.body for each in new.endings]:
        return note(elsewhere, _does(None, new, "calls"), _does(None, old, "called"))
    return ""


def note(line: Line, now: str, before: str) -> str:
    return f"{REPLAYED}{line[0]}:{line[1]}: the body now {now}, where it first {before}. {_ADVICE}"


def _same(was: GraphNode, now: GraphNode, is_timer: bool) -> bool:
    if was.id != now.id or type(was.op) is not type(now.op) or subject(was.op) != subject(now.op):
        return False
    return is_timer or (was.parts == now.parts and was.uses == now.uses)


def _does(node: GraphNode | None, turn: Turn, verb: str) -> str:
    present = verb == "calls"
    if node and node.id.endswith(":result"):
        return "returns" if present else "returned"
    if node:
        return f"{verb} `{label(node)}` as {node.id}"
    if turn.endings:
        return f"{'raises' if present else 'raised'} {turn.endings[0].failure or 'CancelledError'}"
    return f"{verb} nothing more"
