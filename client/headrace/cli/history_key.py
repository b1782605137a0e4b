"""Asking, before a scheduler works with the history database, whether it would have a key to archive with."""

from contextlib import closing

from headrace.app import App
from headrace_broker.history.reading import History
from headrace_broker.store import Store
from headrace_core.errors import HeadraceError


def check_history_key(app: App, store: Store) -> None:
    """A database that is away can't say where it is. That stops nothing: the archiver asks again before it copies."""
    if app.history:
        with closing(History(app.history, app.name, store)) as history:
            try:
                history.archive.keys.check()
            except HeadraceError as error:
                if error.code != "history_unavailable":
                    raise
