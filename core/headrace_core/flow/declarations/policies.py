"""`Retry`, `RetryAfter`, `NoEffect`, `no_effect`, `Cache` and `Limit`."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from headrace_core.errors import HeadraceError
from headrace_core.failures import message_of
from headrace_core.flow import checks
from headrace_core.flow.checks import (
    Duration,
    Errors,
    choice,
    count,
    error_names,
    growth,
    invalid,
    label,
    labels,
    optional_count,
    optional_function,
    optional_seconds,
    seconds,
)
from headrace_core.flow.graph import CacheSpec, LimitSpec, RetrySpec
from headrace_core.flow.locations import declaring
from headrace_core.flow.timing import USUAL_RETRY


@dataclass(frozen=True)
class Retry:
    """An action's `retry` option: when a failed attempt is made again. The waits are timers, and hold no worker."""

    attempts: int = USUAL_RETRY.attempts
    """How many attempts there may be, counting the first. By default 3."""
    initial: Duration = USUAL_RETRY.initial
    """The wait before the second attempt. By default 0.2 seconds."""
    factor: float = USUAL_RETRY.factor
    """Each wait is this many times the one before. By default 2."""
    max_delay: Duration | None = None
    """The longest wait. By default five minutes, or `initial` if that is longer."""
    expires: Duration | None = None
    """No attempt is scheduled later than this after the first."""
    jitter: float = 0.0
    """Each wait is shortened at random by up to this fraction, so that runs that failed together spread out."""
    on: Errors = ()
    """The exception classes, with their subclasses, or failure codes to retry. By default, any.

    An `ExceptionGroup` is retried if all that it holds is listed, at any depth.
    """
    never: Errors = ()
    """The classes or codes never to retry. An `ExceptionGroup` that holds one of them isn't retried either."""
    delay: Callable[[Any], Duration | None] | None = None
    """A function from the exception to the wait that it asks for (as in `Retry-After`), or `None` for the usual one."""

    @declaring
    def __post_init__(self) -> None:
        self.packed()

    def packed(self) -> RetrySpec:
        initial = seconds("initial", self.initial, zero=True)
        longest = (
            max(initial, USUAL_RETRY.max_delay)
            if self.max_delay is None
            else seconds("max_delay", self.max_delay, zero=True)
        )
        if not isinstance(self.jitter, int | float) or not 0 <= self.jitter <= 1:
            raise invalid("jitter", self.jitter, "a fraction from 0 to 1")
        optional_function("delay", self.delay)
        return RetrySpec(
            attempts=count("attempts", self.attempts),
            initial=initial,
            factor=growth("factor", self.factor),
            max_delay=longest,
            jitter=float(self.jitter),
            expires=optional_seconds("expires", self.expires),
            on=error_names("on", self.on),
            never=error_names("never", self.never),
        )


class RetryAfter(Exception):
    """Raise it in an action to ask for the next attempt in `seconds`. A negative wait means now.

    It counts against the action's `Retry`, or against `Retry()` if there is none. Text is read as HTTP's
    `Retry-After` header is: a number of seconds, or a date. Any other text, or `None` for a header that is missing,
    gives the policy's usual wait.
    """

    def __init__(self, seconds: Duration | str | None) -> None:
        self.seconds = _wait("hr.RetryAfter(seconds)", seconds)
        """The wait that it asks for, if any."""
        super().__init__(self.seconds)

    def __str__(self) -> str:
        return "It asked for another attempt" + ("." if self.seconds is None else f" in {self.seconds:g} s.")


class NoEffect(Exception):
    """Raise it in an action to say that this attempt has changed nothing, and to ask for another.

    It is the only way to another attempt for an irreversible action without a key. It counts against the action's
    `Retry`, or against `Retry()` if there is none. `reason` is the failure's message. `retry_after` replaces the usual
    wait, and is read as `RetryAfter`'s `seconds` is.
    """

    retry_after: float | None = None
    """The wait that it asks for, if any."""

    def __init__(self, reason: object = "It had no effect.", *, retry_after: Duration | str | None = None) -> None:
        super().__init__(reason)
        self.retry_after = _wait("hr.NoEffect(retry_after)", retry_after)


class no_effect:
    """`with hr.no_effect():` marks the part of an action that comes before its effect.

    An exception from the block is raised as a `NoEffect`, so the action gets another attempt. Given some `errors`, it
    does that only for those classes and their subclasses.
    """

    def __init__(self, *errors: type[Exception]) -> None:
        for each in errors:
            if not (isinstance(each, type) and issubclass(each, Exception)):
                raise invalid("hr.no_effect(errors)", each, "a subclass of Exception")
        self._errors = errors or (Exception,)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, self._errors) and not isinstance(error, NoEffect):
            raise NoEffect(f"{type(error).__name__}: {message_of(error)}", retry_after=wait_asked_by(error)) from error


def _wait(option: str, asked: Duration | str | None) -> float | None:
    """Text comes from another system, so if it is no usable wait, that isn't the action's mistake."""
    if isinstance(asked, str):
        with suppress(ValueError, OverflowError, HeadraceError):
            return _wait(option, _from_header(asked))
    if asked is None or isinstance(asked, str):
        return None
    length = asked.total_seconds() if isinstance(asked, timedelta) else asked
    overdue = isinstance(length, int | float) and length < 0
    return checks.seconds(option, 0 if overdue else length, zero=True, code="invalid_deadline")


def _from_header(text: str) -> Duration:
    with suppress(ValueError):
        return float(text)
    from email.utils import parsedate_to_datetime  # It is slow to import.

    moment = parsedate_to_datetime(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)


def asks_for_retry(error: BaseException) -> bool:
    """Whether it is a `RetryAfter`, or a group that holds nothing else."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(asks_for_retry, error.exceptions))
    return isinstance(error, RetryAfter)


def wait_asked_by(error: BaseException) -> float | None:
    """The wait of a `RetryAfter`, or the longest in a group that holds nothing else."""
    if isinstance(error, BaseExceptionGroup) and asks_for_retry(error):
        return max((wait for wait in map(wait_asked_by, error.exceptions) if wait is not None), default=None)
    return error.seconds if isinstance(error, RetryAfter) else None


@dataclass(frozen=True)
class Cache:
    """An action's `cache` option: how long and how widely its results are reused."""

    ttl: Duration = timedelta(days=30)
    """The age at which a result is no longer served. By default 30 days. A shorter one applies to old results too."""
    scope: Literal["app", "flow", "run"] = "app"
    """Who shares results: the whole "app" (the default), the runs of one "flow", or one "run"."""
    ignore: Collection[str] = ()
    """Names that the action uses but that don't affect its result, such as a global lock or a connection pool."""

    @declaring
    def __post_init__(self) -> None:
        object.__setattr__(self, "ignore", labels("ignore", self.ignore))
        self.packed()

    def packed(self) -> CacheSpec:
        return CacheSpec(seconds("ttl", self.ttl), choice("scope", self.scope, ("app", "flow", "run")))


@dataclass(frozen=True)
class Limit:
    """An action's `limit` option: a bound on attempts across the whole fleet. Give `concurrency`, `rate` or both."""

    name: str
    """Actions that give the same name share the bound."""
    concurrency: int | None = None
    """How many attempts may hold a place at once. One has its place from before it starts until it ends."""
    rate: int | None = None
    """How many attempts may be let through in any span of `per`."""
    per: Duration = 1.0
    """The span over which `rate` is counted. By default one second."""
    key: Callable[..., object] | None = None
    """A function of the action's arguments. Each value that it gives has a bound of its own."""

    @declaring
    def __post_init__(self) -> None:
        self.packed()

    def packed(self) -> LimitSpec:
        if self.concurrency is None and self.rate is None:
            raise invalid("concurrency", None, "given when `rate` is not")
        return LimitSpec(
            label("name", self.name),
            optional_count("concurrency", self.concurrency),
            optional_count("rate", self.rate),
            seconds("per", self.per),
            keyed=bool(optional_function("key", self.key)),
        )
