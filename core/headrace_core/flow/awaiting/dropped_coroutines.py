"""Refuses code that makes a coroutine and throws it away, as `charge(x)` and `if confirmed():` do with async helpers.

Python only warns of that, and the body would go on as if the helper's calls had been made, or had said yes. A warning
can be filtered out, and filters are shared by all threads, so this takes the place of the function that issues it.
"""

import asyncio
import gc
import sys
import warnings
from opcode import opname
from threading import get_ident
from types import CoroutineType, FrameType, TracebackType
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.flow.awaiting import dead_variables
from headrace_core.flow.awaiting.loop import Loop
from headrace_core.flow.awaiting.recorder import is_plumbing, users_line
from headrace_core.flow.locations import Line, point_at

_warn = vars(warnings)["_warn_unawaited_coroutine"]
_DISCARDING = ("POP_TOP", "POP_JUMP", "JUMP_IF", "TO_BOOL", "UNARY_NOT", "COMPARE_OP", "IS_OP", "CONTAINS_OP")
"""How the names of the instructions begin that drop a value, or only test it."""
_CONSUMING = ("SEND", "CALL", "PRECALL", "RETURN", "CACHE")
"""The same, for those during which a function ends and drops its variables, or a builtin such as `all` its items.
Python 3.11 shows a call of a plain function as the `CACHE` after it."""
_collecting: set[int] = set()
"""The threads in which the garbage collector is at work."""


def refuse_from_now_on() -> None:
    vars(warnings)["_warn_unawaited_coroutine"] = _never_awaited
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)


def _note_collection(phase: str, _: object) -> None:
    (_collecting.add if phase == "start" else _collecting.discard)(get_ident())


def _never_awaited(coroutine: "CoroutineType[Any, Any, Any]") -> None:
    """Only a discarded value counts. The garbage collector may free any code's coroutine while a body runs."""
    loop, frame = asyncio._get_running_loop(), sys._getframe().f_back
    if isinstance(loop, Loop) and loop.is_unloading and get_ident() not in _collecting:
        return  # The body would have awaited it, and its replay will.
    if isinstance(loop, Loop) and frame and (line := _discarded_at(frame) or _consumed_at(frame, loop, coroutine)):
        message = f"`{coroutine.__name__}(...)` was never awaited, so it would never start. Put `await` before it."
        loop.host.fail(point_at(HeadraceError("unused_node", message), *line))
    else:
        _warn(coroutine)


def _discarded_at(frame: FrameType) -> Line | None:
    """The user's line that is throwing a value away, if that is what the running frame stands for."""
    if frame.f_code is dead_variables.forget.__code__:
        return users_line(frame.f_locals["frame"])
    return users_line(frame) if _is_users(frame) and _operation(frame).startswith(_DISCARDING) else None


def _consumed_at(frame: FrameType, loop: Loop, coroutine: "CoroutineType[Any, Any, Any]") -> Line | None:
    """An exception or a cancellation drops coroutines in the same places, so this counts only where there was none."""
    if loop.follower.strand.alerted >= 0 or loop.has_cancelled or loop.handling() or get_ident() in _collecting:
        return None
    operation, ends_task = _operation(frame), frame.f_code is Loop.run_until_idle.__code__
    if not (ends_task or operation.startswith(_CONSUMING if _is_users(frame) else "SEND")):
        return None
    if any(type(each) is TracebackType for each in gc.get_referrers(frame)):  # An exception is passing through it.
        return None
    return users_line(frame) if _is_users(frame) else (coroutine.cr_code.co_filename, coroutine.cr_code.co_firstlineno)


def _is_users(frame: FrameType) -> bool:
    return not is_plumbing(frame.f_globals.get("__name__"))


def _operation(frame: FrameType) -> str:
    return opname[frame.f_code.co_code[frame.f_lasti]]
