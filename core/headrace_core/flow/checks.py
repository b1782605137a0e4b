"""The range checks that all options share."""

import math
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeVar

from headrace_core.errors import HeadraceError
from headrace_core.plan.model.drafts import MAX_PRIORITY
from headrace_core.values.introspection.class_names import class_name

T = TypeVar("T")
Duration = float | timedelta
Errors = type[BaseException] | str | Sequence[type[BaseException] | str]

_MAX_COUNT = 2**53 - 1
MAX_SECONDS = 1000 * 365 * 86400


def invalid(option: str, value: object, rule: str, code: str = "invalid_declaration") -> HeadraceError:
    return HeadraceError(code, f"`{option}` is {value!r}, but must be {rule}.", {"option": option})


def seconds(option: str, value: object, *, zero: bool = False, code: str = "invalid_declaration") -> float:
    length = value.total_seconds() if isinstance(value, timedelta) else value
    if not _is_number(length) or not 0 <= length <= MAX_SECONDS or not (length or zero):  # type: ignore[operator]
        least = "zero or more" if zero else "more than zero"
        raise invalid(option, value, f"seconds or a timedelta: {least}, and under 1,000 years", code)
    return float(length)  # type: ignore[arg-type]


def moment(option: str, value: object) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise invalid(option, value, "a datetime with a time zone", "invalid_deadline")
    return value


def optional_seconds(option: str, value: object) -> float | None:
    return None if value is None else seconds(option, value)


def count(option: str, value: object) -> int:
    if type(value) is not int or not 1 <= value <= _MAX_COUNT:
        raise invalid(option, value, "a whole number, 1 or more")
    return value


def optional_count(option: str, value: object) -> int | None:
    return None if value is None else count(option, value)


def growth(option: str, value: float) -> float:
    if not _is_number(value) or not 1 <= value <= _MAX_COUNT:
        raise invalid(option, value, "a number, 1 or more")
    return float(value)


def choice(option: str, value: T, choices: Collection[str]) -> T:
    if not isinstance(value, str) or value not in choices:
        raise invalid(option, value, "one of " + ", ".join(map(repr, choices)))
    return value


def label(option: str, value: object, code: str = "invalid_declaration") -> str:
    """Check text that will name something in the store, in logs and on terminals."""
    if not isinstance(value, str):
        raise invalid(option, value, "text, of 1 to 512 printable characters. For an id, pass `str(id)`", code)
    if not 0 < len(value) <= 512 or not value.isprintable():
        raise invalid(option, value, "1 to 512 printable characters", code)
    return value


def labels(option: str, value: str | Iterable[str]) -> tuple[str, ...]:
    listed = [value] if isinstance(value, str | dict) or not isinstance(value, Iterable) else value
    return tuple(label(option, each) for each in listed)


def function(option: str, value: T) -> T:
    if not callable(value):
        raise invalid(option, value, "a function")
    return value


def optional_function(option: str, value: T | None) -> T | None:
    return None if value is None else function(option, value)


def checked_priority(value: object) -> int:
    if type(value) is not int or abs(value) > MAX_PRIORITY:
        raise invalid("priority", value, "an int within ±(2**53 - 1); higher runs first", "invalid_priority")
    return value


def error_names(option: str, errors: Errors) -> tuple[str, ...]:
    """Exception classes by qualified name, and failure codes as they are."""
    listed: Sequence[Any] = errors if isinstance(errors, list | tuple) else [errors]
    if not all(isinstance(e, str) or (isinstance(e, type) and issubclass(e, BaseException)) for e in listed):
        raise invalid(option, errors, "an exception class, a failure's code, or a tuple of them")
    return tuple(e if isinstance(e, str) else class_name(e) for e in listed)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and -math.inf < value < math.inf
