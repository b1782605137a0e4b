"""Foresees the memo lock that a run of one cached call will ask for, so that the run can live in the lock's shard.

A miss then crosses no shards. It is only a guess. After a wrong one the run asks another shard, as a flow's call does.
"""

from contextlib import suppress
from time import monotonic
from typing import Any

from headrace.store.connection import Connection
from headrace_broker.cache import plain_key
from headrace_broker.fleet import live_members
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.action import Action
from headrace_core.records import MEMO

_KEEP_SECONDS = 5.0
_REMEMBERED = 4096


def has_plain_key(action: Action[Any, Any]) -> bool:
    reuse = action.usage.op.cache
    return reuse is not None and reuse.scope == "app" and not action.usage.files


class MemoLocks:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._fingerprints: dict[str, tuple[str, float]] = {}
        """By action: what a worker advertises, and when to look again."""
        self._recent: set[str] = set()

    def of(self, action: str, arguments: bytes) -> str:
        """Empty if it isn't known. Also for a repeat, or all the runs of a popular call would fill one shard."""
        fingerprint, until = self._fingerprints.get(action, ("", 0))
        if monotonic() >= until and not self._connection.open_transactions():
            self._fingerprints[action] = (fingerprint := self._advertised(action)), monotonic() + _KEEP_SECONDS
        if not fingerprint or (key := plain_key(fingerprint, arguments)) in self._recent:
            return ""
        if len(self._recent) >= _REMEMBERED:
            self._recent.clear()
        self._recent.add(key)
        return MEMO + key

    def _advertised(self, action: str) -> str:
        with suppress(HeadraceError):  # The start's own write reports an outage.
            for advert in live_members(self._connection.store).values():
                if code := advert.code.get(action):
                    return code.fingerprint
        return ""
