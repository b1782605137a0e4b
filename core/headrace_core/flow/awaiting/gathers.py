"""Notices an `asyncio.gather` whose `await` was forgotten.

A gather starts its calls by itself and retrieves their exceptions, so the checks of calls and of tasks both miss it.
asyncio doesn't ask the loop for a gather's future, so this steps in where that future is made.
"""

import asyncio
import sys
from collections.abc import Callable, Generator, Iterator
from contextvars import Context, copy_context
from opcode import opmap
from types import FrameType
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.flow.awaiting.loop import Loop
from headrace_core.flow.awaiting.recorder import users_line
from headrace_core.flow.locations import Line, point_at

_GatheringFuture: Any = vars(asyncio.tasks)["_GatheringFuture"]
_AWAIT = opmap["GET_AWAITABLE"]
_FILLERS = (opmap["CACHE"], opmap["EXTENDED_ARG"])


class Gather(_GatheringFuture):  # type: ignore[misc]
    """The future of a gather that isn't awaited on the spot."""

    line: Line
    unnoticed: "dict[Gather, None]"
    """Its body's gathers. It leaves them once something awaits it, asks for its outcome or gives it to asyncio."""
    number: int
    is_tested = False
    """Its truth was asked for, which says nothing of its calls."""
    is_managed = False
    """The body has polled it, cancelled it or given it a callback, so it knows that this is no answer."""

    def __hash__(self) -> int:
        """As for tasks, a set of these must have the same order in every replay."""
        return self.number

    def __bool__(self) -> bool:
        self.is_tested = True
        self.get_loop().host.suspect(self)
        return True

    def done(self) -> bool:
        self.is_managed |= not sys._getframe(1).f_globals.get("__name__", "").startswith(("asyncio.", "headrace_core."))
        return super().done()  # type: ignore[no-any-return]

    @property
    def cancel(self) -> Any:
        """A property, since `Outcome.cancel` walks up the stack of `cancel` calls, and would stop at a method here."""
        self.is_managed = True
        return super().cancel

    def __await__(self) -> Generator[Any, None, Any]:
        self.unnoticed.pop(self, None)
        return super().__await__()  # type: ignore[no-any-return]

    __iter__ = __await__

    def result(self) -> Any:
        self.unnoticed.pop(self, None)
        return super().result()

    def exception(self) -> Any:
        self.unnoticed.pop(self, None)
        return super().exception()

    def add_done_callback(self, fn: Any, /, *, context: Context | None = None) -> None:
        if getattr(fn, "__module__", None) == asyncio.wait.__module__:
            self.unnoticed.pop(self, None)
        self.is_managed = True
        super().add_done_callback(fn, context=copy_context() if context is None else context)

    def hidden_failure(self) -> BaseException | None:
        """What its body must fail with, if it ends without having looked at this."""
        error = next(_failures(self), None)
        if error is None and self.is_tested and not self.is_managed:
            return self._never_awaited("testing it gave no answer")
        if error is None or (self.done() and error is super().exception()):
            return error
        return self._never_awaited(f"nothing saw that one of its calls raised {type(error).__name__}")

    def _never_awaited(self, consequence: str) -> HeadraceError:
        message = f"`asyncio.gather(...)` was never awaited, so {consequence}. Put `await` before it."
        return point_at(HeadraceError("unused_node", message), *self.line)


def check_dropped(suspects: list[Gather], is_going_on: Callable[[Gather], bool]) -> None:
    """Refuse one that the body can no longer get at, as when it ignores what a helper returns.

    What else refers to a gather is this list, its `unnoticed`, the count itself and, while a child is unfinished,
    asyncio's callback.
    """
    for references, gather in zip([*map(sys.getrefcount, suspects)], suspects, strict=True):
        is_dropped = references <= 3 + any(not child.done() for child in gather._children)
        if is_dropped and gather in gather.unnoticed and not gather.is_managed and is_going_on(gather):
            raise gather._never_awaited("nothing would wait for its calls")


def watch_from_now_on() -> None:
    _GatheringFuture.__new__ = staticmethod(_new)


def _new(cls: Any, *_: object, loop: object = None) -> Any:
    """Other loops, and a plain `await asyncio.gather(...)`, get asyncio's own class."""
    if not isinstance(loop, Loop):
        return asyncio.Future.__new__(cls)
    caller = sys._getframe(2)
    if _next_opcode(caller) == _AWAIT:
        return asyncio.Future.__new__(cls)
    gather: Gather = asyncio.Future.__new__(Gather)
    gather.number, gather.line = loop.next_hash(), users_line(caller)
    loop.host.watch(gather)
    return gather


def _next_opcode(frame: FrameType) -> int:
    """The opcode of the instruction that takes the result of the frame's current call."""
    code, offset = frame.f_code.co_code, frame.f_lasti + 2
    while offset < len(code) and code[offset] in _FILLERS:
        offset += 2
    return code[offset] if offset < len(code) else _FILLERS[0]


def _failures(gather: Gather) -> Iterator[BaseException]:
    """The gather's own exception comes first, since that is the one that its await would have raised."""
    for each in (gather, *gather._children):
        if each is not gather and isinstance(each, Gather):
            yield from _failures(each)
        elif each.done() and not each.cancelled():
            error = asyncio.Future.exception(each)
            if error is not None and not isinstance(error, asyncio.CancelledError):
                yield error
