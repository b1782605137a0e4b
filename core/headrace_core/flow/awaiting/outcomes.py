"""How an await ends: the future that a task waits on, and the exception that stands for a failed call."""

import asyncio
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import takewhile
from types import FrameType
from typing import Any, cast

from headrace_core.errors import Failure, HeadraceError, NodeFailed
from headrace_core.failures import OS_ERROR_FIELDS, OWN_PACKAGES
from headrace_core.flow.awaiting.loop import Gathering, Loop, Task
from headrace_core.values.introspection.class_names import class_name, imported_class

_CANT_BE_RAISED = (StopIteration, StopAsyncIteration, BaseExceptionGroup)
"""A coroutine turns the first two into other errors, and a group can't be made without its members."""
_CONTROL_FLOW = (SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError)
"""Python and asyncio would take a copy of one for an order to stop the body, its loop or the process."""
_CANCELS = (Task.cancel.__code__, vars(asyncio.tasks)["_GatheringFuture"].cancel.__code__)


class Outcome(asyncio.Future[Any]):
    """The future of one await.

    Once its nodes have been appended, cancelling it only asks for them to stop. The run says when they have.
    """

    __slots__ = ("gathering", "number")
    number: int | None
    """The number of its await, once that has been appended."""
    cancelled_in: int | None = None
    """The turn in which it was asked to stop."""
    gathering: Gathering | None
    """Set if `asyncio.gather` has it in place of a task."""
    _message: Any = None
    _owed: Sequence[tuple[Any, int]] = ()
    """The tasks and gathers that were cancelled, innermost first, each with its count of requests when it first was."""

    def cancel(self, msg: Any = None) -> bool:
        if self.number is None or self.done():
            return super().cancel(msg)
        loop = cast(Loop, self.get_loop())
        if self.cancelled_in is None:
            self.cancelled_in, self._message = loop.turn, msg
            loop.host.stop_await(self.number)
        earlier = dict(self._owed)
        self._owed = [(each, earlier.get(each, requests)) for each, requests in _being_cancelled(sys._getframe(1))]
        return True

    def cancelling(self) -> bool:
        return self.cancelled_in is not None

    def stopped(self) -> None:
        super().cancel(self._message)

    def give(self, result: object) -> None:
        self.set_result(result)
        if self._owed:
            self._put_off_cancellations()

    def give_error(self, error: BaseException) -> None:
        self.set_exception(error)
        self._put_off_cancellations()

    def _put_off_cancellations(self) -> None:
        """It was too late to stop, so whatever was cancelled gets the outcome, and is cancelled afterwards."""
        if tasks := _first_tasks(self._owed):
            self.get_loop().call_soon(self._cancel_later, tasks)
        for place, (each, _) in enumerate(self._owed):
            if not isinstance(each, Task) and each._cancel_requested:
                each._cancel_requested = False  # With this set, a gather throws its results away.
                each.add_done_callback(partial(self._after_gather, _first_tasks(self._owed[place + 1 :])))

    def _after_gather(self, owed: Sequence[tuple[Task, int]], gather: "asyncio.Future[Any]") -> None:
        if owed and not isinstance(gather.exception(), asyncio.CancelledError):
            self._cancel_later(owed)

    def _cancel_later(self, owed: Sequence[tuple[Task, int]]) -> None:
        """Runs when the first task has reached its next await. If it has ended instead, the one around it is next."""
        task, requests = owed[0]
        if task.done() and not task.cancelled() and owed[1:]:
            self.get_loop().call_soon(self._cancel_later, owed[1:])
        elif task.cancelling() >= requests and task.cancel(self._message):  # a `timeout` withdraws its own on exit
            task.uncancel()


def _being_cancelled(frame: FrameType | None) -> Iterator[tuple[Any, int]]:
    """A task or a gather cancels what it waits for, so the calls of `cancel` that lead here say who is waiting."""
    while frame and frame.f_code in _CANCELS:
        each = frame.f_locals["self"]
        yield each, each.cancelling() if isinstance(each, Task) else 0
        frame = frame.f_back


def _first_tasks(owed: Sequence[tuple[Any, int]]) -> list[tuple[Task, int]]:
    return list(takewhile(lambda pair: isinstance(pair[0], Task), owed))


def exception_for(failure: Failure) -> NodeFailed:
    """An instance of the classes that the action raised, as far as this process knows them, and of `NodeFailed`.

    No `__init__` is called, since a failure doesn't have its arguments. It has the plain attributes instead.
    """
    known = tuple(cls for name in failure.bases for cls in _called(name) if _is_safe_to_raise(cls))
    cls = _combined(known)  # type: ignore[arg-type]
    error: NodeFailed = BaseException.__new__(cls) if cls is NodeFailed else _blank(cls)
    object.__setattr__(error, "args", (failure.message,))
    own = {"code": failure.code, "message": failure.message, "data": failure.data}
    vars(error).update(failure.data, **(own if isinstance(error, HeadraceError) else {}), failure=failure)
    if isinstance(error, OSError):
        for name in failure.data.keys() & OS_ERROR_FIELDS:
            object.__setattr__(error, name, failure.data[name])
    return error


def _is_safe_to_raise(cls: type[BaseException]) -> bool:
    """Those of Headrace's own classes that aren't an `Exception` are for control flow too."""
    if issubclass(cls, (*_CANT_BE_RAISED, *_CONTROL_FLOW)):
        return False
    return issubclass(cls, Exception) or cls.__module__.partition(".")[0] not in OWN_PACKAGES


def _blank(cls: type[NodeFailed]) -> NodeFailed:
    """Skips any `__new__` of the user's, which would want arguments."""
    for base in cls.__mro__:
        if base.__module__ == "builtins":
            with suppress(TypeError):
                return base.__new__(cls)  # type: ignore[no-any-return, call-overload]
    return Exception.__new__(NodeFailed)


@lru_cache(maxsize=256)
def _combined(classes: tuple[type[BaseException], ...]) -> type[NodeFailed]:
    """`classes` has subclasses first. One that is final, or doesn't fit with the others, is left out."""
    bases: tuple[type, ...] = (NodeFailed,)
    combined: type[NodeFailed] = NodeFailed
    members = {"__module__": __name__, "__getattr__": _missing_attribute}
    for cls in classes:
        if not issubclass(combined, cls):
            with suppress(Exception):
                combined = type((*bases, cls)[1].__name__, (*bases, cls), members)
                bases = (*bases, cls)
    return combined


def _missing_attribute(error: NodeFailed, name: str) -> Any:
    for cls in type(error).__mro__[1:]:
        if own := vars(cls).get("__getattr__"):
            return own(error, name)
    raise AttributeError(
        f"This {type(error).__name__} has no attribute {name!r}. It came from an action, so it has only the attributes "
        "that are text, numbers, or lists and dicts of those. Catch it in the action, and return or raise what the "
        "flow needs."
    )


def _called(name: str) -> list[type[BaseException]]:
    if "<locals>" in name:  # each call of the function around it made another class of that name
        return [cls for cls in _subclasses(BaseException) if class_name(cls) == name][::-1]
    cls = imported_class(name)
    return [cls] if cls and issubclass(cls, BaseException) else []


def _subclasses(cls: type[BaseException]) -> Iterator[type[BaseException]]:
    for subclass in type.__subclasses__(cls):
        yield subclass
        yield from _subclasses(subclass)
