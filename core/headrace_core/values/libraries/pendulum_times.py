"""pendulum's zones, and its own classes of dates, times and durations."""

from datetime import date, datetime, time
from functools import partial
from typing import Any

import pendulum

from headrace_core.values.libraries.formats import Format

_DATE = ("year", "month", "day")
_TIME = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_DURATION = {name: name for name in ("years", "months", "weeks", "hours", "minutes", "microseconds")}
_DURATION |= {"days": "remaining_days", "seconds": "remaining_seconds"}


def _clock_format(cls: Any, base: Any, names: tuple[str, ...]) -> Format:
    def lower(value: Any) -> list[Any]:
        return [getattr(value, name) for name in names]

    def build(parts: list[Any]) -> Any:
        return cls(**dict(zip(names, parts, strict=True)))

    return Format(f"pendulum:{cls.__name__}", cls, lower, build, base.isoformat, read=partial(_read, base))


def _read(base: Any, text: str) -> Any:
    return pendulum.instance(base.fromisoformat(text))


def _lower_zone(zone: Any) -> str:
    if not zone.key:
        raise ValueError("it was read from a file, and has no key")
    return str(zone.key)


FORMATS = [
    Format("pendulum:Timezone", pendulum.Timezone, _lower_zone, pendulum.Timezone),
    Format(
        "pendulum:FixedTimezone",
        pendulum.FixedTimezone,
        lambda zone: [zone.offset, zone.name],
        lambda parts: pendulum.FixedTimezone(*parts),
    ),
    _clock_format(pendulum.DateTime, datetime, _DATE + _TIME),
    _clock_format(pendulum.Date, date, _DATE),
    _clock_format(pendulum.Time, time, _TIME),
    Format(
        "pendulum:Duration",
        pendulum.Duration,
        lambda span: [getattr(span, attribute) for attribute in _DURATION.values()],
        lambda parts: pendulum.Duration(**dict(zip(_DURATION, parts, strict=True))),
        pendulum.Duration.total_seconds,
    ),
    Format(
        "pendulum:Interval",
        pendulum.Interval,
        lambda interval: list(interval.__reduce__()[1]),
        lambda parts: pendulum.Interval(*parts),
        lambda interval: [interval.start, interval.end],
    ),
]
