"""A plan as text, nested by scope."""

from collections.abc import Iterator, Mapping

from headrace_core.plan.compiler.compiled import CompiledPlan
from headrace_core.plan.draw.sketch import Box, Group, sketch
from headrace_core.plan.text import printable, some


def draw_tree(plan: CompiledPlan, marks: Mapping[str, str]) -> str:
    drawing = sketch(plan, marks)
    inputs = [f"input files: {some(list(plan.grounds.files), 5)}"] if plan.grounds.files else []
    return "\n".join([drawing.title, f"digest {drawing.digest}", *inputs, *_branches(drawing.root, "")])


def _branches(group: Group, indent: str) -> Iterator[str]:
    shown = [child for child in group.children.values() if isinstance(child, Group) or not _is_glue(child)]
    for child in shown:
        fork, below = ("└─ ", "   ") if child is shown[-1] else ("├─ ", "│  ")
        if isinstance(child, Group):
            yield f"{indent}{fork}{child.title}:"
            yield from _branches(child, indent + below)
            continue
        parts = (child.title, child.label, f"({child.traits})", child.state and f"[{child.state}]")
        yield indent + fork + "  ".join(filter(None, parts))
        yield from (f"{indent}{below}  {note}" for note in (*_waits(child), *child.notes))


def _is_glue(box: Box) -> bool:
    return box.control and not box.notes and box.mark not in ("failed", "waiting")


def _waits(box: Box) -> Iterator[str]:
    """Whom the box waits for, looking through the control nodes that the tree leaves out."""
    found = dict(box.after)
    queue = list(found)
    for other in queue:
        for behind, inferred in other.after.items() if _is_glue(other) else ():
            if behind not in found:
                found[behind] = inferred or found[other]
                queue.append(behind)
    visible = sorted((other for other in found if not _is_glue(other) and other is not box), key=lambda b: b.number)
    for inferred, suffix in ((False, ""), (True, " (for files)")):
        if names := [_name(other) for other in visible if found[other] == inferred]:
            yield f"after {some(names, 4)}{suffix}"


def _name(box: Box) -> str:
    first = printable(box.nodes[0].id, 60)
    return first if len(box.nodes) == 1 else f"{first} (+{len(box.nodes) - 1:,})"
