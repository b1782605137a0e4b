"""`hr.poll`: one leg, run again and again until its result will do."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar, cast

from headrace_core.flow import checks
from headrace_core.flow.body.builder import active_builder
from headrace_core.flow.body.planned import is_planned
from headrace_core.flow.graph import Poll
from headrace_core.flow.kinds.apply import apply
from headrace_core.flow.kinds.blocks import function_option, record_leg
from headrace_core.flow.kinds.kind import Kind
from headrace_core.flow.timing import poll_wait

T = TypeVar("T")

MAX_POLL_ATTEMPTS = 10_000


def poll(
    check: Callable[[int], T],
    *,
    until: Callable[[T], object] = bool,
    every: checks.Duration = 1,
    attempts: int = 60,
    backoff: Literal["fixed", "linear", "exponential"] | float = "fixed",
    on_timeout: Literal["fail", "return-last"] = "fail",
) -> T:
    """Check something again and again until its reading will do, and return that reading. The waits hold no worker.

    Args:
        check: An action, or a function that calls one. It is given the number of the check, from 1.
        until: A function of the reading, which says whether it will do.
        every: The first wait between two checks.
        attempts: The most checks to make, up to 10,000.
        backoff: How the waits grow: "fixed", "linear", "exponential" (doubling), or by this factor.
        on_timeout: When the checks run out, "fail" with `poll_exhausted`, or return the last reading.
    """
    builder = active_builder("hr.poll")
    op = Poll(
        last=0,
        every=checks.seconds("every", every, zero=True),
        attempts=checks.count("attempts", attempts),
        backoff=(
            checks.choice("backoff", backoff, ("fixed", "linear", "exponential"))
            if isinstance(backoff, str)
            else checks.growth("backoff", backoff)
        ),
        return_last=checks.choice("on_timeout", on_timeout, ("fail", "return-last")) == "return-last",
    )
    if attempts > MAX_POLL_ATTEMPTS:
        raise checks.invalid("attempts", attempts, f"{MAX_POLL_ATTEMPTS:,} at most; loop with `to` to poll for ever")
    if poll_wait(op, attempts - 1) > checks.MAX_SECONDS:
        raise checks.invalid("backoff", backoff, f"slower, or the last of {attempts} attempts waits over 1,000 years")
    result = builder.step(builder.new_id("poll"), op)

    def leg(attempt: int) -> tuple[T, object]:
        reading = function_option("check", check)(attempt)
        if is_planned(reading):
            result.__source__.annotation = reading.__source__.annotation
            result.__source__.unchecked = reading.__source__.unchecked
        return reading, apply(function_option("until", until), reading)

    record_leg(builder, result, op, leg, int)
    return cast(T, result)


class PollKind(Kind[Poll]):
    reads_leg = True

    def label(self, op: Poll, shown: Sequence[str]) -> str:
        return f"poll(every={op.every:g}, attempts={op.attempts}, backoff={op.backoff})"

    def leg_end(self, op: Poll) -> int:
        return op.last
