"""Only one store writes an app's history.

Runs' ids, retention and keys all belong to a store. A second one, such as a laptop's, would expire the first one's
rows, hide its runs behind others of the same id, and seal large values under a key that the first one lacks.
"""

from typing import Any

from sqlalchemy import Row, select

from headrace_broker.history.database import Database, moment, seconds
from headrace_broker.history.tables import stores
from headrace_broker.store import Store
from headrace_broker.store_ids import store_id, store_ids
from headrace_core.errors import HeadraceError

_RENEW_SECONDS = 5.0
_SILENT_SECONDS = 60.0
"""A store that has been silent for this long is replaced by a new one at its address."""


class Ownership:
    def __init__(self, database: Database, app: str, store: Store) -> None:
        self._database = database
        self._app = app
        self._store = store

    def check(self) -> Row[Any] | None:
        """Gives the owner's row. Raises if that is another store, which this one can't replace."""
        with self._database.transaction() as connection:
            owner = connection.execute(select(stores).where(stores.c.app == self._app)).first()
        if not owner or owner.store in store_ids(self._store):
            return owner
        if owner.address != self._store.address:
            delete = f"DELETE FROM {stores.name} WHERE app = '{self._app}'"
            raise self._refusal(owner, f"If this one replaces it for good, run this in the database: {delete}")
        if self._silence(owner) < _SILENT_SECONDS:
            raise self._refusal(owner, "If this one has replaced it, it takes over within a minute.")
        return owner

    def claim(self) -> None:
        """Become or stay the owner. The store's id is confirmed first, so that a crash can't lose it."""
        owner = self.check()
        if owner and self._silence(owner) < _RENEW_SECONDS:
            return
        store = self._store
        ours = {"store": store_id(store, confirm=True), "address": store.address, "seen": moment(store.now())}
        unchanged = stores.c.store == (owner.store if owner else "")
        write = self._database.insert(stores).values(app=self._app, **ours)
        with self._database.transaction() as connection:
            connection.execute(write.on_conflict_do_update(index_elements=[stores.c.app], set_=ours, where=unchanged))
        self.check()

    def _silence(self, owner: Row[Any]) -> float:
        return self._store.now() - seconds(owner.seen)

    def _refusal(self, owner: Row[Any], if_replaced: str) -> HeadraceError:
        return HeadraceError(
            "history_of_other_store",
            f"The history of {self._app!r} at {self._database.address} belongs to another store, at {owner.address}. "
            "So this store only reads it, and keeps its finished runs. Give this one a database of its own. "
            + if_replaced,
        )
