"""One app's part of the history database: every statement that Headrace sends it."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, delete, exists, func, or_, select, tuple_, update

from headrace_broker.history.copies import PAGE, Copy, Query, Values, unpack_copy
from headrace_broker.history.database import Database, moment, seconds
from headrace_broker.history.ownership import Ownership
from headrace_broker.history.rows import RunRows, outline
from headrace_broker.history.sealing import KeyMissing, Keys
from headrace_broker.history.spare_keys import SpareKeys
from headrace_broker.history.tables import blobs, events, rounds, runs
from headrace_broker.run_secrets import RunSecrets
from headrace_broker.run_text import folded
from headrace_broker.store import Store
from headrace_core.messages import Submission
from headrace_core.packing import Damaged
from headrace_core.records import Header
from headrace_core.records.journal import Entry, unpack_entry

_EXPIRY_PAGE = 5000


class Archive:
    """Any call may raise `history_unavailable`, and is safe to repeat."""

    def __init__(self, url: str, app: str, store: Store) -> None:
        self.database = database = Database(url)
        spares = SpareKeys(app, database.identity, is_file=not database.is_postgres)
        self.keys = Keys(store, spares, database.is_on_this_machine)
        self.ownership = Ownership(database, app, store)
        self._app = app

    def claim(self) -> None:
        """Call this before changing the archive, or taking a run back from it."""
        self.keys.check()  # A store that can't archive mustn't keep out one that can.
        self.ownership.claim()

    def rows(self, origin: Submission, header: Header, entries: Sequence[Entry], secrets: RunSecrets) -> RunRows:
        return RunRows(self._app, origin, header, entries, secrets, self.keys)

    def save(self, of_runs: list[Values], of_rounds: list[Values], of_events: list[Values]) -> None:
        """A run's row is never replaced by an older one. Rounds and events don't change."""
        insert = self.database.insert(runs)
        changing = {column.name: insert.excluded[column.name] for column in runs.c if not column.primary_key}
        newer = insert.excluded.revised >= runs.c.revised
        with self.database.transaction() as connection:
            if of_runs:
                upsert = insert.on_conflict_do_update(index_elements=runs.primary_key, set_=changing, where=newer)
                self.database.insert_all(connection, upsert, of_runs)
            for table, values in ((rounds, of_rounds), (events, of_events)):
                if values:
                    self.database.insert_all(connection, self.database.insert(table).on_conflict_do_nothing(), values)

    def save_blobs(self, digests: Sequence[str], contents: Callable[[str], Iterable[bytes]], now: float) -> None:
        """Each is stored once, whole or not at all, and stays for as long as the last run that used it."""
        insert, used = self.database.insert(blobs).on_conflict_do_nothing(), moment(now)
        with self.database.transaction() as connection:
            renewal = update(blobs).where(blobs.c.app == self._app, blobs.c.digest.in_(digests)).values(used=used)
            present = set(connection.scalars(renewal.returning(blobs.c.digest)))
        for digest in set(digests) - present:
            with self.database.transaction() as connection:
                key = {"app": self._app, "digest": digest, "used": used}
                for part, chunk in enumerate(_at_least_one(contents(digest))):
                    connection.execute(insert, {**key, "part": part, "sealed": self.keys.seal(chunk)})

    def copies(self, ids: Collection[str]) -> dict[str, Copy]:
        """Of the latest run that had each id."""
        found, listed = {}, list(ids)
        for start in range(0, len(listed), PAGE):
            page = runs.c.run.in_(listed[start : start + PAGE])
            for row in self._rows(self._select(runs).where(page).order_by(runs.c.created)):
                try:
                    found[row.run] = unpack_copy(self.keys.open(row.sealed))
                except (KeyMissing, Damaged) as error:
                    found[row.run] = outline(row, error)
        return found

    def round(self, run: str, created: float, number: int) -> Copy | None:
        found = self._rows(self._of_run(rounds, run, created).where(rounds.c.round == number + 1))
        return unpack_copy(self.keys.open(found[0].sealed)) if found else None

    def entries(self, run: str, created: float) -> list[Entry]:
        return [unpack_entry(self.keys.open(row.sealed)) for row in self._rows(self._of_run(events, run, created))]

    def blob(self, digest: str) -> Iterator[bytes]:
        """Its parts, each read when it is asked for. One that isn't there has none."""
        number = 0
        while found := self._rows(self._select(blobs).where(blobs.c.digest == digest, blobs.c.part == number)):
            yield self.keys.open(found[0].sealed)
            number += 1

    def wards(self, parent: str) -> list[str]:
        """The children that a retry of their parent must take up, and not start anew."""
        needed = or_(runs.c.state != "succeeded", runs.c.irreversible)
        return [row.run for row in self._rows(self._select(runs, runs.c.run).where(runs.c.parent == parent, needed))]

    def newest(self, query: Query) -> Iterator[tuple[float, str]]:
        """The ends and ids of the runs that may match, newest first, read a page at a time."""
        matching = self._select(runs, runs.c.ended, runs.c.run).where(*_conditions(query))
        statement = first = matching.order_by(runs.c.ended.desc(), runs.c.run.desc()).limit(PAGE)
        while True:
            page = self._rows(statement)
            yield from ((seconds(row.ended), row.run) for row in page)
            if len(page) < PAGE:
                return
            ended, run = page[-1]
            statement = first.where(runs.c.ended <= ended, or_(runs.c.ended < ended, runs.c.run < run))

    def count(self, query: Query, most: int) -> int:
        matching = self._select(runs, runs.c.ended).where(*_conditions(query)).limit(most).subquery()
        return int(self._rows(select(func.count()).select_from(matching))[0][0])

    def count_by_state(self, query: Query) -> dict[str, int]:
        counts = self._select(runs, runs.c.state, func.count()).where(*_conditions(query)).group_by(runs.c.state)
        return {row[0]: row[1] for row in self._rows(counts)}

    def expire(self, before: float) -> bool:
        """Delete some of what is older. Tells whether there may be more."""
        cutoff = moment(before)
        more = self._delete(runs, runs.c.ended < cutoff) | self._delete(blobs, blobs.c.used < cutoff)
        for table in (rounds, events):  # These stay with their run. Those of a run that never ends go by their age.
            has_run = exists().where(*(table.c[column.name] == column for column in runs.primary_key))
            more |= self._delete(table, (table.c.at < cutoff) & ~has_run)
        return more

    def _delete(self, table: Table, condition: ColumnElement[bool]) -> bool:
        doomed = self._select(table, *table.primary_key).where(condition).limit(_EXPIRY_PAGE)
        with self.database.transaction() as connection:
            statement = delete(table).where(tuple_(*table.primary_key).in_(doomed.correlate(None)), condition)
            return connection.execute(statement).rowcount == _EXPIRY_PAGE

    def _select(self, table: Table, *columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
        return select(*(columns or table.c)).where(table.c.app == self._app)

    def _of_run(self, table: Table, run: str, created: float) -> Select[*tuple[Any, ...]]:
        return self._select(table, table.c.sealed).where(table.c.run == run, table.c.created == moment(created))

    def _rows(self, statement: Select[*tuple[Any, ...]]) -> Sequence[Any]:
        with self.database.transaction() as connection:
            if self.database.is_postgres:  # The best plan for a rare text is the worst for a common one.
                connection.exec_driver_sql("SET LOCAL plan_cache_mode = force_custom_plan")
            return connection.execute(statement).all()


def _conditions(query: Query) -> Iterator[ColumnElement[bool]]:
    yield runs.c.state.in_(query.states)
    if query.flow:
        yield runs.c.flow == query.flow
    if query.tenant:
        yield runs.c.tenant == query.tenant
    for text in filter(None, (query.text, query.tag and f"\n{query.tag}\n")):
        yield runs.c.search.contains(folded(text), autoescape=True)
    if query.error:
        yield runs.c.error_search.contains(folded(query.error), autoescape=True)
    if query.since > -math.inf:
        yield runs.c.ended >= moment(query.since)
    if query.until < math.inf:
        yield runs.c.ended <= moment(query.until)


def _at_least_one(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """An empty blob gets one empty part, so that a reader can tell it from a missing blob."""
    rest = iter(chunks)
    yield next(rest, b"")
    yield from rest
