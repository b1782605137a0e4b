"""Why a node that made no attempt has not succeeded: it is under way, it was stopped, or it never began."""

from headrace.runs.nodes import Row
from headrace.runs.snapshot import Snapshot
from headrace_core.flow.graph import Arm, Call, Finish, Rescue


def why_unfinished(row: Row, snapshot: Snapshot) -> str:
    done = " It finished {:,} of its {:,} items.".format(*row.progress) if row.progress else ""
    if row.state == "failed":
        return f"It failed: {row.failure}" if row.failure else f"It began, and one of its legs failed.{done}"
    if row.state not in ("skipped", "cancelled"):
        if row.state == "running":
            return f"It is under way.{done}"
        return f"It has not run yet: it waits for {f'a {row.wait.reason}' if row.wait else 'the nodes before it'}."
    if any(_is_rival(other, row) for other in snapshot.rows):
        return "It was called off: its arm lost the race."
    if untaken := _untaken_block(row, snapshot):
        return f"It did not run: {untaken}."
    if (row.started or row.progress) and not isinstance(row.node.op, Call):
        return f"It began, and was stopped because {_stopper(row, snapshot)}.{done}"
    return f"It did not run: {_stopper(row, snapshot)}."


def _is_rival(finish: Row, row: Row) -> bool:
    """Whether `finish` ends the winning arm of a race, and `row` is in another of its arms."""
    if not isinstance(finish.node.op, Finish) or finish.state != "succeeded":
        return False
    arm = finish.id.removesuffix(":finish")
    return row.id.startswith(f"{arm.rpartition('.')[0]}.") and not row.id.startswith(f"{arm}.")


def _untaken_block(row: Row, snapshot: Snapshot) -> str:
    """Why the branch's arm or the handler that has this node wasn't taken. Empty if there is no such block.

    A failure also skips blocks, so one counts only if the other arm was taken, or if its `try` succeeded.
    """
    succeeded = {other.id for other in snapshot.rows if other.state == "succeeded"}
    for opener in snapshot.rows:
        if opener.state == "skipped" and row.id.startswith(f"{opener.id}."):
            block, op = opener.id.rpartition(".")[0], opener.node.op
            if isinstance(op, Arm) and f"{block}.{'otherwise' if op.when else 'then'}" in succeeded:
                return f"its arm wasn't taken, since the condition was {str(not op.when).lower()}"
            if isinstance(op, Rescue) and f"{block}.try:result" in succeeded:
                return "it is in the handler of a `catch` whose body succeeded"
    return ""


def _stopper(row: Row, snapshot: Snapshot) -> str:
    """A failed node that it needs comes first, since under `keep_going` no other failure stops it."""
    failed = [
        each
        for each in snapshot.rows
        if each.state == "failed" and each.failure and (each.ended or 0) <= (row.ended or 0)
    ]
    needed = _needed(row, snapshot)
    stop = snapshot.header and snapshot.header.stop
    if cause := next((each for each in failed if each.id in needed), None):
        return f"it needs {cause.id}, which failed ({cause.failure})"
    if stop and row.state == "cancelled":
        return "the run was cancelled" if stop.code == "cancelled" else f"the run was stopped ({stop})"
    if cause := max(failed, key=lambda each: each.ended or 0, default=None):
        return f"{cause.id} had failed ({cause.failure})"
    return "a node that it needs was skipped"


def _needed(row: Row, snapshot: Snapshot) -> set[str]:
    """The ids of the nodes that kept it from starting, however far back."""
    visible = snapshot.visible_from(row)
    found, unvisited = set(), [row]
    for each in unvisited:
        for index in (*(use.node for use in each.node.uses), *each.node.after):
            if (need := visible.get(index)) and need.state != "succeeded" and need.id not in found:
                found.add(need.id)
                unvisited.append(need)
    return found
