"""The store and the archive, read as one. The store comes first, so the database is asked only for what has left."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from headrace_broker.batch import ORIGIN
from headrace_broker.blobs import Blobs
from headrace_broker.history.copies import Copy, Fields
from headrace_broker.history.opening import open_archive
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.packing import Unreadable
from headrace_core.records import HEADER, Header, unpack_header

if TYPE_CHECKING:
    from headrace_broker.history.archive import Archive


class History:
    """A `RecordReader` for the records of runs."""

    def __init__(self, url: str, app: str, store: Store) -> None:
        self._url = url
        self._app = app
        self._store = store

    @cached_property
    def archive(self) -> "Archive":
        return open_archive(self._url, self._app, self._store)

    def close(self) -> None:
        if "archive" in vars(self):
            self.archive.database.close()

    def read(self, records: Sequence[str], field: str) -> list[bytes | None]:
        stored, archived = self._store.read(records, field), self._archived(records)
        return [
            archived[each].get(field) if each in archived else own for each, own in zip(records, stored, strict=True)
        ]

    def pick(self, record: str, fields: Sequence[str]) -> list[bytes | None]:
        stored, archived = self._store.pick(record, fields), self._archived([record])
        return list(map(archived[record].get, fields)) if record in archived else stored

    def load(self, records: Sequence[str]) -> list[Fields]:
        stored, archived = self._store.load(records), self._archived(records)
        return list(map(archived.get, records, stored))

    def _archived(self, records: Sequence[str]) -> dict[str, Fields]:
        """The archived copies of the records whose runs have left the store.

        Call this after reading the store, so that a run that leaves between the two reads is still found.
        """
        runs = list({names.run_behind(record) for record in records})
        gone: dict[str, Header | None] = {}
        unseen = []
        for run, data in zip(runs, self._store.read([*map(names.run_record, runs)], HEADER), strict=True):
            with suppress(Unreadable):
                if data is None:
                    unseen.append(run)
                elif (header := unpack_header(data)).expired and header.revised:
                    gone[run] = header
        origins = self._store.read([*map(names.run_record, unseen)], ORIGIN) if unseen else []
        gone |= {run: None for run, origin in zip(unseen, origins, strict=True) if origin is None}
        copies = self.archive.copies(gone) if gone else {}
        current = {run: copy for run, copy in copies.items() if _is_current(run, copy, gone[run])}
        behind = ((record, current.get(names.run_behind(record))) for record in records)
        return {record: copy.records.get(record, {}) for record, copy in behind if copy}


class HistoryBlobs(Blobs):
    def __init__(self, store: Store, url: str | None, history: History) -> None:
        super().__init__(store, url)
        self._history = history

    def stream(self, digest: str) -> Iterator[bytes]:
        chunks = super().stream(digest)
        try:
            first = next(chunks, b"")
        except HeadraceError as error:
            if error.code != "blob_missing":
                raise
            chunks = self._history.archive.blob(digest)
            if (archived := next(chunks, None)) is None:
                raise
            first = archived
        yield from chain([first], chunks)


def _is_current(run: str, copy: Copy, tombstone: Header | None) -> bool:
    return not tombstone or unpack_header(copy.records[names.run_record(run)][HEADER]).revised == tombstone.revised
