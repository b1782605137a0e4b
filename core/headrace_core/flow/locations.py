"""Pointing a refusal at the user's file and line."""

import inspect
import traceback
from collections.abc import Callable, Iterable
from functools import wraps
from types import FrameType
from typing import Any, TypeVar, cast

from headrace_core.errors import HeadraceError
from headrace_core.failures import is_own
from headrace_core.flow.authors import Author, author_of

F = TypeVar("F", bound=Callable[..., Any])
Line = tuple[str, int]


def point_at(error: HeadraceError, file: str, line: int) -> HeadraceError:
    """Put a file and a line in the error. If it has a place already, that stays, as it is nearer to the cause."""
    if "line" not in error.data:
        error.data |= {"file": file, "line": line}
        error.message = f"{file}:{line}: {error.message}"
    return error


def point_at_user(error: HeadraceError, innermost_first: Iterable[tuple[FrameType, int]]) -> None:
    if line := _users_among(innermost_first):
        point_at(error, *line)


def raised_at(error: BaseException | None) -> Line | None:
    """The innermost line of the user's in an exception's traceback."""
    return _users_among(reversed(list(traceback.walk_tb(error.__traceback__)))) if error is not None else None


def _users_among(innermost_first: Iterable[tuple[FrameType, int]]) -> Line | None:
    """Prefer a frame outside libraries. If there is none, take a library's, since the app itself may be installed."""
    places = [(frame.f_code.co_filename, line) for frame, line in innermost_first if not is_own(frame)]
    return min(places, key=lambda place: author_of(None, place[0]) is not Author.USER, default=None)


def declaring(fn: F) -> F:
    """Make the refusals of `fn` name the line that called it."""

    @wraps(fn)
    def declare(*args: Any, **kwargs: Any) -> Any:
        try:
            return fn(*args, **kwargs)
        except HeadraceError as error:
            callers = traceback.walk_stack(inspect.currentframe())
            point_at_user(error, [place for place in callers if not is_own(place[0])][:1])
            raise

    return cast(F, declare)
