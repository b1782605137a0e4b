"""The tickets that wait at a semaphore: by priority, then with tenants in turns, and then in order."""

import heapq
from collections.abc import Iterator

from headrace_core.turns import Turn, tenant_of


class Line:
    """It goes round the tenants as `headrace_core.turns` describes. A rank is minus a priority."""

    def __init__(self, turns: dict[int, Turn]) -> None:
        self.turns = turns
        """By rank, for as long as that has tickets. With the tickets, it is all that a line needs to be made again."""
        self._rounds: dict[int, int] = {}
        """By rank: the number of the round that is under way."""
        self._tenants: list[tuple[int, int, bytes]] = []
        """A heap of the rank, the next round and the tenant, for each key of `_tickets`."""
        self._tickets: dict[tuple[int, bytes], list[bytes]] = {}

    def add(self, priority: int, ticket: bytes) -> None:
        rank, tenant = key = -priority, tenant_of(ticket)
        if key not in self._tickets:
            self._tickets[key] = []
            passed = rank in self.turns and tenant < self.turns[rank].position
            heapq.heappush(self._tenants, (rank, self._rounds.get(rank, 0) + passed, tenant))
        heapq.heappush(self._tickets[key], ticket)

    def first(self) -> bytes | None:
        if not self._tenants:
            return None
        rank, _, tenant = self._tenants[0]
        return self._tickets[rank, tenant][0]

    def upcoming(self) -> Iterator[bytes]:
        """The tickets in the order in which they would be served, if none came or left."""
        copy = Line(dict(self.turns))
        copy._rounds, copy._tenants = dict(self._rounds), list(self._tenants)
        copy._tickets = {key: list(tickets) for key, tickets in self._tickets.items()}
        while ticket := copy.first():
            yield ticket
            copy.pop(served=True)

    def pop(self, *, served: bool) -> None:
        """Remove the first ticket. One that left without being served doesn't use up its tenant's turn."""
        rank, round, tenant = heapq.heappop(self._tenants)
        ticket = heapq.heappop(tickets := self._tickets[rank, tenant])
        if served:
            self._rounds[rank] = round
            turn = self.turns[rank] = self.turns.get(rank, Turn()).after(ticket)
            round += not turn.used
        if tickets:
            heapq.heappush(self._tenants, (rank, round, tenant))
            return
        del self._tickets[rank, tenant]
        if not self._tenants or self._tenants[0][0] != rank:
            self._rounds.pop(rank, None)
            self.turns.pop(rank, None)
