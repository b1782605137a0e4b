"""A plan as one SVG element, with no script and nothing to fetch."""

from collections.abc import Iterator, Mapping
from html import escape
from itertools import pairwise
from unicodedata import east_asian_width

from headrace_core.plan.compiler.compiled import CompiledPlan
from headrace_core.plan.draw.layout import GAP, Frame, Item, lay_out, route
from headrace_core.plan.draw.sketch import MARKS, Box, Group, sketch
from headrace_core.plan.text import printable

_CHARACTER = 7.25
"""The advance of a 12 px monospace character."""
_LINE = 16
_LONGEST_LINE = 56
_HEADER = 64


def _palette(paper: str, ink: str, faint: str, line: str) -> str:
    return (
        f".hr-plan .hr-paper,.hr-plan .hr-base{{fill:{paper}}}.hr-plan text{{fill:{faint}}}"
        f".hr-plan .hr-name{{fill:{ink}}}.hr-plan .hr-face,.hr-plan .hr-edge,.hr-plan .hr-group rect{{stroke:{line}}}"
    )


# Every rule is scoped, because the style of an embedded SVG applies to the whole page.
_STYLE = "".join(
    [
        ".hr-plan text{font-family:ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace;font-size:12px}",
        ".hr-plan .hr-name{font-weight:700}.hr-plan .hr-face,.hr-plan .hr-edge{fill:none;stroke-width:1.25}",
        ".hr-plan .hr-group rect{fill:#8c959f;fill-opacity:.08;stroke-opacity:.4}",
        ".hr-plan .hr-inferred,.hr-plan .hr-skipped .hr-face{stroke-dasharray:4 3}",
        ".hr-plan .hr-irreversible .hr-face{stroke-width:3}",
        _palette("#ffffff", "#1f2328", "#59636e", "#818b98"),
        f"@media (prefers-color-scheme:dark){{{_palette('#0d1117', '#f0f6fc', '#a5adb7', '#77808c')}}}",
        *(f".hr-plan .hr-{mark} .hr-face{{stroke:{hue};fill:{hue};fill-opacity:.13}}" for mark, hue in MARKS.items()),
    ]
)


def draw_svg(plan: CompiledPlan, marks: Mapping[str, str]) -> str:
    drawing = sketch(plan, marks)
    frames = lay_out(drawing.root, _measure, GAP, _HEADER)
    whole = frames.pop(drawing.root)
    digest = f"digest {drawing.digest}"
    width = round(max(whole.width, _width(digest), _width(drawing.title)) + 2 * GAP)
    height = round(whole.bottom + GAP)
    for frame in frames.values():
        frame.x += (width - 2 * GAP - whole.width) / 2
    boxes = {box: frames[box] for box in drawing.boxes}
    groups = {item: frame for item, frame in frames.items() if isinstance(item, Group)}
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" class="hr-plan" role="img" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}">',
            f"<title>{escape(drawing.title)}</title><style>{_STYLE}</style>",
            f'<rect class="hr-paper" width="{width}" height="{height}"/>',
            _text(drawing.title, GAP, 26, "hr-name") + _text(digest, GAP, 26 + _LINE),
            *(_group(group, frame) for group, frame in groups.items()),
            *_edges(boxes, [(set(item.boxes()), frame) for item, frame in groups.items()]),
            *(_box(box, frame) for box, frame in boxes.items()),
            "</svg>",
        ]
    )


def _lines(box: Box) -> list[str]:
    return [box.caption] if box.control else [printable(line, _LONGEST_LINE) for line in box.lines]


def _width(text: str) -> float:
    return _CHARACTER * sum(2 if east_asian_width(char) in "WF" else 1 for char in text)


def _measure(item: Item) -> Frame:
    if isinstance(item, Group):
        return Frame(_width(item.title), _LINE)
    lines = _lines(item)
    return Frame(max(map(_width, lines)) + 20, len(lines) * _LINE + (6 if item.control else 14))


def _text(text: str, x: float, y: float, style: str = "hr-note") -> str:
    return f'<text class="{style}" x="{x:.0f}" y="{y:.0f}">{escape(text)}</text>'


def _rect(frame: Frame, style: str, radius: int, shift: int = 0) -> str:
    return (
        f'<rect class="{style}" x="{frame.x + shift:.0f}" y="{frame.y + shift:.0f}" width="{frame.width:.0f}" '
        f'height="{frame.height:.0f}" rx="{radius}"/>'
    )


def _group(group: Group, frame: Frame) -> str:
    return f'<g class="hr-group">{_rect(frame, "hr-scope", 8)}{_text(group.title, frame.x + 10, frame.y + 18)}</g>'


def _box(box: Box, frame: Frame) -> str:
    classes = ["hr-node", *sorted({f"hr-{node.tier}" for node in box.nodes})]
    classes += [f"hr-{name}" for name in ("control" if box.control else None, box.mark) if name]
    first = box.nodes[0].id
    # A page finds a node by this attribute, so it is shortened for nothing; only what XML can't hold is spelled out.
    name = escape(printable(first, 10 * len(first)))
    radius, top = (11, 15) if box.control else (6, 19)
    shifts = (4, 0) if len(box.nodes) > 1 else (0,)
    tip = escape("\n".join(box.lines))
    return "".join(
        [
            f'<g class="{" ".join(classes)}" data-node="{name}" data-count="{len(box.nodes)}"><title>{tip}</title>',
            *(_rect(frame, style, radius, shift) for shift in shifts for style in ("hr-base", "hr-face")),
            *(
                _text(line, frame.x + 10, frame.y + top + row * _LINE, "hr-note" if row or box.control else "hr-name")
                for row, line in enumerate(_lines(box))
            ),
            "</g>",
        ]
    )


def _edges(frames: dict[Box, Frame], groups: list[tuple[set[Box], Frame]]) -> Iterator[str]:
    for box, target in frames.items():
        for other, inferred in box.after.items():
            source = frames[other]
            if source.bottom < target.y:
                foreign = [frame for inside, frame in groups if box not in inside and other not in inside]
                *points, (x, y) = route(source, target, [*foreign, *frames.values()])
                line = "M{:.0f} {:.0f}".format(*points[0]) + "".join(
                    f"C{x0:.0f} {(y0 + y1) / 2:.0f} {x1:.0f} {(y0 + y1) / 2:.0f} {x1:.0f} {y1:.0f}"
                    for (x0, y0), (x1, y1) in pairwise([*points, (x, y - 7)])
                )
                line += "v6"
                head = f"M{x - 4:.0f} {y - 6:.0f}l4 5l4 -5"
            else:  # Folded nodes that take turns, or a group that is entered twice, lead back up.
                x0, y0 = source.x + source.width, source.y + source.height / 2
                x, y = target.x + target.width, target.y + target.height / 2
                bend = max(x0, x) + GAP
                line = f"M{x0:.0f} {y0:.0f}C{bend:.0f} {y0:.0f} {bend:.0f} {y:.0f} {x + 1:.0f} {y:.0f}"
                head = f"M{x + 6:.0f} {y - 4:.0f}l-5 4l5 4"
            style = "hr-edge hr-inferred" if inferred else "hr-edge"
            yield f'<path class="{style}" d="{line}"/><path class="hr-edge" d="{head}"/>'
