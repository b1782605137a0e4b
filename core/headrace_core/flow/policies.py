"""`Retry`, `Cache` and `Limit`, and the range checks that all options share."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeVar

from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Backoff, Pool, Reuse
from headrace_core.flow.places import declaring
from headrace_core.plan.drafts import MAX_PRIORITY
from headrace_core.values.names import class_name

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
    if not isinstance(value, str) or not 0 < len(value) <= 512 or not value.isprintable():
        raise invalid(option, value, "1 to 512 printable characters", code)
    return value


def labels(option: str, value: str | Iterable[str]) -> tuple[str, ...]:
    listed = [value] if isinstance(value, str | dict) or not isinstance(value, Iterable) else value
    return tuple(label(option, each) for each in listed)


def function(option: str, value: T) -> T:
    if not callable(value):
        raise invalid(option, value, "a function")
    return value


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


@dataclass(frozen=True)
class Retry:
    """When a failed attempt is tried again. The wait is a timer in the store, so it holds no worker."""

    attempts: int = 3
    """Counting the first."""
    initial: Duration = 0.2
    """The wait before the second attempt."""
    factor: float = 2.0
    """Each wait is this many times the one before."""
    max_delay: Duration | None = None
    """The longest wait. By default five minutes, or `initial` if that is longer."""
    expires: Duration | None = None
    """No attempt starts later than this after the first."""
    jitter: float = 0.0
    """Each wait is shortened at random by up to this fraction, so that runs that failed together spread out."""
    on: Errors = ()
    """Retry only these. By default, anything."""
    never: Errors = ()
    delay: Callable[[Any], Duration | None] | None = None
    """Given the exception, the wait that it asks for (as in `Retry-After`), or `None` for the usual one."""

    @declaring
    def __post_init__(self) -> None:
        self.packed()

    def packed(self) -> Backoff:
        initial = seconds("initial", self.initial, zero=True)
        longest = max(initial, 300) if self.max_delay is None else seconds("max_delay", self.max_delay, zero=True)
        if not isinstance(self.jitter, int | float) or not 0 <= self.jitter <= 1:
            raise invalid("jitter", self.jitter, "a fraction from 0 to 1")
        if self.delay is not None:
            function("delay", self.delay)
        return Backoff(
            attempts=count("attempts", self.attempts),
            initial=initial,
            factor=growth("factor", self.factor),
            max_delay=longest,
            jitter=float(self.jitter),
            expires=optional_seconds("expires", self.expires),
            on=error_names("on", self.on),
            never=error_names("never", self.never),
        )


@dataclass(frozen=True)
class Cache:
    """How long, and how widely, an action's results are reused."""

    ttl: Duration = timedelta(days=30)
    scope: Literal["app", "flow", "run"] = "app"
    ignore: Collection[str] = ()
    """Globals that the action uses but that don't affect its result, such as a connection pool."""

    @declaring
    def __post_init__(self) -> None:
        object.__setattr__(self, "ignore", labels("ignore", self.ignore))
        self.packed()

    def packed(self) -> Reuse:
        return Reuse(seconds("ttl", self.ttl), choice("scope", self.scope, ("app", "flow", "run")))


@dataclass(frozen=True)
class Limit:
    """A bound on attempts across the whole fleet. Actions that give the same name share it."""

    name: str
    concurrency: int | None = None
    """How many may be queued or running at once."""
    rate: int | None = None
    """How many may be let through in any span of `per`."""
    per: Duration = 1.0
    key: Callable[..., object] | None = None
    """A function of the action's arguments. Each value that it gives has a bound of its own."""

    @declaring
    def __post_init__(self) -> None:
        self.packed()

    def packed(self) -> Pool:
        if self.concurrency is None and self.rate is None:
            raise invalid("concurrency", None, "given when `rate` is not")
        return Pool(
            label("name", self.name),
            optional_count("concurrency", self.concurrency),
            optional_count("rate", self.rate),
            seconds("per", self.per),
            keyed=self.key is not None and bool(function("key", self.key)),
        )
