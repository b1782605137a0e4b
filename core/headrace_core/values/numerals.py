"""JSON numbers that keep their digits until an annotation says whether they are floats or decimals."""

import json
from decimal import Decimal
from typing import Any


class Numeral(float):
    """A float that keeps its JSON text, such as 19.90. `Checker.coerce` replaces each with an ordinary number."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    @property
    def is_rounded(self) -> bool:
        try:
            return Decimal(self.text) != Decimal(repr(self))
        except ArithmeticError:  # an exponent too large even for a Decimal
            return True


def numeral(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else Numeral(text)


def digits(number: float) -> str:
    return number.text if isinstance(number, Numeral) else float.__repr__(number)


def whole_number(number: float) -> int | None:
    """The int that a JSON number such as 2.0 or 1e3 stands for, judged by its digits. None if it has a fraction."""
    if not number.is_integer():
        return None
    try:
        exact = Decimal(digits(number))
    except ArithmeticError:  # an exponent too large even for a Decimal
        return None
    return int(exact) if exact == exact.to_integral_value() else None


def exact_float(number: int) -> float:
    """The equal float. An int that no float equals stays as it is, so that it loses no digits."""
    return float(number) if abs(number) < 2**1023 and float(number) == number else number


def load_json(text: str | bytes, **options: Any) -> Any:
    """For JSON from outside, on its way to `Checker.coerce` in this process or in a scheduler."""
    return json.loads(text, parse_float=numeral, **options)


def as_floats(value: Any) -> Any:
    """The value with a float in place of each `Numeral`. It isn't copied if it holds none."""
    if type(value) is Numeral:
        return float(value)
    if type(value) is not list and type(value) is not dict:
        return value
    old = value.values() if isinstance(value, dict) else value
    if {Numeral, list, dict}.isdisjoint(map(type, old)):
        return value
    new = list(map(as_floats, old))
    if all(item is was for item, was in zip(new, old, strict=True)):
        return value
    return new if type(value) is list else dict(zip(value, new, strict=True))
