"""The one keyed semaphore behind memo locks, limits, rates and the cap on agents."""

import heapq
from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from headrace_core import names
from headrace_core.messages import Acquire, CountHeld, Granted, InLine, Invited, Refill, Release, ToSemaphore
from headrace_core.packing import Packed, Unreadable, decoder, pack
from headrace_core.turns import Turn
from headrace_scheduler.machine.coordinator import Coordinator
from headrace_scheduler.machine.invitations import Invitations
from headrace_scheduler.machine.line import Line
from headrace_scheduler.machine.step import Step

_FEW_PLACES = 8
"""A semaphore with no more is cheap to load, so it leaves memory at once, and idle keys cost nothing."""
_TURNS = "turns"
"""The field that says whose turn it is, while tickets wait."""


class Place(Packed):
    """One ticket's standing. The semaphore's record has a field for each, and so is gone when the last has left."""

    request: Acquire
    held: bool = False
    free_at: float | None = None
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
        self._cooling = sorted((p.free_at, ticket) for ticket, p in self.places.items() if p.free_at is not None)
        self._invitations = Invitations()

    def is_worth_keeping(self) -> bool:
        return len(self.places) > _FEW_PLACES

    def handle(self, event: ToSemaphore, step: Step) -> None:
        if isinstance(event, Acquire):
            self._write(Place(event), step)
            self._line.add(event.priority, event.ticket)
        elif isinstance(event, Release) and (place := self.places.get(event.ticket)):
            self._release(place, event.published, step)
            if event.used is not None:
                self._invite(event.used + place.request.cooldown, place.request.capacity, step)
        elif isinstance(event, CountHeld) and (place := self.places.get(event.ticket)) and not place.held:
            _uncount(place, step)
            place.request = replace(place.request, subqueue=event.subqueue)
            self._count(place, step)
        while self._cooling and self._cooling[0][0] <= step.now:
            self._remove(heapq.heappop(self._cooling)[1], step)
        self._admit(step)
        if self._line.turns or self._saved_turns:
            self._save_turns(step)
        if isinstance(event, Acquire) and not self.places[event.ticket].held:
            self._count(self.places[event.ticket], step)
            step.send(InLine(names.task_run(event.ticket), event.ticket))
        if self._cooling:
            self.set_timer(self._cooling[0][0], step)

    def _release(self, place: Place, published: bool, step: Step) -> None:
        request = place.request
        if place.held and request.cooldown:
            place.free_at = step.now + request.cooldown
            heapq.heappush(self._cooling, (place.free_at, request.ticket))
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

    def _admit(self, step: Step) -> None:
        while ticket := self._line.first():
            if place := self.places.get(ticket):
                if self._taken >= place.request.capacity:
                    return
                place.held = True
                _uncount(place, step)
                self._taken += 1
                self._write(place, step)
                step.send(Granted(names.task_run(ticket), ticket))
            self._line.pop(served=place is not None)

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
