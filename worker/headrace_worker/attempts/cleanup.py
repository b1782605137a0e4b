"""Telling whether code is cleaning up. An exception raised there would skip the rest, and might leave a lock held."""

import ast
import gc
import linecache
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from types import AsyncGeneratorType, CoroutineType, FrameType
from typing import Any

from headrace_core import syntax

_METHODS = frozenset({"__enter__", "__exit__", "__aexit__", "__del__"})


def is_cleaning_up(stack: Iterable[tuple[FrameType, int]]) -> bool:
    """`stack` has each frame with its line, as `traceback.walk_stack` and `walk_tb` give them."""
    return any(
        frame.f_code.co_name in _METHODS or line in _cleanup_lines(frame.f_code.co_filename) for frame, line in stack
    )


def is_awaiting_cleanup(coroutine: object) -> bool:
    frames = list(_awaiting(coroutine))
    # A task group waits for its tasks as it exits. That is the work itself, and only a cancellation ends it.
    if any(frame.f_code.co_qualname.endswith("TaskGroup.__aexit__") for frame in frames):
        return False
    return is_cleaning_up((frame, frame.f_lineno) for frame in frames)


def _awaiting(awaitable: Any) -> Iterator[FrameType]:
    """The frames of a suspended coroutine, and of all that it awaits."""
    while True:
        if type(awaitable).__name__ in ("async_generator_asend", "async_generator_athrow"):
            awaitable = gc.get_referents(awaitable)[0]  # No attribute leads to the generator.
        if isinstance(awaitable, CoroutineType):
            frame, awaitable = awaitable.cr_frame, awaitable.cr_await
        elif isinstance(awaitable, AsyncGeneratorType):
            frame, awaitable = awaitable.ag_frame, awaitable.ag_await
        else:
            return
        if frame:
            yield frame


@lru_cache(256)
def _cleanup_lines(filename: str) -> frozenset[int]:
    try:
        tree = syntax.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError, RecursionError):  # The file has been edited since it was loaded.
        return frozenset()
    statements = (statement for node in ast.walk(tree) for statement in _cleanup_in(node))
    return frozenset(line for each in statements for line in range(each.lineno, (each.end_lineno or 0) + 1))


def _cleanup_in(node: ast.AST) -> Iterator[ast.stmt]:
    """A `finally` block, an `except` block that ends in a bare `raise`, and an `acquire()` just before a `try`."""
    match node:
        case ast.Try(finalbody=block) | ast.TryStar(finalbody=block):
            yield from block
        case ast.ExceptHandler(body=[*block, ast.Raise(exc=None)]):
            yield from block
    for _, block in ast.iter_fields(node):
        for pair in pairwise(block) if isinstance(block, list) else ():
            match pair:
                case ast.Expr(ast.Call(ast.Attribute(attr="acquire"))), ast.Try():
                    yield pair[0]
