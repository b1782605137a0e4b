"""The files behind DuckDB's views and macros. A query names only the view, so its definition is looked up."""

import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from headrace_core.context import current_context
from headrace_worker.caching.observed.duckdb_inherited import Inherited, Name, without_target, words_of
from headrace_worker.caching.observed.sql import Target, UnknownFiles, files_of, texts_among, tokens_of

_DEFINITIONS = """
    select *, current_database(), current_schema() from (
        select view_name, sql, 'table', database_name, schema_name from duckdb_views() where not internal
        union all
        select function_name, macro_definition, function_type, database_name, schema_name from duckdb_functions()
        where not internal and macro_definition is not null
        union all
        select table_name, null, 'table', database_name, schema_name from duckdb_tables() where not internal
    )
"""
_ATTACH = re.compile(r"\battach\b", re.IGNORECASE)
_TAKING_NAMES = {"query", "query_table"}
"""The table functions whose parameters may name a view."""


class _Catalog:
    """The definitions in the databases that one attempt has used. Those that it makes are seen as it makes them."""

    def __init__(self) -> None:
        self.connections: WeakSet[Any] = WeakSet()
        self.origins: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        """For each cursor that the attempt has made, the connection that it goes back to."""
        self.listed: WeakSet[Any] = WeakSet()
        """The connections whose new cursors can hold nothing more. A listing takes far longer than a small query."""
        self.definitions: dict[str, frozenset[str]] = {}
        """By its SQL, the words of each one's name."""
        self.inherited = Inherited()
        self.has_read_default = False
        """Its cursors don't count, since they don't see its temporary tables."""
        self.has_used_others = False
        """A relation doesn't tell its connection. Until then, it can only be the default one's."""
        self.unwatched: WeakSet[Any] = WeakSet()
        """The connections that an uncached attempt has used outside any loader. It is too late to list those."""

    def read(self, connection: Any) -> None:
        """Once, on first use. A later query of ours would end a result that the attempt is fetching."""
        if connection not in self.connections and self.origins.get(connection) not in self.listed:
            with suppress(sys.modules["duckdb"].TransactionException, sys.modules["duckdb"].ConnectionException):
                self.add(connection)  # If that fails so, the attempt's own call can read no file either.
                self.connections.add(connection)
                self.listed.add(self.origin(connection))

    def origin(self, connection: Any) -> Any:
        return self.origins.get(connection, connection)

    def add(self, connection: Any) -> None:
        rows = connection.sql(_DEFINITIONS).fetchall()
        for words, sql in ((words_of(name), sql) for name, sql, *_ in rows if sql):
            self.definitions[sql] = self.definitions.get(sql, words) & words
        if not self.has_read_default and self.origin(connection) is (default := default_connection()):
            for name, _, kind, database, schema, current_database, current_schema in rows:
                self.inherited.add(name, kind, (database, schema), (current_database, current_schema))
            self.has_read_default = connection is default

    def files(self, given: Sequence[object], *, on_default: bool = False) -> Iterator[str | Target]:
        """A name counts wherever it appears, even as a column's. That may cost a hit, but never gives a stale one."""
        unreached = dict(self.definitions)
        words = set[str]().union(*map(words_of, _queries(given))) if unreached or self.inherited.held else set()
        if words & _TAKING_NAMES:
            words.update(*map(words_of, texts_among(given)))
        if self.inherited.held:
            for statement in (each for query in _queries(given) for each in _statements(query)):
                self._follow(statement, given, on_default)
            self.inherited.refuse(words)
        while reached := [sql for sql, name in unreached.items() if name <= words]:
            for sql in reached:
                del unreached[sql]
                words |= words_of(sql)
                yield from files_of(sql)

    def _follow(self, statement: list[str], given: Sequence[object], on_default: bool) -> None:
        """A name is replaced only once its statement has run, since that may read the old table to make the new."""
        texts = [token for token in statement if token.startswith("'")]
        sql = " ".join(token for token in statement if not token.startswith("'")).replace(". ", ".").lower()
        words = set(words_of(without_target(sql)))
        if words & _TAKING_NAMES:
            words.update(*map(words_of, (*texts, *texts_among([each for each in given if not isinstance(each, str)]))))
        # DuckDB takes 'rates' for the table of that name, but not 'rates.csv'.
        words.update(*(name for name in map(words_of, texts) if name in self.inherited.held))
        self.inherited.refuse(words)
        if on_default:
            self.inherited.follow(sql)


_catalogs: WeakKeyDictionary[object, _Catalog] = WeakKeyDictionary()
"""By attempt or, outside any, by thread."""


def files_behind(connection: Any, given: Sequence[object], view: Name | None) -> Iterator[str | Target]:
    """For a call with these arguments, which may make a view. A relation's connection has been used before."""
    catalog = _catalog()
    if catalog.unwatched and (connection is None or catalog.origin(connection) in catalog.unwatched):
        raise UnknownFiles("its DuckDB connection was already in use, so the views in it can't be known.")
    if connection is not None:
        catalog.read(connection)
    on_default = not catalog.has_used_others if connection is None else connection is default_connection()
    catalog.has_used_others |= not on_default
    if view and on_default:
        catalog.inherited.replace(view)
    yield from catalog.files(given, on_default=on_default)


def used_unwatched(connection: Any) -> None:
    catalog = _catalog()
    catalog.unwatched.add(catalog.origin(connection))


def default_connection() -> Any:
    """Older releases of DuckDB have it as an attribute."""
    default = sys.modules["duckdb"].default_connection
    return default() if callable(default) else default


def opened(connection: Any, cursor: Any) -> None:
    catalog = _catalog()
    catalog.origins[cursor], catalog.has_used_others = catalog.origin(connection), True


def connected() -> None:
    """For a new connection, which has methods that make a relation unobserved."""
    _catalog().has_used_others = True


def failed() -> None:
    """For a call that has raised. It may not have replaced what it said it would."""
    _catalog().inherited.forget_replacements()


def in_transaction() -> None:
    _catalog().inherited.unsettle()


def attaches(given: Sequence[object]) -> bool:
    return any(map(_ATTACH.search, _queries(given)))


def files_attached(connection: Any, given: Sequence[object]) -> Iterator[str | Target]:
    """For a call that has just attached a database, and may have gone on to query that one's views."""
    catalog = _catalog()
    catalog.connections.discard(connection)  # A cursor doesn't see into the connection's open transaction.
    catalog.listed.discard(catalog.origin(connection))
    with closing(connection.cursor()) as cursor:
        catalog.add(cursor)
    yield from catalog.files(given)


def _catalog() -> _Catalog:
    return _catalogs.setdefault(current_context.get(None) or threading.current_thread(), _Catalog())


def _queries(given: Sequence[object]) -> Iterator[str]:
    """One may be a parsed `Statement`."""
    statement = sys.modules["duckdb"].Statement
    texts = (each.query if isinstance(each, statement) else each for each in given)
    return (text for text in texts if isinstance(text, str))


def _statements(query: str) -> Iterator[list[str]]:
    return (list(tokens) for is_end, tokens in groupby(tokens_of(query), ";".__eq__) if not is_end)
