"""Naming the place in a value at which something is wrong."""

import reprlib
from typing import Any

from headrace_core.errors import HeadraceError


class Field(str):
    """A step through an attribute, as opposed to a key."""


class Fault(Exception):
    """Something wrong inside a value. Each container adds its step as this passes, so success pays for no paths."""

    def __init__(self, problem: str, code: str = "") -> None:
        self.problem = problem
        self.code = code
        self.steps: list[Any] = []

    def at(self, step: Any) -> "Fault":
        self.steps.append(step)
        return self

    def refusal(self, where: str, code: str = "") -> HeadraceError:
        steps = self.steps[::-1]
        shown = [f".{step}" if type(step) is Field else f"[{brief(step)}]" for step in steps]
        place = where + "".join(shown if len(shown) <= 12 else [*shown[:8], "...", *shown[-3:]])
        path = [step if type(step) is int else str(step) if isinstance(step, str) else brief(step) for step in steps]
        return HeadraceError(code or self.code, f"{place} {self.problem}", {"where": where, "path": path})


def brief(value: Any) -> str:
    """A repr that is short, and never raises."""
    try:
        return reprlib.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
