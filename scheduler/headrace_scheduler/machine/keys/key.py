"""A key's decisions: which run holds it, which waits for it, and which serves any other start."""

from collections.abc import Mapping
from contextlib import suppress

from headrace_core import names
from headrace_core.messages import Cancel, Claim, Forget, HandOver, Join, Leave, PingKey, Pong, Quiet, ToKey, Turn
from headrace_core.packing import Unreadable, pack
from headrace_core.records.keys import SEATS, Seat, Seats, unpack_seats
from headrace_scheduler.machine.coordinator import Coordinator
from headrace_scheduler.machine.step import Step

_CLOCK_DOUBT = 1.0
"""Each sender only estimates the store's clock, and may be wrong by up to this many seconds."""


class KeyState(Coordinator, alarm=Quiet):
    def __init__(self, id: str, fields: Mapping[str, bytes]) -> None:
        super().__init__(id, fields)
        self.seats = Seats()
        with suppress(Unreadable):  # one damaged key must not stop every run of the partition
            self.seats = unpack_seats(fields[SEATS]) if SEATS in fields else self.seats

    def handle(self, event: ToKey, step: Step) -> None:
        if isinstance(event, PingKey):
            step.send(Pong(event.expecting, event.start))
            return
        seats = self.seats
        waiter, due, last = seats.waiter, seats.quiet_at, seats.last
        if isinstance(event, Claim):
            self._claim(event, step)
        elif isinstance(event, Leave):
            self._leave(event, step.now)
        elif isinstance(event, Forget) and (seats.last_left or 0) <= event.until:
            seats.last = seats.last_left = None
        if seats.quiet_at is not None and seats.quiet_at <= step.now:
            seats.quiet_at = None
        if seats.waiter and not seats.holder and seats.quiet_at is None:
            seats.holder, seats.waiter = seats.waiter, None
            step.send(Turn(seats.holder.run, seats.holder.ticket, "holding"))
        elif seats.waiter and seats.waiter is not waiter:
            behind = seats.holder.run if seats.holder else ""
            step.send(Turn(seats.waiter.run, seats.waiter.ticket, "waiting", behind, seats.quiet_at))
        if seats.quiet_at != due or isinstance(event, Quiet):
            self.set_timer(seats.quiet_at, step)
        if seats.last is not last or isinstance(event, Forget):
            step.batch.scores[names.USED_KEYS][self.record] = seats.last_left
        step.batch.puts[self.record][SEATS] = pack(seats) if seats.holder or seats.waiter or seats.last else None

    def _claim(self, claim: Claim, step: Step) -> None:
        seats, then, start = self.seats, claim.rule.then, claim.submission
        seat = Seat(claim.ticket, start.channel, start.order, claim.started)
        latest = seats.waiter or seats.holder
        if latest and latest.run in start.made_under:  # A job has started itself.
            latest = None
        if claim.retry:
            self._regain(seat, step)
        elif start.follows:
            seats.holder = seat
            step.send(HandOver(names.task_run(start.follows), seat.run))
        elif latest and latest.ticket != claim.declined and (then == "join" or latest.is_newer_than(seat)):
            latest.joins += 1
            step.send(Join(latest.run, self.id, latest.ticket, claim))
        elif seats.last and _is_superseded(claim, seat, seats.last, step.now):
            step.send(Join(seats.last.run, self.id, seats.last.ticket, claim, late=True))
        elif seats.waiter and then == "follow":
            waiter = seats.waiter
            waiter.sender, waiter.order, waiter.started = seat.sender, seat.order, seat.started
            self._postpone(claim, step.now)
            step.send(Join(waiter.run, self.id, waiter.ticket, claim, renews=True, until=seats.quiet_at))
        else:
            self._wait(seat, claim, step)

    def _wait(self, seat: Seat, claim: Claim, step: Step) -> None:
        seats = self.seats
        for old in filter(None, (seats.holder, seats.waiter)) if claim.rule.then == "replace" else ():
            step.send(Cancel(old.run, "", "", replaced_by=seat.run))
        self._check_on_holder(step)
        seats.waiter, seats.waiting_since = seat, step.now
        self._postpone(claim, step.now)

    def _regain(self, seat: Seat, step: Step) -> None:
        if holder := self.seats.holder:
            self._check_on_holder(step)
            step.send(Turn(seat.run, seat.ticket, "refused", holder.run))
        else:
            self.seats.holder = seat
            step.send(Turn(seat.run, seat.ticket, "holding"))

    def _check_on_holder(self, step: Step) -> None:
        """A run whose record was damaged or deleted never said that it left. Asking it sets that right."""
        if holder := self.seats.holder:
            step.send(Join(holder.run, self.id, holder.ticket))

    def _postpone(self, claim: Claim, now: float) -> None:
        rule, seats = claim.rule, self.seats
        seats.quiet_at = now + rule.period
        if rule.max_wait is not None:
            seats.quiet_at = min(seats.quiet_at, seats.waiting_since + rule.max_wait)

    def _leave(self, event: Leave, now: float) -> None:
        seats, ticket = self.seats, event.ticket
        if seats.holder and seats.holder.ticket == ticket and event.joins in (None, seats.holder.joins):
            if event.supersedes and not (seats.last and seats.last.is_newer_than(seats.holder)):
                seats.last, seats.last_left = seats.holder, now
            seats.holder = None
        elif seats.waiter and seats.waiter.ticket == ticket:
            seats.waiter = seats.quiet_at = None


def _is_superseded(claim: Claim, seat: Seat, last: Seat, now: float) -> bool:
    """Whether the key's last run has done this start's work. A start that asked to wait is meant to come later."""
    start = claim.submission
    if claim.rule.then == "join" or claim.declined == last.ticket or start.delay or start.at:
        return False
    # A start that has only just been made may seem the older one, if its sender's clock is a little behind.
    return last.is_newer_than(seat) and (last.shares_sender(seat) or seat.started < now - _CLOCK_DOUBT)
