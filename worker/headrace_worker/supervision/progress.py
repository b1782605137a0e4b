"""Whether workers are getting on with their tasks, judged from the store and not from their own word."""

from collections.abc import Collection
from time import monotonic

from headrace_broker import fleet
from headrace_broker.store import Store

STALL_SECONDS = 10.0


class WorkerProgress:
    """A pool has stalled if it has a free slot and tasks wait for it, yet it neither takes nor ends any."""

    def __init__(self) -> None:
        self._waiting: set[bytes] = set()
        """The task that was next in each subqueue, at the last look."""
        self._since: dict[tuple[str, str, frozenset[bytes]], float] = {}
        """By member, pool and the tasks in question: when that was first seen."""

    def stalled(self, store: Store, members: Collection[str]) -> list[str]:
        """Call it about once a second. Gives the names of the stalled pools."""
        first = {subqueue: task for subqueue, (_, task) in store.subqueues().items()}
        before, self._waiting = self._waiting, set(first.values())
        seen = []
        # While every subqueue moves there is no need to read any claims.
        for member, advert in fleet.live_members(store).items() if before & self._waiting else ():
            if member not in members:
                continue
            claims, pools = store.claims(member), fleet.subqueue_pools(advert)
            for pool, own in zip(advert.pools, fleet.claims_by_pool(advert, claims), strict=True):
                waiting = [task for subqueue, task in first.items() if pools.get(subqueue) is pool]
                if waiting and len(own) < pool.slots:
                    seen.append((member, pool.name, frozenset((*waiting, *own))))
        now = monotonic()
        self._since = {state: self._since.get(state, now) for state in seen}
        return [pool for (_, pool, _), since in self._since.items() if now - since >= STALL_SECONDS]
