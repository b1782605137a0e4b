"""Refuses new runs while the store is nearly full. Those that an attempt starts are part of the work under way."""

import time
from collections.abc import Sequence

from headrace.store.connection import Connection
from headrace.store.outages import is_for_attempt
from headrace_broker.batch import Creation
from headrace_broker.room import ATTEMPT_SHARE, INTAKE_SHARE, share_used
from headrace_broker.store import BlobRefs, Meanwhile, Store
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
            if share <= ATTEMPT_SHARE and is_for_attempt(store):
                return
            raise HeadraceError(
                "store_full",
                f"The store at {store.address} uses {share:.0%} of its memory limit, and the rest is kept for the runs "
                "under way. Raise maxmemory, shorten the app's `retention`, or give it `store_bytes`.",
                {"address": store.address},
            )
        may_fill = health.max_bytes and (not health.by_host or share > _ROOMY_SHARE)
        self._look_at = time.monotonic() + (_LOOK_SECONDS if may_fill else _UNLIMITED_LOOK_SECONDS)


def create(
    store: Store, creations: Sequence[Creation], blob_refs: BlobRefs | None, meanwhile: Meanwhile | None = None
) -> list[bytes | None]:
    """As `store.create`, except that an attempt's runs may take the store somewhat past its limit."""
    try:
        return store.create(creations, blob_refs, meanwhile)
    except HeadraceError as error:
        if error.code != "store_full" or not is_for_attempt(store) or share_used(store.health()) > ATTEMPT_SHARE:
            raise
    return store.create(creations, blob_refs, meanwhile, past_limit=True)
