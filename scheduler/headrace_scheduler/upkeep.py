"""Watches the store's memory, and drops what has had its time, a page in each commit."""

import math
from collections.abc import Collection
from contextlib import suppress

from headrace_broker import activity, room
from headrace_broker.batch import Health
from headrace_broker.blobs import GRACE_SECONDS
from headrace_broker.growth import SETTLING_SECONDS, Mark, Marker
from headrace_broker.progress import overdue_declines
from headrace_broker.shards.reaching import unless_a_shard_is_down
from headrace_broker.shards.view import place_of
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.flow.declarations.registry import Registry
from headrace_core.messages import Forget, unpack_event
from headrace_core.packing import Unreadable
from headrace_scheduler.machine.step import Step
from headrace_scheduler.retention import Retention
from headrace_scheduler.stepper import Stepper

_SWEEP_PAGE = 200
_KEYS_PAGE = 1000
_REST_SECONDS = 5.0
_SAMPLE_SECONDS = 4.0
_DECLINES_SECONDS = 3600.0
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
        self._retention_seconds = retention_seconds
        self.retention = Retention(app, store, retention_seconds)
        self._marker: Marker | None = None
        self._tidy_at = self._sample_at = self._declines_at = 0.0
        self.due = 0.0
        """When `run` is next wanted, on the store's clock."""

    def run(self, partitions: Collection[str], step: Step) -> None:
        if not partitions:
            self.due = step.now + _REST_SECONDS
            return
        health, budget = self._store.health(), self._app.store_bytes
        share = room.share_used(health)
        used = health.used_bytes or 0
        excess = 1 - budget / used if budget is not None and used > budget else 0
        over_budget = excess > 0
        admission = step.surroundings.room
        if (short := share > room.INTAKE_SHARE) != (admission.short_since is not None):
            admission.short_since = step.now if short else None
            news = "the store is nearly full, so new work waits" if short else "the store has room again"
            step.log.append((news, {"used_bytes": health.used_bytes, "max_bytes": health.max_bytes}))
        if step.now >= self.retention.due or over_budget:
            busy = self._stepper.touched.keys() | self._stepper.memory.instructing
            self.retention.due = step.now + _WATCHFUL_SECONDS  # in case it needs a shard that is down
            with unless_a_shard_is_down():
                self.retention.go_on(partitions, busy, excess, step)
        if step.now >= self._tidy_at or over_budget or share > room.CACHE_SHARE:
            self._stepper.memory.age(step.now)
            more = names.PARTITIONS[0] in partitions and self._tidy_shared(health, over_budget, step)
            self._tidy_at = step.now + (_PAGE_SECONDS if more else min(_REST_SECONDS, self._retention_seconds / 2))
        watchful = budget or (health.max_bytes and (not health.by_host or share > _AMPLE_SHARE))
        self.due = min(self._tidy_at, self.retention.due, step.now + (_WATCHFUL_SECONDS if watchful else _REST_SECONDS))

    def _tidy_shared(self, health: Health, over_budget: bool, step: Step) -> bool:
        """What all schedulers share is left to the holder of the first partition. Tells whether there may be more."""
        cramped = room.share_used(health) > room.CACHE_SHARE
        more, (_, shards) = False, place_of(self._store)
        with unless_a_shard_is_down():
            more = self._stepper.cache.trim(0 if cramped else self._app.cache_bytes // shards)
        grace = 0 if cramped or over_budget else min(GRACE_SECONDS, self._retention_seconds)
        with unless_a_shard_is_down():
            more |= self._stepper.blobs.sweep(_SWEEP_PAGE, grace) == _SWEEP_PAGE
        more |= self._forget_keys(step)
        more |= self._forget_declines(step)
        self._unpark(step)
        if step.now >= self._sample_at:
            self._sample_at = step.now + _SAMPLE_SECONDS
            activity.sample(self._store, step.now, step.batch)
        if health.used_bytes and health.max_bytes:
            self._marker = self._marker or Marker(self._store, step.now + SETTLING_SECONDS)
            self._marker.note(Mark(step.now, health.used_bytes), step.batch)
        return more

    def _forget_keys(self, step: Step) -> bool:
        until = step.now - self._retention_seconds
        page = self._store.scan(names.USED_KEYS, -math.inf, until, _KEYS_PAGE)
        for record, _ in page:
            step.batch.scores[names.USED_KEYS][record] = None
            step.send(Forget(record.removeprefix(Forget.prefix), until))
        return len(page) == _KEYS_PAGE

    def _forget_declines(self, step: Step) -> bool:
        """A run whose record is damaged can't unlist its declined calls."""
        if step.now < self._declines_at:
            return False
        page = overdue_declines(self._store, step.now, _KEYS_PAGE)
        for index, member in page:
            step.batch.scores[index][member] = None
        more = len(page) == _KEYS_PAGE
        self._declines_at = step.now if more else step.now + _DECLINES_SECONDS
        return more

    def _unpark(self, step: Step) -> None:
        """Put back the messages that an older scheduler couldn't read, and this one can."""
        for field, data in self._store.load([names.PARKED])[0].items():
            with suppress(Unreadable):
                step.send(unpack_event(data))
                step.batch.puts[names.PARKED][field] = None
