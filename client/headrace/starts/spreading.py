"""Which shard a new run goes to, when its id is Headrace's to choose."""

import random
import time
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial

from headrace.starts.memo_locks import MemoLocks, has_plain_key
from headrace.starts.run_ids import fresh_id
from headrace.starts.sender import PAGE
from headrace.store.connection import Connection
from headrace_broker.shards.reaching import Shards
from headrace_broker.shards.shard import Shard
from headrace_broker.shards.store import ShardedStore
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.action import Action

_STAY_RUNS = 250
"""In a burst's first round of the shards. After that, a turn is a whole page."""
_STAY_SECONDS = 0.02
_TRUST_SECONDS = 0.005
"""A shard that was reached this recently isn't checked again."""
_SEARCH_SECONDS = 0.5
"""How long the search for a shard that is up waits for the rest, once one has answered."""

_random = random.SystemRandom()


def fresh_ids(connection: Connection) -> Callable[[bool], str]:
    """The function that makes ids, given whether the run is urgent."""
    store = connection.store
    return _Spreading(connection, store.shards).fresh_id if isinstance(store, ShardedStore) else fresh_id


class BesideLocks:
    """Puts a run of one cached call in the shard of its memo lock."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._locks = MemoLocks(connection)
        self._reach: _Reach | None = None

    def ids_for(self, flow: object) -> Callable[[bytes], str] | None:
        """If it is for this flow: a function of a call's arguments, which gives an id, or "" if any will do."""
        connection = self._connection
        if not (isinstance(flow, Action) and has_plain_key(flow) and connection.has_store):
            return None
        if not isinstance(connection.store, ShardedStore):
            return None
        self._reach = self._reach or _Reach(connection, connection.store.shards)
        return partial(self._id, self._reach, flow.name)

    def _id(self, reach: "_Reach", action: str, arguments: bytes) -> str:
        if lock := self._locks.of(action, arguments):
            number = reach.shards.layout.of_name(suffix := names.beside(lock, ""))
            if not reach.shards.has_failed(number) and reach.check(number, time.monotonic()):
                return fresh_id(False, suffix)
        return ""


class _Reach:
    """A shard is checked before an id names it.

    Afterwards the run can seldom go elsewhere: a transaction, a trace or a Dramatiq message may have its id, and a
    write that failed may have been stored all the same. `detours` has the exception.
    """

    def __init__(self, connection: Connection, shards: Shards) -> None:
        self._connection = connection
        self.shards = shards
        self._trusted_until = [0.0] * len(shards.numbers)

    def check(self, number: int, now: float) -> bool:
        """False if it is worth trying another. If none can be reached, the write waits for the store and says so."""
        shards = self.shards
        if (now <= self._trusted_until[number] and shards.is_well(number)) or self._connection.open_transactions():
            return True
        if shards.has_failed(number) and all(map(shards.has_failed, shards.numbers)):
            return True
        try:
            shards.call_briefly(number, lambda shard: shard.reach())
        except HeadraceError:
            return False
        self._trusted_until[number] = time.monotonic() + _TRUST_SECONDS
        return True


class _Spreading:
    """The shards take turns, and one that has just failed is passed over.

    Runs that are started together share a turn, so that each write has as many of them as it would on one server. An
    urgent run has a turn to itself, since priority and tenants' turns are exact only within a shard.
    """

    def __init__(self, connection: Connection, shards: Shards) -> None:
        self._reach = _Reach(connection, shards)
        self._shards = shards
        self._number = _random.choice(shards.numbers)
        self._suffix = ""
        self._left, self._until = 0, 0.0
        self._full_turns = 0
        """How many turns in a row have ended because they had all their runs."""

    def fresh_id(self, express: bool) -> str:
        self._left -= 1
        now = time.monotonic()
        if express or self._left < 0 or now > self._until:
            self._full_turns = self._full_turns + 1 if self._left < 0 and now <= self._until else 0
            self._move_on()
        if not self._reach.check(self._number, now):
            self._search()
        return fresh_id(express, self._suffix)

    def _search(self) -> None:
        """The next shards may be on the same primary, and each could take a whole timeout to fail."""
        shards = self._shards
        others = [other for other in shards.numbers if other != self._number and not shards.has_failed(other)]
        with suppress(HeadraceError):
            self._move_on(shards.together(_reach_briefly, others, _SEARCH_SECONDS))

    def _move_on(self, among: Container[int] | None = None) -> None:
        """The slot is any of the shard's, so the runs would spread evenly over another number of shards too."""
        count = len(self._shards.numbers)
        following = [(self._number + step) % count for step in range(1, count + 1)]
        usable = (n for n in following if not self._shards.has_failed(n) and (among is None or n in among))
        self._number = next(usable, following[0])
        self._suffix = names.in_slot("", _random.randrange(self._number, names.SLOTS, count))
        runs = _STAY_RUNS if self._full_turns < count else PAGE
        self._left, self._until = runs - 1, time.monotonic() + _STAY_SECONDS


def _reach_briefly(_: int, shard: Shard) -> None:
    with shard.impatient():
        shard.reach()
