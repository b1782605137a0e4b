"""What an exception that leaves a body means for its run."""

import asyncio

from headrace_core.errors import Failure, HeadraceError, NodeFailed
from headrace_core.failures import failure_of
from headrace_core.flow.body.planned import untrapped

_MARK = "_headrace_turn"


class Blame:
    """Remembers in which turn each exception began, because a retry goes back to before that."""

    def mark(self, error: BaseException | None, turn: int) -> None:
        if error is not None:
            vars(error).setdefault(_MARK, (self, turn))

    def since(self, error: BaseException, turn: int) -> int:
        """The earliest turn in which the error or one of its causes began, or else `turn`.

        The causes of a failed call don't count: the body had dealt with those, and gone on.
        """
        pending, met = [error], {id(error)}
        while pending:
            error = pending.pop()
            owner, marked = vars(error).get(_MARK, (None, turn))
            turn = min(turn, marked) if owner is self else turn
            causes = [error.__cause__, error.__context__, *getattr(error, "exceptions", ())]
            for cause in () if isinstance(error, NodeFailed) else causes:
                if isinstance(cause, BaseException) and id(cause) not in met:
                    met.add(id(cause))
                    pending.append(cause)
        return turn


def failure_from(error: BaseException) -> Failure:
    """A failed call fails the run as it would a planned one, even from inside the group of a `TaskGroup`."""
    if isinstance(error, BaseExceptionGroup) and error.split(NodeFailed)[1] is None:
        return failure_from(error.exceptions[0])
    if isinstance(error, NodeFailed):
        return error.failure
    if isinstance(error, asyncio.CancelledError):
        message = "The body awaited a task that had been cancelled. Catch `asyncio.CancelledError` there."
        error = HeadraceError("flow_failed", message).with_traceback(error.__traceback__)
    return failure_of((isinstance(error, Exception) and untrapped(error)) or error, "flow_failed")
