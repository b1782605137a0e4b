"""Only one store writes an app's history.

Runs' ids, retention and keys all belong to a store. A second one, such as a laptop's, would expire the first one's
rows, hide its runs behind others of the same id, and seal large values under a key that the first one lacks.
"""

from sqlalchemy import Row, select

from headrace_broker.history.database import Database
from headrace_broker.history.tables import stores
from headrace_broker.store import Store
from headrace_broker.store_ids import store_id, store_ids
from headrace_core.errors import HeadraceError


class Ownership:
    def __init__(self, database: Database, app: str, store: Store) -> None:
        self._database = database
        self._app = app
        self._store = store

    def check(self) -> bool:
        """Tells whether this store owns the history. Raises if another does."""
        if (owner := self._owner()) and owner.store not in store_ids(self._store):
            raise HeadraceError(
                "history_of_other_store",
                f"The history of {self._app!r} at {self._database.address} belongs to another store, which began it "
                f"from {owner.address}. So this store only reads it, and keeps its finished runs. Give this one a "
                "database of its own. Or, if it replaces that store for good, run this in the database: "
                f"DELETE FROM {stores.name} WHERE app = '{self._app}'",
            )
        return owner is not None

    def claim(self) -> None:
        """The first store to claim a history keeps it. Its id is confirmed first, so that a crash can't lose that."""
        row = {"app": self._app, "store": store_id(self._store, confirm=True), "address": self._store.address}
        with self._database.transaction() as connection:
            connection.execute(self._database.insert(stores).on_conflict_do_nothing(), row)
        self.check()

    def _owner(self) -> Row[str, str] | None:
        with self._database.transaction() as connection:
            return connection.execute(select(stores.c.store, stores.c.address).where(stores.c.app == self._app)).first()
