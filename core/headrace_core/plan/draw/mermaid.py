"""A plan as a Mermaid flowchart."""

import re
from collections.abc import Iterator, Mapping
from itertools import count

from headrace_core.plan.compiler.compiled import CompiledPlan
from headrace_core.plan.draw.sketch import MARKS, Box, Group, sketch

# Mermaid reads quotes, HTML, Markdown, maths, icons and directives inside labels, so only these go in unescaped.
_UNSAFE = re.compile(r"[^\w ,./():…-]|:(?! )|(?<=direction) |(?<![^\W_])_|_(?![^\W_])")


def draw_mermaid(plan: CompiledPlan, marks: Mapping[str, str]) -> str:
    drawing = sketch(plan, marks)
    lines = [f'about["{_escape(drawing.title)}<br/>digest {drawing.digest}"]', "style about fill:none,stroke:none"]
    lines += _shapes(drawing.root, count())
    for box in drawing.boxes:
        lines += (f"n{other.number} {'-.->' if dotted else '-->'} n{box.number}" for other, dotted in box.after.items())
    for mark, colour in MARKS.items():
        if marked := [f"n{box.number}" for box in drawing.boxes if box.mark == mark]:
            lines += (f"classDef {mark} fill:{colour}22,stroke:{colour}", f"class {','.join(marked)} {mark}")
    return "\n  ".join(["flowchart TD", *lines])


def _shapes(group: Group, numbers: Iterator[int]) -> Iterator[str]:
    for child in group.children.values():
        if isinstance(child, Box):
            yield _shape(child)
        else:
            yield f'subgraph g{next(numbers)}["{_escape(child.title) or " "}"]'
            yield from (f"  {line}" for line in _shapes(child, numbers))
            yield "end"


def _shape(box: Box) -> str:
    if box.control:
        return f'n{box.number}(["{_escape(box.caption)}"])'
    opening, closing = ("{{", "}}") if box.irreversible else ("[[", "]]") if len(box.nodes) > 1 else ("[", "]")
    return f'n{box.number}{opening}"{"<br/>".join(map(_escape, box.lines))}"{closing}'


def _escape(text: str) -> str:
    return _UNSAFE.sub(lambda match: f"#{ord(match[0])};", text)
