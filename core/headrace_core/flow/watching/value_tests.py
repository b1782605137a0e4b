"""Judges the tests that Python makes without asking the value: `is`, `match`, `type`, `hasattr` and their like."""

import operator
from dis import Instruction
from enum import Enum
from functools import lru_cache
from types import FrameType, NoneType
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.flow.body.planned import INSPECT, Planned, misuse
from headrace_core.flow.locations import point_at
from headrace_core.flow.watching.bytecode import INSPECTORS, Bytecode
from headrace_core.flow.watching.containers import UNKNOWN
from headrace_core.flow.watching.operands import History, Operand
from headrace_core.values import MISSING, Checker

_COMPARE = "Decide with hr.branch(hr.apply(lambda value: value is {other}, value), ...)."
_ANNOTATE = " If it can never be {other}, say so with an action's return annotation."


class ValueTests:
    """Follows one frame, and raises at a test whose outcome the real value could change."""

    def __init__(self, frame: FrameType, bytecode: Bytecode) -> None:
        self.history = History(frame, bytecode)
        self._frame = frame
        self._bytecode = bytecode
        self._seen_unset: set[str] = set()
        self._awaiting_replacement: dict[str, Operand] = {}

    def check(self, instruction: Instruction) -> None:
        history = self.history
        if instruction.opname == "CALL":
            self._check_call()
        elif instruction.opname == "IS_OP":
            left, right = history.operand(1), history.operand(0)
            self._check_identity(left, right.value)
            self._check_identity(right, left.value)
        elif instruction.opname.endswith("_NONE"):
            self._check_identity(history.operand(0), None)
        elif type((subject := history.operand(0)).value) is Planned:
            raise self._refusal(subject, "given to `match`", INSPECT)

    def finish(self) -> None:
        """Call when the frame returns."""
        for variable, operand in self._awaiting_replacement.items():
            if self._frame.f_locals.get(variable) is operand.value:
                raise self._identity_refusal(operand, None)

    def _check_call(self) -> None:
        callee = self.history.callee()
        if callee is operator.is_ or callee is operator.is_not:
            left, right = [*self.history.arguments(), UNKNOWN, UNKNOWN][:2]
            self._check_identity(Operand(left), right)
            self._check_identity(Operand(right), left)
            return
        if callee is map or callee is filter:
            callee, items = [*self.history.arguments(), UNKNOWN, UNKNOWN][:2]
            subjects = items if type(items) in (list, tuple) else ()
        elif _is_inspector(callee):
            arguments = self.history.arguments()
            # With no default, `getattr` only reads a field.
            subjects = () if callee is getattr and len(arguments) < 3 else arguments[:1]
        else:
            return
        for subject in subjects if _is_inspector(callee) else ():
            if type(subject) is Planned:
                given = "`getattr` with a default" if callee is getattr else f"`{callee.__name__}`"
                raise self._refusal(Operand(subject), f"given to {given}", INSPECT)

    def _check_identity(self, operand: Operand, other: object) -> None:
        if operand.value is None and other is None:
            self._seen_unset.add(operand.variable)
        if type(operand.value) is not Planned or not _could_be(known := _known_type(operand.value), other):
            return
        if other is None and operand.variable in self._bytecode.placeholders:
            # After `previous = None`, the test `previous is None` may only ask whether a call was made yet. It does
            # if the call always gives None. If the call's type is unknown, it does in a loop that makes a chain,
            # and that shows in the variable being replaced after each test.
            annotation = operand.value.__source__.annotation
            if annotation is None or annotation is NoneType:
                return
            if known is Any and operand.variable in self._seen_unset:
                self._awaiting_replacement[operand.variable] = operand
                return
        raise self._identity_refusal(operand, other)

    def _identity_refusal(self, operand: Operand, other: object) -> HeadraceError:
        shown = "..." if other is UNKNOWN else str(other)
        fix = _COMPARE + _ANNOTATE * (operand.value.__source__.annotation is Any and other is None)
        return self._refusal(operand, f"tested with `is {shown}` or `match`", fix.format(other=shown))

    def _refusal(self, operand: Operand, operation: str, fix: str) -> HeadraceError:
        error = misuse(operand.value, operation, fix)
        return point_at(error, self._frame.f_code.co_filename, operand.line or self._frame.f_lineno)


def _is_inspector(callee: object) -> bool:
    return any(callee is inspector for inspector in INSPECTORS)


def _known_type(value: Planned) -> object:
    return Any if value.__source__.unchecked else value.__source__.annotation


def _could_be(annotation: object, other: object) -> bool:
    """Whether a result of this type could be that very object. It could never be a sentinel such as `object()`."""
    if other is UNKNOWN or other is MISSING:
        return True
    kind = type(other)
    if kind not in (NoneType, bool, int, str) and (not issubclass(kind, Enum) or kind.__name__.startswith("_")):
        return False
    if annotation is Any:
        return True
    try:
        return _admits(annotation, other)
    except TypeError:  # An annotation with metadata may be unhashable.
        return _admits.__wrapped__(annotation, other)


@lru_cache(maxsize=256, typed=True)
def _admits(annotation: object, value: object) -> bool:
    try:
        Checker(annotation).check(value, "")
    except HeadraceError:
        return False
    return True
