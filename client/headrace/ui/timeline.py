"""When each node queued and ran, on an axis that skips the periods in which the whole run only waited."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from headrace.runs.nodes import Row
from headrace_core.flow.graph import Call

_LONGEST_LULL = 0.25
"""The most that one idle period takes up, as a share of the working time.
Without it, a day's wait for an answer would flatten every other bar."""
_SHORTEST_CUT = 1.0
_MOST_CUTS = 8


class Span(NamedTuple):
    ready: float | None
    started: float | None
    ended: float

    @property
    def queued(self) -> float | None:
        """Seconds before it started, including any earlier attempts and the pauses between them."""
        return None if self.ready is None else max((self.started or self.ended) - self.ready, 0)

    @property
    def running(self) -> float | None:
        return None if self.started is None else max(self.ended - self.started, 0)


def span(row: Row, now: float) -> Span:
    between_attempts = isinstance(row.node.op, Call) and row.state in ("queued", "waiting")
    started = None if between_attempts else row.started
    return Span(row.ready or started, started, row.ended or now)


class Axis:
    def __init__(self, rows: Sequence[Row], now: float) -> None:
        spans = [(span(row, now), isinstance(row.node.op, Call)) for row in rows]
        timed = [(each.ready, each.ended, works) for each, works in spans if each.ready]
        self.start = min((ready for ready, _, _ in timed), default=now)
        self.end = max((ended for _, ended, _ in timed), default=now)
        lulls, reached = [], self.start
        for ready, ended in [*sorted((ready, ended) for ready, ended, works in timed if works), (self.end, self.end)]:
            if ready - reached > _SHORTEST_CUT:
                lulls.append((reached, ready))
            reached = max(reached, ended)
        lulls = sorted(sorted(lulls, key=lambda lull: lull[0] - lull[1])[:_MOST_CUTS])
        kept = (self.end - self.start - sum(end - start for start, end in lulls)) * _LONGEST_LULL
        self.cuts = [(start, end) for start, end in lulls if 0 < kept < end - start]
        self._times = [self.start, *(time for cut in self.cuts for time in cut), self.end]
        self._places = [0.0]
        for position in range(1, len(self._times)):
            length = self._times[position] - self._times[position - 1] if position % 2 else kept
            self._places.append(self._places[-1] + length)

    def at(self, time: float) -> float:
        """Where a time falls, in percent of the axis."""
        times, places = self._times, self._places
        right = min(max(bisect_right(times, time), 1), len(times) - 1)
        share = (time - times[right - 1]) / (times[right] - times[right - 1] or 1)
        place = places[right - 1] + min(max(share, 0), 1) * (places[right] - places[right - 1])
        return round(99.4 * place / (places[-1] or 1), 2)

    def bar(self, start: float, end: float) -> dict[str, str]:
        """As the attributes of an SVG rectangle that is never too thin to see."""
        return {"x": f"{self.at(start)}%", "width": f"{max(self.at(end) - self.at(start), 0.6):.2f}%"}
