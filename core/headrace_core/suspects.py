"""How a task that kills its worker is told from the tasks that only died beside it.

A task that has been lost twice is a suspect. Suspects wait in subqueues of their own, and run apart from other tasks.
With each further loss a suspect runs in a smaller group, until it either ends or dies alone.
"""

from headrace_core.names import usual_subqueue

_SUSPECT_AFTER = 2
_GROUP_SIZES = (1024, 64, 8, 1)
"""After two losses, three, and so on. The first is large because most workers are killed from outside."""
_SUFFIX = "+suspects"


def is_suspect(losses: int) -> bool:
    return losses >= _SUSPECT_AFTER


def subqueue(usual: str, losses: int = _SUSPECT_AFTER) -> str:
    """Where a task waits once it has been lost this often."""
    return usual + _SUFFIX if is_suspect(losses) else usual


def merge_backlogs(waiting: dict[str, tuple[int, bytes]]) -> dict[str, tuple[int, bytes]]:
    """What `Store.subqueues` gave, with the tasks that are set apart counted under their usual subqueues."""
    merged: dict[str, tuple[int, bytes]] = {}
    for name, (depth, first) in waiting.items():
        others, their_first = merged.get(usual_subqueue(name), (0, first))
        merged[usual_subqueue(name)] = depth + others, min(first, their_first)
    return merged


def group_size(losses: int) -> int:
    """How many suspects a process may run at once, if this is one of them."""
    return _GROUP_SIZES[min(max(losses - _SUSPECT_AFTER, 0), len(_GROUP_SIZES) - 1)]


def is_guilty(losses: int, alone: bool) -> bool:
    """Whether a task fails for its latest loss, which `losses` counts. `alone` is as in `Lost.alone`."""
    return is_suspect(losses - 1) and (alone or group_size(losses - 1) == 1)


def verdict(losses: int) -> str:
    """Why a guilty task has failed."""
    return (
        f"Its worker died {losses} times, the last with no other suspect beside it. "
        "Look for a crash, os._exit or too much memory in the action."
    )
