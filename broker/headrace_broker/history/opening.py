"""Opening the archive. Its libraries are optional, and slow to import."""

from typing import TYPE_CHECKING

from headrace_broker.store import Store
from headrace_core.errors import HeadraceError

if TYPE_CHECKING:
    from headrace_broker.history.archive import Archive


def open_archive(url: str, app: str, store: Store) -> "Archive":
    """It doesn't connect yet."""
    try:
        from headrace_broker.history.archive import Archive

        return Archive(url, app, store)
    except ModuleNotFoundError as error:
        message = f"A history database needs {error.name}. Install Headrace with its `history` extra."
        raise HeadraceError("missing_extra", message) from None
