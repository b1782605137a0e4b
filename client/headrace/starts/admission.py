"""Refuses new runs while the store is nearly full."""

import time

from headrace.store.connection import Connection
from headrace_broker.room import INTAKE_SHARE, share_used
from headrace_core.errors import HeadraceError

_LOOK_SECONDS = 0.1
_UNLIMITED_LOOK_SECONDS = 2.0
_ROOMY_SHARE = 0.25
"""A store with no limit but its host's memory, and using less of that than this, won't fill between two looks."""


class Admission:
    """The store's memory is checked only now and then, so a burst can overshoot. A full store refuses by itself."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._look_at = 0.0

    def check(self) -> None:
        if time.monotonic() < self._look_at:
            return
        store = self._connection.store
        health = self._connection.patiently(store.health)
        if (share := share_used(health)) > INTAKE_SHARE:
            raise HeadraceError(
                "store_full",
                f"The store at {store.address} uses {share:.0%} of its memory limit, and the rest is kept for the runs "
                "under way. Raise maxmemory, shorten the app's `retention`, or give it `store_bytes`.",
                {"address": store.address},
            )
        may_fill = health.max_bytes and (not health.by_host or share > _ROOMY_SHARE)
        self._look_at = time.monotonic() + (_LOOK_SECONDS if may_fill else _UNLIMITED_LOOK_SECONDS)
