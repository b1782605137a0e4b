"""A run's graph, left to right. The plan's layout goes top to bottom, so its frames are read with x and y swapped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from unicodedata import east_asian_width

from headrace.runs.nodes import Row, mark, unopened_nodes
from headrace.ui.outline import Fold, outline
from headrace.ui.timeline import span
from headrace.units import duration
from headrace_core.flow.graph import Call, Each, GraphNode, Wait, subject
from headrace_core.flow.kinds import kind_of, leg_ends
from headrace_core.plan.draw.layout import Frame, Item, lay_out, route
from headrace_core.plan.draw.sketch import MARKS, Box, Group
from headrace_core.plan.text import printable
from headrace_core.records import NodeState

_HEIGHT = 50
_MARGIN = 20


@dataclass
class Tile:
    fold: Fold
    rows: list[Row]
    title: str
    caption: str
    tier: str
    condition: str
    mark: str
    """The most urgent state among its rows."""
    stacked: bool
    x: float = 0
    y: float = 0
    height: float = _HEIGHT

    @property
    def width(self) -> float:
        return max(
            150 if self.tier and self.condition else 104,
            7.9 * _columns(self.title) + 46,
            6.3 * _columns(self.caption) + 26,
        )


@dataclass
class Diagram:
    width: float
    height: float
    tiles: list[Tile]
    edges: list[tuple[str, str]]
    """The path of each, and the mark of the tile that it leads to."""


def tally(rows: Sequence[Row]) -> dict[str, int]:
    """How many rows have each mark, the most urgent first."""
    counts = Counter(map(mark, rows))
    return {name: counts[name] for name in MARKS if counts[name]}


def draw(nodes: Sequence[GraphNode], rows: Sequence[Row], now: float) -> Diagram:
    by_index: dict[int, list[Row]] = {}
    for row in rows:
        by_index.setdefault(row.index, []).append(row)
    unopened = unopened_nodes(rows, nodes)
    tiles = [_tile(fold, nodes, by_index, unopened, now) for fold in outline(nodes)]
    for head, end in leg_ends(nodes).items():  # a leg that was never opened shares the fate of its head
        if all(row.ended for row in by_index.get(head, ())):
            for tile in tiles:
                if not tile.rows and not tile.stacked and head in by_index and head < tile.fold.indexes[0] <= end:
                    tile.mark, tile.caption = "skipped", "no legs"
    boxes = [Box(tile.fold.number, (), "", "", "", [], "", None) for tile in tiles]
    for box, tile in zip(boxes, tiles, strict=True):
        box.after = {boxes[other]: False for other in sorted(tile.fold.after)}

    def measure(item: Item) -> Frame:
        return Frame(_HEIGHT - 8, tiles[item.number].width) if isinstance(item, Box) else Frame(0, 0)

    root = Group("", {box.number: box for box in boxes})
    frames = lay_out(root, measure, _MARGIN + 4, _MARGIN)
    whole = frames.pop(root)
    edges = []
    for box, tile in zip(boxes, tiles, strict=True):
        tile.x, tile.y = frames[box].y, frames[box].x - 4
        forward = [frames[other] for other in box.after if frames[other].bottom < frames[box].y]
        edges += [(_path(source, frames[box], list(frames.values())), tile.mark) for source in forward]
    return Diagram(whole.bottom + _MARGIN, whole.x + whole.width + _MARGIN + 4, tiles, edges)


def _path(source: Frame, target: Frame, obstacles: list[Frame]) -> str:
    *points, (y, x) = route(source, target, obstacles)
    curves = (
        f"C{(x0 + x1) / 2:.0f} {y0:.0f} {(x0 + x1) / 2:.0f} {y1:.0f} {x1:.0f} {y1:.0f}"
        for (y0, x0), (y1, x1) in pairwise([*points, (y, x - 7)])
    )
    return f"M{points[0][1]:.0f} {points[0][0]:.0f}{''.join(curves)}h5m-4 -4l4 4l-4 4"


def _tile(
    fold: Fold,
    nodes: Sequence[GraphNode],
    by_index: dict[int, list[Row]],
    unopened: Counter[tuple[int, NodeState]],
    now: float,
) -> Tile:
    rows = [row for index in fold.indexes for row in by_index.get(index, ())]
    own = [row for row in rows if not row.role]
    first, counts = nodes[fold.indexes[0]], tally(own)
    to_come = {key: count for key, count in unopened.items() if key[0] in fold.indexes}
    total, marks = len(own) + sum(to_come.values()), {*counts, *(state for _, state in to_come)}
    state = next((name for name in MARKS if name in marks), "pending")
    subjects = {subject(nodes[index].op) for index in fold.indexes}
    tiers = {op.tier for index in fold.indexes if isinstance(op := nodes[index].op, Call)} - {"sealed"}
    if total > 1:
        name = printable(subject(first.op), 22) if len(subjects) == 1 else "others"
        title = f"{name} \N{MULTIPLICATION SIGN}{total:,}"
        caption = ", ".join(f"{count:,} {each}" for each, count in list(counts.items())[:2])
        if to_come:
            caption = f"{counts.get('succeeded', 0) + counts.get('cached', 0):,} of {total:,} done"
    else:
        title = printable(first.id.rpartition(".")[2], 26)
        caption = _caption(own[0], now) if own else "pending"
    if undos := [row for row in rows if row.role == "undo"]:
        state = next(iter(tally(undos)))
        caption, state = ("undone", "cancelled") if state == "succeeded" else (f"undo {state}", state)
    condition = "" if fold.opener is None else _condition(nodes[fold.opener])
    return Tile(fold, rows, title, caption, max(tiers, default=""), condition, state, total > 1)


def _condition(opener: GraphNode) -> str:
    return kind_of(opener.op).condition(opener.op)


def _caption(row: Row, now: float) -> str:
    op = row.node.op
    if row.state == "waiting":
        return (
            "needs an answer"
            if isinstance(op, Wait) and op.attempts
            else (row.wait.reason if row.wait else row.state).replace("_", " ")
        )
    if isinstance(op, Each) and row.progress and row.state != "succeeded":
        return "{:,} of {:,}".format(*row.progress)
    if row.state == "running" and row.progress and row.progress[1]:
        return f"running, {row.progress[0] / row.progress[1]:.0%}"
    if row.state == "succeeded" and not row.cached:
        return duration(span(row, now).running) or "done"
    return f"{mark(row)}, attempt {row.attempts}" if row.attempts > 1 else mark(row)


def _columns(text: str) -> int:
    return len(text) + sum(east_asian_width(char) in "WF" for char in text)
