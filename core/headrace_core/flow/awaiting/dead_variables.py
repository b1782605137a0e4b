"""Lets go of the calls that a waiting task keeps in variables that it will never read again.

After `c = charge(x)`, Python keeps `c` until the function returns, and only then would the call be seen to have been
dropped. Clearing the variable has that seen before the next addition starts. A call that something else still refers
to is not affected.
"""

import ctypes
import dis
from asyncio import Future
from functools import lru_cache
from inspect import CORO_CREATED, getcoroutinestate
from itertools import pairwise
from types import CodeType, CoroutineType, FrameType
from typing import Any

from headrace_core.flow.awaiting import tested_variables
from headrace_core.flow.awaiting.recorder import Strand
from headrace_core.flow.body.planned import Planned
from headrace_core.flow.watching.bytecode import Bytecode, bytecode_of, variables_of

_NO_NEXT = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_END_OF_AWAIT = ("JUMP_BACKWARD_NO_INTERRUPT", "END_SEND")
_READ_ANY = frozenset({"locals", "vars", "eval", "exec", "breakpoint"})


def clear(strand: Strand) -> None:
    """Clear the dead variables of all the coroutines that a task is waiting in.

    A coroutine that was never started counts as a call, unless the task has met an exception.
    """
    if strand.harmless is not None and strand.harmless.cr_suspended:
        coroutine = strand.harmless.cr_await
    else:
        coroutine = (task := strand.task and strand.task()) and task.get_coro()
    is_harmless = True
    while type(coroutine) is CoroutineType and (frame := coroutine.cr_frame):
        if (found := _to_look_at(coroutine.cr_code, frame.f_globals.get("__name__"), frame.f_lasti)) is not None:
            is_harmless = False
            if any(found):
                _clear_in(frame, *found, strand.alerted < 0)
        elif is_harmless:
            strand.harmless = coroutine
        coroutine = coroutine.cr_await


def forget(calls: list[Any], frame: FrameType) -> None:
    """Free the calls. If one is a coroutine, `dropped_coroutines.py` reads `frame` from here to find the line."""
    del calls[:]


def _clear_in(frame: FrameType, names: list[str], tested: dict[str, int], coroutines: bool) -> None:
    variables = frame.f_locals
    if tested:
        tested_variables.check(frame.f_code, tested, variables)
    if calls := [name for name in names if _is_call(variables.get(name), coroutines)]:
        held = [variables[name] for name in calls]
        variables.update(dict.fromkeys(calls))
        # Before Python 3.13 `f_locals` is a copy, and this writes it back. Since then it does nothing.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
        forget(held, frame)
    if type(variables) is dict:
        variables.clear()  # The frame keeps that copy, which would keep its other calls from being dropped.


def _is_call(value: Any, coroutines: bool) -> bool:
    """A gather counts too. A collection goes by its first item."""
    if type(value) in (list, tuple, dict):
        value = next(iter(value.values() if type(value) is dict else value), None)
    if type(value) is CoroutineType:
        return coroutines and getcoroutinestate(value) == CORO_CREATED
    return type(value) is Planned or (isinstance(value, Future) and hasattr(value, "unnoticed"))


@lru_cache(maxsize=4096)
def _to_look_at(code: CodeType, module: str | None, offset: int) -> tuple[list[str], dict[str, int]] | None:
    """The dead variables and the tested ones. `None` if the code has none at any offset."""
    bytecode = bytecode_of(code, module)
    candidates, tested = _candidates(bytecode), tested_variables.find(bytecode)
    dead = [name for name in candidates if not _may_be_read(bytecode, name, offset)]
    return (dead, tested) if candidates or tested else None


def _candidates(bytecode: Bytecode) -> list[str]:
    """The variables that may hold a call. An await, a constant and a loop over a `range` give none."""
    if not _READ_ANY.isdisjoint(bytecode.global_names):
        return []
    instructions, names = bytecode.instructions, dict[str, None]()
    ranges = {_start(each) for each in instructions if each.opname == "LOAD_GLOBAL" and each.argval == "range"} - {None}
    for place, (a, b) in enumerate(pairwise(instructions)):
        if "STORE_FAST" not in b.opname or a.opname in _END_OF_AWAIT:
            continue
        counts = a.opname == "FOR_ITER" and place > 1 and _start(instructions[place - 2]) in ranges
        if b.is_jump_target or b.opname == "STORE_FAST_STORE_FAST" or not (counts or a.opname == "LOAD_CONST"):
            names.update(dict.fromkeys(variables_of(b)))
    return list(names)


def _start(instruction: dis.Instruction) -> tuple[int | None, int] | None:
    """Where its expression begins in the source."""
    where = instruction.positions
    return (where.lineno, where.col_offset) if where and where.col_offset is not None else None


def _may_be_read(bytecode: Bytecode, name: str, offset: int) -> bool:
    following = {a.offset: b.offset for a, b in pairwise(bytecode.instructions)}
    pending = [max(each.offset for each in bytecode.instructions if each.offset <= offset)]
    passed = set()
    while pending:
        instruction = bytecode.at[pending.pop()]
        if (here := instruction.offset) in passed:
            continue
        passed.add(here)
        operation = instruction.opname
        names_it = "FAST" in operation and name in variables_of(instruction)
        if names_it and "LOAD" in operation:
            return True
        if (handler := bytecode.handler_at(here)) is not None:
            pending.append(handler)
        if instruction.opcode in dis.hasjrel:
            pending.append(instruction.argval)
        if here in following and not names_it and not operation.startswith(_NO_NEXT):
            pending.append(following[here])
    return False
