"""Watches the store's memory, and drops what has had its time, a page in each commit."""

from collections.abc import Collection
from contextlib import suppress

from headrace_broker import room
from headrace_broker.blobs import GRACE_SECONDS
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.flow.declarations.registry import Registry
from headrace_core.messages import unpack_event
from headrace_core.packing import Unreadable
from headrace_scheduler import retention
from headrace_scheduler.machine.step import Step
from headrace_scheduler.stepper import Stepper

_SWEEP_PAGE = 200
_REST_SECONDS = 5.0
_WATCHFUL_SECONDS = 0.25
"""Between looks at a store whose memory is limited."""
_AMPLE_SHARE = 0.25
"""Below this share of its host's memory, a store without a limit of its own needs no close watch."""
_PAGE_SECONDS = 0.02


class Upkeep:
    def __init__(self, app: Registry, store: Store, stepper: Stepper, retention_seconds: float) -> None:
        self._app = app
        self._store = store
        self._stepper = stepper
        self._retention = retention_seconds
        self._tidy_at = 0.0
        self.due = 0.0
        """When `run` is next wanted, on the store's clock."""

    def run(self, partitions: Collection[str], step: Step) -> None:
        health, budget = self._store.health(), self._app.store_bytes
        share = room.share_used(health)
        over_budget = budget is not None and (health.used_bytes or 0) > budget
        admission = step.surroundings.room
        if (short := share > room.INTAKE_SHARE) != (admission.short_since is not None):
            admission.short_since = step.now if short else None
            news = "the store is nearly full, so new work waits" if short else "the store has room again"
            step.log.append((news, {"used_bytes": health.used_bytes, "max_bytes": health.max_bytes}))
        if step.now >= self._tidy_at or over_budget or share > room.CACHE_SHARE:
            more = self._tidy(partitions, over_budget, share > room.CACHE_SHARE, step)
            self._tidy_at = step.now + (_PAGE_SECONDS if more else min(_REST_SECONDS, self._retention / 2))
        watchful = budget or (health.max_bytes and (not health.by_host or share > _AMPLE_SHARE))
        self.due = min(self._tidy_at, step.now + _WATCHFUL_SECONDS) if watchful else self._tidy_at

    def _tidy(self, partitions: Collection[str], over_budget: bool, cramped: bool, step: Step) -> bool:
        """One scheduler, the holder of the first partition, also tidies what all of them share."""
        stepper = self._stepper
        stepper.memory.age(step.now)
        busy = stepper.touched.keys() | stepper.memory.instructing
        more = retention.expire(self._store, partitions, busy, self._retention, over_budget, step)
        if names.PARTITIONS[0] in partitions:
            more |= stepper.cache.trim(0 if cramped else self._app.cache_bytes)
            grace = 0 if cramped or over_budget else min(GRACE_SECONDS, self._retention)
            more |= stepper.blobs.sweep(_SWEEP_PAGE, grace) == _SWEEP_PAGE
            self._unpark(step)
        return more

    def _unpark(self, step: Step) -> None:
        """Put back the messages that an older scheduler couldn't read, and this one can."""
        for field, data in self._store.load([names.PARKED])[0].items():
            with suppress(Unreadable):
                step.send(unpack_event(data))
                step.batch.puts[names.PARKED][field] = None
