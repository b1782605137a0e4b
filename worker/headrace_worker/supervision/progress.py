"""Whether a supervisor's processes are getting on with their work, judged from the store and not from their word."""

from collections.abc import Collection
from time import monotonic

from headrace_broker import fleet, progress
from headrace_broker.progress import STALL_SECONDS, FreePool, Unread
from headrace_broker.shards.packets import RELAY, oldest_packet, prod_relay
from headrace_broker.shards.store import ask_those_up, shards_of
from headrace_broker.store import Store
from headrace_core import names

_LATE_PACKET_SECONDS = 1.0


class WorkerProgress:
    """A pool has stalled if it has a free slot and tasks wait for it, yet it neither takes nor ends any."""

    complaint = "tasks are waiting, but free slots don't take them"

    def __init__(self) -> None:
        self._waiting: set[bytes] = set()
        """The task that was next in each subqueue, at the last look."""
        self._since: dict[FreePool, float] = {}
        """When each was first seen."""

    def stalled(self, store: Store, members: Collection[str]) -> list[str]:
        """Call it about once a second. Gives the names of the stalled pools."""
        first = progress.next_tasks(store)
        before, self._waiting = self._waiting, set(first.values())
        # While every subqueue moves there is no need to read any claims.
        seen = progress.free_pools(store, first, members) if before & self._waiting else ()
        now = monotonic()
        self._since = {state: self._since.get(state, now) for state in seen}
        return [state.pool for state, since in self._since.items() if now - since >= STALL_SECONDS]


class SchedulerProgress:
    """A partition has stalled if its oldest unread event stays the same. A long backlog that moves is no stall.

    So has a shard's relay. A late packet doesn't show that, since it may be waiting for a server or for another relay.
    A relay that waits for those still reads its inbox, so one that has late packets is given something to read.
    """

    complaint = "events are waiting, but aren't read"

    def __init__(self) -> None:
        self._first_seen: dict[tuple[Store, str], tuple[Unread, float]] = {}
        """By shard and inbox."""

    def stalled(self, store: Store, members: Collection[str]) -> list[str]:
        """Call it about once a second. Gives the stalled inboxes, except those that other schedulers hold."""
        before, self._first_seen, now = self._first_seen, {}, monotonic()
        count = len(shards_of(store))

        def stalled_in(shard: Store) -> set[str]:
            stalled, events = set(), progress.unread_events(shard, (*names.PARTITIONS, RELAY))
            for inbox, unread in events.items():
                old = before.get(place := (shard, inbox))
                _, since = self._first_seen[place] = old if old and unread.is_still(old[0]) else (unread, now)
                if now - since >= STALL_SECONDS:
                    stalled.add(inbox)
            for member, advert in fleet.live_members(shard).items() if stalled else ():
                if member not in members:
                    stalled.difference_update(advert.partitions)
                    if names.PARTITIONS[0] in advert.partitions:  # The relay goes with it.
                        stalled.discard(RELAY)
            if count > 1 and RELAY not in events and (oldest_packet(shard, count) or 0) > _LATE_PACKET_SECONDS:
                prod_relay(shard)
            return stalled

        return sorted(set().union(*ask_those_up(store, stalled_in)))
