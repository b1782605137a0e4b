"""Takes in the new runs that wait in intakes, tenant by tenant. `headrace_broker.intake` puts them there."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from headrace_broker.batch import DEFERRED, ORIGIN
from headrace_broker.intake import BAND, deferral, run_of, weight_of
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.messages import AtIntake, Event, Submission, ToRun
from headrace_scheduler.machine.step import Step

SHORT_STEP = 512
"""Events and new runs in a step while there are tenants. A small tenant's run has to wait for a few steps."""
_FEWEST_RUNS = 128
"""A step takes in at least this many new runs, however many events it has for runs that are under way."""
_TURN = 8
"""Runs in a turn, for each unit of weight. A turn costs a round trip, and the queues make the finer order."""
_ACTIVE_SECONDS = 5.0
_LOOK_SECONDS = 0.25


class Intake:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._positions: dict[str, int] = {}
        """By index: where the next tenant's turn begins, as an offset into a priority's band of scores."""
        self._active_until = self._look_at = 0.0
        self.is_busy = False
        """Whether runs may be waiting."""

    def keep_only(self, partitions: Collection[str]) -> None:
        indexes = sorted(map(names.intake, partitions))
        self.is_busy |= not self._positions.keys() >= set(indexes)
        self._positions = {index: self._positions.get(index, 0) for index in indexes}

    def has_tenants(self, now: float) -> bool:
        return now < self._active_until

    def exchange(self, events: list[Event], step: Step) -> tuple[list[Event], list[str]]:
        """Gives the events that are to be handled now, and the waiting runs whose turn has come."""
        if AtIntake in map(type, events):
            events = [event for event in events if type(event) is not AtIntake]
            self.is_busy = True
        if (crowded := len(events) >= SHORT_STEP) and step.now >= self._look_at:  # a notice may be stuck behind them
            self.is_busy, self._look_at = True, step.now + _LOOK_SECONDS
        runs = self._take(max(SHORT_STEP - len(events), _FEWEST_RUNS), step) if self.is_busy else []
        if (crowded or self.is_busy) and self.has_tenants(step.now):
            events = self._set_aside(events, step)
        return events, runs

    def admit(self, run: str, fields: Mapping[str, bytes], step: Step) -> bytes:
        """Take a run out of its intake, and give its submission. A message for the run does this ahead of its turn."""
        step.batch.puts[names.run_record(run)][DEFERRED] = None
        step.batch.scores[names.intake(names.partition(run))][fields[DEFERRED].decode(errors="replace")] = None
        return fields.get(ORIGIN, b"")

    def _set_aside(self, events: list[Event], step: Step) -> list[Event]:
        """Move starts without a tenant to the intake too. That is quick, and uncovers the messages behind them."""
        addressed = {event.run for event in events if isinstance(event, ToRun) and type(event) is not Submission}
        kept: list[Event] = []
        for event in events:
            if type(event) is Submission and event.run not in addressed:
                place, self.is_busy = deferral(event), True
                step.batch.puts[names.run_record(event.run)][DEFERRED] = place.member.encode()
                step.batch.scores[place.index][place.member] = place.score
            else:
                kept.append(event)
        return kept

    def _take(self, most: int, step: Step) -> list[str]:
        counts = dict(zip(self._positions, self._store.count(list(self._positions)), strict=True))
        waiting = {index: count for index, count in counts.items() if count}
        runs: list[str] = []
        for index, count in waiting.items():
            if sum(waiting.values()) <= most:
                members = [member for member, _ in self._store.scan(index, -math.inf, math.inf, count)]
            else:
                members = self._choose(index, math.ceil(most / len(waiting)))
            step.batch.scores[index].update(dict.fromkeys(members))
            runs += map(run_of, members)
        self.is_busy = len(runs) < sum(waiting.values())
        if runs:
            self._active_until = step.now + _ACTIVE_SECONDS
        return runs

    def _choose(self, index: str, most: int) -> list[str]:
        chosen: list[str] = []
        low = -math.inf
        while len(chosen) < most and (first := self._store.scan(index, low, math.inf, 1)):
            band = int(first[0][1]) // BAND * BAND
            chosen += self._go_round(index, band, most - len(chosen))
            low = band + BAND
        return chosen

    def _go_round(self, index: str, band: int, most: int) -> list[str]:
        """Give each tenant of one priority a turn. If there is room to spare, those that have more runs share it."""
        start, planned = band + self._positions[index], 0
        found: list[tuple[str, float]] = []
        weights: dict[float, int] = {}
        for low, high in ((start, band + BAND - 1), (band, start - 1)):
            while planned < most and (page := self._store.scan(index, low, high, _TURN)):
                found += page
                member, tenant = page[-1]
                low = int(tenant) + 1
                self._positions[index] = low - band
                planned += len(page)
                if len(page) < _TURN:
                    break
                weights[tenant] = weight_of(member)
                planned += _TURN * (weights[tenant] - 1)
        taken = Counter(tenant for _, tenant in found)
        turn = _TURN + max(most - planned, 0) // max(sum(weights.values()), 1)
        for tenant, weight in weights.items():
            if more := turn * weight - taken[tenant]:
                found += self._store.scan(index, tenant, tenant, more, offset=taken[tenant])
        return [member for member, _ in found]
