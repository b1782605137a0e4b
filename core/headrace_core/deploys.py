"""Work that reaches a process whose code doesn't fit it, as in a rolling deploy.

None of it has run, so it is declined: it waits for a process with other code, and uses up no attempt. A worker that
declines a task names its taker, if it sees one: the signature that a live worker advertises for the action. The task
then waits in a subqueue that only workers with that signature serve, so their share of the fleet doesn't matter.
"""

from functools import cache
from typing import Literal, NamedTuple

from headrace_core import names
from headrace_core.errors import Failure

PATIENCE_SECONDS = 600
MOST_DECLINES = 125
"""The pauses after that many add up to `PATIENCE_SECONDS`. Time in a queue doesn't count, as it may be long."""
LONGEST_PAUSE_SECONDS = 7.5
UNKNOWN_PARAMETER = "unknown_parameter"
"""A key in the data of a refusal."""
_FOR = "+for:"
CLASS_CHANGES = {
    "unknown_type": "keep a renamed or moved class's old name as an alias (`Old = New`)",
    "changed_type": "let the class take what was stored, as by giving a new field a default",
}
"""The errors of a stored value whose class has changed, each with its usual fix."""
_MISFITS = ("invalid_payload", *CLASS_CHANGES)


class NotOnWorker(Exception):
    """Raised by an action that only stands for other code, such as a Django task, if this worker lacks that."""


def pause_after(declines: int) -> float:
    """The pauses are uneven. Idle workers take turns at a steady pace, so even ones might always reach the same one."""
    return min(0.05 * 2.0**declines, 5) * (0.5 + declines * 0.618 % 1)


@cache
def patience_left(declines: int) -> float:
    """The least time from a call's next offer until it fails, if every offer is declined."""
    return sum(map(pause_after, range(declines + 1, MOST_DECLINES + 1)))


def subqueue(usual: str, taker: str) -> str:
    return usual + _FOR + taker if taker else usual


def taker_of(subqueue: str) -> str:
    """Empty unless the subqueue is for declined tasks."""
    return subqueue.removeprefix(names.usual_subqueue(subqueue)).partition(_FOR)[2]


def is_misfit(why: Failure) -> bool:
    """Whether it refuses a call's arguments. That is a plain mistake, unless some process has other code."""
    return why.code in _MISFITS


def is_from_other_code(why: Failure) -> bool:
    """Whoever stores a call checks its parameters' names first, so an unknown one can't be a mistake."""
    return is_misfit(why) and UNKNOWN_PARAMETER in why.data


Fate = Literal["stranded", "drifted", "failed"]


class Misfit(NamedTuple):
    """What some code would do to a stored call. `why` quotes no argument, as some are secrets."""

    fate: Fate
    why: str


class Unjudged(NamedTuple):
    """Why the code at hand can't tell whether a stored call fits."""

    why: str


Judgement = Misfit | Unjudged | None
