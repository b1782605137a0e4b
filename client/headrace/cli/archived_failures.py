"""The part of `check` that reads the history database. A failed run that has moved there can still be retried."""

from collections.abc import Container, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from headrace.runs.listing import MOST_COUNTED
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_broker.history.copies import Query
from headrace_core.errors import HeadraceError

if TYPE_CHECKING:
    from headrace_scheduler.deploy_check import Checked, DeployCheck

MOST_CHECKED = 1000


class ArchivedFailures:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.unchecked: int | None = 0
        """How many `check` left out, or `None` if the database couldn't say."""
        self.note = ""

    def check(self, deploy: "DeployCheck", in_store: Container[str]) -> Iterator["Checked"]:
        """The newest, without those that were checked `in_store`."""
        runs, history = self._connection.runs, self._connection.history
        if not history:
            if why := runs.unread_history():
                self._unread(why)
            return
        ids = (run for _, run in runs.archived(Query(["failed"])) if run not in in_store)
        try:
            yield from deploy.archived(islice(ids, MOST_CHECKED), history)
            self.unchecked = older = sum(1 for _ in islice(ids, MOST_COUNTED))
        except HeadraceError as error:
            if not error.code.startswith("history_"):
                raise
            self._unread(error.message)
            return
        if older:
            self.note = (
                f"Didn't check {'at least ' * (older == MOST_COUNTED)}{counted(older, 'older failed run')} in the "
                f"history database, only the newest {MOST_CHECKED:,}."
            )

    def _unread(self, why: str) -> None:
        self.unchecked = None
        self.note = f"Couldn't check or count the failed runs that have left the store. {why}"
