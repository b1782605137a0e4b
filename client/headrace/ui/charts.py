"""The bar charts of the last hours, from the samples that a scheduler keeps."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from headrace.units import duration
from headrace_broker import activity
from headrace_broker.store import Store


@dataclass(frozen=True)
class Bar:
    height: float
    """In percent of the tallest."""
    caption: str


@dataclass(frozen=True)
class Chart:
    title: str
    headline: str
    peak: str
    tone: str
    """The state whose colour it takes."""
    bars: list[Bar]


def charts(store: Store, now: float, hours: int) -> list[Chart]:
    periods = activity.recent(store, now, hours * 3600)

    def chart(title: str, tone: str, values: list[float], spell: Callable[[float], str], whole: float) -> Chart:
        peak = max(values)
        bars = [
            Bar(max(100 * value / peak, 3) if value else 0, f"{_clock(period.start)}: {spell(value)}")
            for period, value in zip(periods, values, strict=True)
        ]
        return Chart(title, spell(whole), spell(peak), tone, bars)

    finished: list[float] = [period.succeeded + period.failed for period in periods]
    failed: list[float] = [period.failed for period in periods]
    ages, count = [period.queue_age for period in periods], "{:,}".format
    return [
        chart("Runs finished", "running", finished, count, sum(finished)),
        chart("Runs failed", "failed", failed, count, sum(failed)),
        chart("Longest wait in a queue", "waiting", ages, lambda age: duration(age) if age else "none", max(ages)),
    ]


def _clock(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%H:%M} UTC"
