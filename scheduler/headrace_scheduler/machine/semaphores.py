"""The one keyed semaphore behind memo locks, limits, rates and the cap on agents."""

import heapq
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from headrace_core import names
from headrace_core.messages import Acquire, CountHeld, Granted, InLine, Invited, Refill, Release, ToSemaphore
from headrace_core.packing import Packed, Unreadable, decoder, pack
from headrace_core.records import MEMO
from headrace_core.turns import Turn
from headrace_scheduler.machine.bounds import Bound, in_force
from headrace_scheduler.machine.coordinator import Coordinator
from headrace_scheduler.machine.invitations import Invitations
from headrace_scheduler.machine.line import Line
from headrace_scheduler.machine.step import Step

_FEW_PLACES = 8
"""A semaphore with no more is cheap to load, so it leaves memory at once, and idle keys cost nothing."""
_MOST_ADMITTED = 512
"""By one message. A raised limit may have room for its whole line, which then goes in over several steps."""
_TURNS = "turns"
"""The field that says whose turn it is, while tickets wait."""


class Place(Packed):
    """One ticket's standing. The semaphore's record has a field for each, and so is gone when the last has left."""

    request: Acquire
    held: bool = False
    free_at: float | None = None
    """By the cooldown of its request, which may not be the one in force."""
    counted: bool = False
    """It is in its subqueue's index of held calls. One that is let in at once never is."""


_unpack = decoder(Place, "A place in a limit")
_unpack_turns = decoder(dict[int, Turn], "The turns at a limit")


def _readable(fields: Mapping[str, bytes]) -> Iterator[Place]:
    """One damaged place must not stop the scheduler, and with it every run of the partition."""
    for field, data in fields.items():
        with suppress(Unreadable):
            if field != _TURNS:
                yield _unpack(data)


def _uncount(place: Place, step: Step) -> None:
    if place.counted:
        step.batch.scores[names.held(place.request.subqueue)][place.request.ticket.hex()] = None
        place.counted = False


class SemaphoreState(Coordinator, alarm=Refill):
    def __init__(self, id: str, fields: Mapping[str, bytes]) -> None:
        super().__init__(id, fields)
        self.places = {place.request.ticket: place for place in _readable(fields)}
        self._taken = sum(place.held for place in self.places.values())
        self._line, self._saved_turns = Line({}), fields.get(_TURNS)
        if self._saved_turns:
            with suppress(Unreadable):
                self._line = Line(_unpack_turns(self._saved_turns))
        for ticket, place in self.places.items():
            if not place.held:
                self._line.add(place.request.priority, ticket)
        self._declared: Collection[Bound] | None = None
        self._cooling: list[tuple[float, bytes]] = []
        self._had_line = self._line.first() is not None
        self._invitations = Invitations()

    def is_worth_keeping(self) -> bool:
        return len(self.places) > _FEW_PLACES

    def handle(self, event: ToSemaphore, step: Step) -> None:
        if (declared := step.surroundings.bounds(self.id)) != self._declared:
            self._declared = declared
            self._cooling = sorted(self._cooled(place) for place in self.places.values() if place.free_at is not None)
        if isinstance(event, Acquire):
            self._write(Place(event), step)
            self._line.add(event.priority, event.ticket)
        elif isinstance(event, Release) and (place := self.places.get(event.ticket)):
            self._release(place, event.published, step)
            if event.used is not None:
                bound = self._bound(place)
                self._invite(event.used + bound.cooldown, bound.capacity, step)
        elif isinstance(event, CountHeld) and (place := self.places.get(event.ticket)) and not place.held:
            _uncount(place, step)
            place.request = replace(place.request, subqueue=event.subqueue)
            self._count(place, step)
        while self._cooling and self._cooling[0][0] <= step.now:
            self._remove(heapq.heappop(self._cooling)[1], step)
        has_more_room = self._admit(step)
        self._list_for_takeover(step)
        if self._line.turns or self._saved_turns:
            self._save_turns(step)
        if isinstance(event, Acquire) and not self.places[event.ticket].held:
            self._count(self.places[event.ticket], step)
            step.send(InLine(names.task_run(event.ticket), event.ticket))
        if has_more_room or self._cooling:
            self.set_timer(step.now if has_more_room else self._cooling[0][0], step)
        elif isinstance(event, Refill):  # A shorter `per` may have freed the place that the timer was for.
            self.set_timer(None, step)

    def _bound(self, place: Place) -> Bound:
        return in_force(Bound(place.request.capacity, place.request.cooldown), self._declared or ())

    def _cooled(self, place: Place) -> tuple[float, bytes]:
        """A released place's entry in `_cooling`."""
        assert place.free_at is not None
        return place.free_at + (self._bound(place).cooldown - place.request.cooldown), place.request.ticket

    def _list_for_takeover(self, step: Step) -> None:
        """While a limit has waiters, the partition's next scheduler must look at it, even if no message comes."""
        has_line = self._line.first() is not None
        if (has_line or self._had_line) and not self.id.startswith(MEMO):
            after = math.nextafter(step.now, math.inf)  # so that a takeover ends even if the clock stands still
            step.batch.scores[names.interrupted(names.partition(self.id))][self.record] = after if has_line else None
        self._had_line = has_line

    def _release(self, place: Place, published: bool, step: Step) -> None:
        request = place.request
        if place.held and request.cooldown:
            place.free_at = step.now + request.cooldown
            heapq.heappush(self._cooling, self._cooled(place))
            return self._write(place, step)
        self._remove(request.ticket, step)
        for ticket in list(self.places) if published else ():
            self._remove(ticket, step)
            step.send(Granted(names.task_run(ticket), ticket, held=False))
        return None

    def _invite(self, used: float, capacity: int, step: Step) -> None:
        waiters = (self.places[ticket].request for ticket in self._line.upcoming() if ticket in self.places)
        for ticket in self._invitations.after_use(used, capacity, waiters, step.now):
            step.send(Invited(names.task_run(ticket), ticket))

    def _admit(self, step: Step) -> bool:
        """Tells whether it has left some that there is room for to a later step."""
        admitted = 0
        while ticket := self._line.first():
            if place := self.places.get(ticket):
                if self._taken >= self._bound(place).capacity:
                    return False
                if admitted >= _MOST_ADMITTED or (admitted and step.is_full):
                    return True
                admitted += 1
                place.held = True
                _uncount(place, step)
                self._taken += 1
                self._write(place, step)
                step.send(Granted(names.task_run(ticket), ticket))
            self._line.pop(served=place is not None)
        return False

    def _save_turns(self, step: Step) -> None:
        turns = pack(self._line.turns) if self._line.turns and self._line.first() else None
        if turns != self._saved_turns:
            step.batch.puts[self.record][_TURNS] = self._saved_turns = turns

    def _count(self, place: Place, step: Step) -> None:
        if subqueue := place.request.subqueue:
            ticket, place.counted = place.request.ticket, True
            step.batch.scores[names.held(subqueue)][ticket.hex()] = names.task_time(ticket)
            step.batch.scores[names.HOLDING][subqueue] = step.now
            self._write(place, step)

    def _write(self, place: Place, step: Step) -> None:
        self.places[place.request.ticket] = place
        step.batch.puts[self.record][place.request.ticket.hex()] = pack(place)

    def _remove(self, ticket: bytes, step: Step) -> None:
        place = self.places.pop(ticket)
        self._taken -= place.held
        _uncount(place, step)
        step.batch.puts[self.record][ticket.hex()] = None
