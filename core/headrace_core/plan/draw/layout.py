"""A layered layout, top to bottom. Each group is laid out alone and then placed as one block, so none overlap."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from headrace_core.plan.draw.sketch import Box, Group

GAP = 28
_ROW_GAP = 36
_PADDING = 14
_HEADING = 28
_WIDEST_ROW = 1200

Item = Box | Group
Point = tuple[float, float]


@dataclass
class Frame:
    width: float
    height: float
    x: float = 0
    y: float = 0

    @property
    def centre(self) -> float:
        return self.x + self.width / 2

    @property
    def bottom(self) -> float:
        return self.y + self.height


def lay_out(root: Group, measure: Callable[[Item], Frame], x: float, y: float) -> dict[Item, Frame]:
    """A frame for each box and group, outermost first. `measure` gives a box's size, or that of a group's title."""
    frames = _arrange(root, measure, 0, 0)
    _move(frames.values(), x, y)
    return frames


def _arrange(group: Group, measure: Callable[[Item], Frame], padding: float, heading: float) -> dict[Item, Frame]:
    blocks: dict[Item, dict[Item, Frame]] = {
        child: _arrange(child, measure, _PADDING, _HEADING) if isinstance(child, Group) else {child: measure(child)}
        for child in group.children.values()
    }
    sizes = {child: block[child] for child, block in blocks.items()}
    rows = _rows(sizes)
    widths = [sum(sizes[child].width + GAP for child in row) - GAP for row in rows]
    width = max([measure(group).width, *widths]) + 2 * padding
    y = heading
    for row, row_width in zip(rows, widths, strict=True):
        x = (width - row_width) / 2
        for child in row:
            _move(blocks[child].values(), x, y)
            x += sizes[child].width + GAP
        y += max(sizes[child].height for child in row) + _ROW_GAP
    own = Frame(width, max(y - _ROW_GAP, heading) + padding)
    return {group: own} | {item: frame for block in blocks.values() for item, frame in block.items()}


def _rows(sizes: dict[Item, Frame]) -> list[list[Item]]:
    inside = {child: list(child.boxes()) if isinstance(child, Group) else [child] for child in sizes}
    owner = {box: child for child, boxes in inside.items() for box in boxes}
    parents = {
        child: list({owner[other]: None for box in boxes for other in box.after if owner.get(other, child) != child})
        for child, boxes in inside.items()
    }
    rows: list[list[Item]] = []
    across: dict[Item, float] = {}
    left = list(sizes)
    while left:
        # Folding and grouping can close a loop that the plan doesn't have. Its first item then goes first.
        layer = [child for child in left if all(parent in across for parent in parents[child])] or left[:1]
        layer.sort(key=lambda child: _mean([across[parent] for parent in parents[child] if parent in across]))
        used = float("inf")
        for index, child in enumerate(layer):
            across[child] = (index + 0.5) / len(layer)
            if used + sizes[child].width > _WIDEST_ROW:
                rows.append([])
                used = 0
            rows[-1].append(child)
            used += sizes[child].width + GAP
        left = [child for child in left if child not in across]
    return rows


def _mean(places: list[float]) -> float:
    return sum(places) / len(places) if places else 0.5


def _move(frames: Iterable[Frame], x: float, y: float) -> None:
    for frame in frames:
        frame.x += x
        frame.y += y


def route(source: Frame, target: Frame, obstacles: Iterable[Frame]) -> list[Point]:
    """Points from the foot of one box to the head of a lower one, passing beside the boxes between them."""
    points = [(source.centre, source.bottom)]
    between = sorted((f for f in obstacles if f.y > source.bottom and f.bottom < target.y), key=lambda f: f.y)
    while between:
        top = bottom = between[0].y
        band = []
        while between and between[0].y <= bottom:
            band.append(between.pop(0))
            bottom = max(bottom, band[-1].bottom)
        x = points[-1][0]
        for frame in band:
            near, far = frame.x - GAP / 2, frame.x + frame.width + GAP / 2
            if near < x < far:
                x = min(near, far, key=lambda side: abs(side - x) + abs(side - target.centre))
        points += ((x, top), (x, bottom))
    return [*points, (target.centre, target.y)]
