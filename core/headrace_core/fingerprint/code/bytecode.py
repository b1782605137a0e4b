"""A code object as a control-flow graph that is the same however its source was laid out.

CPython keeps no-ops to hold line numbers, and threads jumps, copies exits and fuses instructions only within a
line. Each of those is undone here, or else carried out everywhere.
"""

import dis
import sys
from dataclasses import dataclass, replace
from itertools import pairwise
from types import CodeType
from typing import Any

NEWEST_PYTHON = 3, 14
"""Each Python brings new instructions. To support one, teach this module those that read names or depend on layout."""

_PADDING = {"NOP", "EXTENDED_ARG", "RESUME", "PRECALL"}
_SINCE_3_14 = {
    "NOT_TAKEN": "NOP",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": "LOAD_FAST_LOAD_FAST",
}
"""The older instruction that means the same as each of these."""
_GOTOS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_EXITS = {"RETURN_VALUE", "RAISE_VARARGS", "RERAISE"}
_FUSED = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_OPPOSITES = {"POP_JUMP_IF_FALSE": "POP_JUMP_IF_TRUE", "POP_JUMP_IF_NOT_NONE": "POP_JUMP_IF_NONE"}
_SHORT_CIRCUITS = {"JUMP_IF_TRUE_OR_POP": "POP_JUMP_IF_TRUE", "JUMP_IF_FALSE_OR_POP": "POP_JUMP_IF_FALSE"}
_NAMED = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_FLAGGED = {"LOAD_GLOBAL": 1, "LOAD_SUPER_ATTR": 3, "LOAD_ATTR": 0 if "LOAD_METHOD" in dis.opmap else 1}
"""The bits of an argument that aren't an index into the names."""


@dataclass(slots=True, eq=False)
class Op:
    name: str
    arg: Any = None
    """A constant, a name or a number: never an index or an offset."""
    flags: int = 0
    effect: int = 0
    """By how much it grows the stack."""
    next: "Op | None" = None
    jump: "Op | None" = None
    handler: "Op | None" = None
    unwind: tuple[int, bool] | None = None


def is_known() -> bool:
    """Whether this Python's bytecode is understood well enough to find every name that a function uses."""
    return sys.implementation.name == "cpython" and sys.version_info[:2] <= NEWEST_PYTHON


def decode(code: CodeType, *, format_1: bool = False) -> list[Op]:
    """The instructions in their written order, linked up, without padding.

    Format 1 took the instructions of Python 3.14 as they came, and the digests in its stored runs depend on that.
    """
    ops: list[Op] = []
    at: dict[int, int] = {}
    jumps: list[tuple[Op, int]] = []
    for instruction in dis.get_instructions(code):
        at[instruction.offset] = len(ops)
        for op in _split(instruction if format_1 else _plain(instruction), code):
            ops.append(op)
            if instruction.opcode in dis.hasjrel:
                jumps.append((op, instruction.argval))
    for op, offset in jumps:
        op.arg, op.jump = None, ops[at[offset]]
    for op, following in pairwise(ops):
        if op.name not in _EXITS:
            op.next = following
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        for op in ops[at[entry.start] : at.get(entry.end)]:
            op.handler, op.unwind = ops[at[entry.target]], (entry.depth, entry.lasti)
    return ops


def _plain(instruction: dis.Instruction) -> dis.Instruction:
    if instruction.opname == "BINARY_OP" and instruction.argrepr == "[]":
        return instruction._replace(opname="BINARY_SUBSCR")
    older = _SINCE_3_14.get(instruction.opname)
    return instruction._replace(opname=older) if older else instruction


def _split(instruction: dis.Instruction, code: CodeType) -> list[Op]:
    name, number = instruction.opname, instruction.arg
    if name in _PADDING:
        return []
    if name in _FUSED:
        pairs = zip(_FUSED[name], instruction.argval, strict=True)
        return [Op(part, local, effect=1 if part == "LOAD_FAST" else -1) for part, local in pairs]
    if name == "RETURN_CONST":
        return [Op("LOAD_CONST", instruction.argval), Op("RETURN_VALUE")]
    if name == "LOAD_FAST_CHECK":
        name = "LOAD_FAST"
    if name.startswith("POP_JUMP"):
        name = name.replace("_FORWARD", "").replace("_BACKWARD", "")
    op = Op(name, number, effect=dis.stack_effect(instruction.opcode, number))
    if number is not None:
        if instruction.opcode in dis.hasconst:
            op.arg = code.co_consts[number]
        elif instruction.opcode in _NAMED:
            op.arg, op.flags = instruction.argval, number & _FLAGGED.get(name, 0)
        elif name == "CALL":
            op.effect = -number - 1
    return [op]


def drop(op: Op) -> None:
    """Leave an instruction out of the graph."""
    op.name, op.jump = "JUMP_FORWARD", op.next


def canonical(ops: list[Op]) -> list[tuple[object, ...]]:
    """The reachable instructions, numbered in the order that a walk meets them. Each `arg` must be packable."""
    for op, following in pairwise(ops):
        if op.name == following.name == "STORE_FAST" and op.arg == following.arg:
            op.name, op.arg = "POP_TOP", None
    live = [made for op in ops if op.name not in _GOTOS for made in _unswap(op)]
    for op in live:
        op.next, op.jump, op.handler = _land(op.next), _land(op.jump), _land(op.handler)
    for op in reversed(live):
        _thread(op)
    for op in live:
        if op.name in _OPPOSITES:
            op.name, op.next, op.jump = _OPPOSITES[op.name], op.jump, op.next
    twin = _merge(live)
    order = [twin[_land(ops[0])]]
    numbers: dict[Op | None, int] = {None: -1, order[0]: 0}
    rows: list[tuple[object, ...]] = []
    for step in order:
        if step is None:  # the whole function is an empty endless loop
            break
        targets = twin[step.next], twin[step.jump], twin[step.handler]
        for target in targets:
            if target not in numbers:
                numbers[target] = len(order)
                order.append(target)
        rows.append((step.name, step.arg, step.flags, step.unwind, *map(numbers.get, targets)))
    return rows


def _land(op: Op | None) -> Op | None:
    """Where control ends up after unconditional jumps. An empty endless loop ends up nowhere."""
    passed = set()
    while op is not None and op.name in _GOTOS:
        if op in passed:
            return None
        passed.add(op)
        op = op.jump
    return op


def _thread(op: Op) -> None:
    """Skip the second test of a value whose truth a short circuit has just settled."""
    while op.name in _SHORT_CIRCUITS and (target := op.jump) is not None:
        test = _SHORT_CIRCUITS[op.name]
        if target.name in (op.name, test):
            op.name, op.jump = target.name, target.jump
        elif target.name in _SHORT_CIRCUITS or target.name in _SHORT_CIRCUITS.values():
            op.name, op.jump = test, target.next
        else:
            return


def _unswap(op: Op) -> list[Op]:
    """Replace a swap by the stores that follow it, reordered. They are copied, as other paths may jump to them."""
    if op.name != "SWAP":
        return [op]
    stores: list[Op] = []
    step = op.next
    while len(stores) < op.arg and step is not None and step.name in ("STORE_FAST", "POP_TOP"):
        stores.append(replace(step))
        step = step.next
    names = [store.arg for store in stores if store.arg is not None]
    if len(stores) < op.arg or len(set(names)) < len(names):
        return [op]
    op.name, op.arg = stores[-1].name, stores[-1].arg
    made = [op, *stores[1:-1], stores[0]]
    for store, following in zip(made, [*made[1:], step], strict=True):
        store.next = following
    return made


def _merge(live: list[Op]) -> dict[Op | None, Op | None]:
    """For each instruction, the one that stands for all that do the same and continue the same."""
    twin: dict[Op | None, Op | None] = {None: None, **{op: op for op in live}}
    merged = True
    while merged:
        merged = False
        first: dict[object, Op] = {}
        for op in reversed(live):
            key = op.name, op.arg, op.flags, op.unwind, twin[op.next], twin[op.jump], twin[op.handler]
            if (chosen := first.setdefault(key, op)) is not twin[op]:
                twin[op], merged = chosen, True
    return twin
