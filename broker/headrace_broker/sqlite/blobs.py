"""Blobs, and the reservations and references that keep them.

For a blob that was never referenced, `released_at` is minus infinity while only its writer has reserved it, and 0 once
someone else has. The first reference ends the reservation only in the first case.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from headrace_broker import refusals
from headrace_broker.chunks import split
from headrace_broker.sqlite.tables import Sql, Tables, singly
from headrace_broker.store import ELSEWHERE, BlobRefs


def add_refs(sql: Sql, blob_refs: BlobRefs | None) -> None:
    if blob_refs:
        rows = [(owner, digest) for owner, digests in blob_refs.items() for digest in digests]
        sql.run_over("INSERT OR IGNORE INTO $blob_refs @rows", rows)
        sql.run_over(
            "INSERT INTO $blobs (digest, released_at) @rows ON CONFLICT (digest) DO UPDATE"
            " SET released_at = NULL,"
            " reserved_until = CASE released_at WHEN -9e999 THEN NULL ELSE reserved_until END",
            [(digest, None) for _, digest in rows],
        )


def release(sql: Sql, owners: set[str]) -> None:
    if referenced := sql.gather_over("digest", "$blob_refs WHERE owner IN (@rows)", singly(owners)):
        sql.run_over("DELETE FROM $blob_refs WHERE owner IN (@rows)", singly(owners))
        sql.run_over(
            "UPDATE $blobs SET released_at = ? WHERE digest IN (@rows)"
            " AND NOT EXISTS (SELECT 1 FROM $blob_refs WHERE $blob_refs.digest = $blobs.digest)",
            [(digest.decode(),) for (digest,) in referenced],
            sql.now,
        )


def reserve(sql: Sql, digests: Sequence[str], ttl: float) -> list[bool]:
    sql.run_over(
        "INSERT INTO $blobs (digest, reserved_until) @rows"
        " ON CONFLICT (digest) DO UPDATE"
        " SET reserved_until = max(coalesce(reserved_until, 0), excluded.reserved_until),"
        " released_at = max(released_at, 0)",
        [(digest, sql.now + ttl) for digest in digests],
    )
    whole = set(sql.gather_over("digest", "$blobs WHERE upload IS NOT NULL AND digest IN (@rows)", singly(digests)))
    return [(digest.encode(),) in whole for digest in digests]


def put(tables: Tables, digest: str, chunks: Iterable[bytes]) -> None:
    """Each chunk has its own transaction, so that a large blob keeps no one else waiting."""
    upload, count = secrets.token_hex(8), 0
    for chunk in split(chunks):
        with tables.transaction("write") as sql:
            if _enlist(sql, digest):
                return
            sql.run("INSERT INTO $chunks VALUES (?, ?, ?, ?)", digest, upload, count, chunk)
        count += 1
    with tables.transaction("write") as sql:
        if _enlist(sql, digest):
            return
        if sql.value("SELECT count(*) FROM $chunks WHERE digest = ? AND upload = ?", digest, upload) != count:
            raise refusals.blob_missing(tables.database.address, digest)
        _link(sql, digest, upload, count)


def get(tables: Tables, digest: str) -> Iterator[bytes]:
    def fetch(query: str, *values: object) -> tuple[Any, ...]:
        with tables.transaction("read") as sql:
            if rows := sql.rows(query, digest, *values):
                return tuple(rows[0])
        raise refusals.blob_missing(tables.database.address, digest)

    upload, count = fetch("SELECT upload, chunks FROM $blobs WHERE digest = ? AND upload IS NOT NULL")
    query = "SELECT data FROM $chunks WHERE digest = ? AND upload = ? AND number = ?"
    return (fetch(query, upload, number)[0] for number in range(count))


def put_small(sql: Sql, contents: Mapping[str, bytes]) -> None:
    upload = secrets.token_hex(8)
    for digest, data in contents.items():
        if not _enlist(sql, digest):
            sql.run("INSERT INTO $chunks VALUES (?, ?, 0, ?)", digest, upload, data)
            _link(sql, digest, upload, 1)


def get_small(sql: Sql, digest: str) -> bytes | None:
    count = sql.value("SELECT max(chunks) FROM $blobs WHERE digest = ?", digest)
    if count == 1:
        return bytes(sql.value("SELECT data FROM $chunks WHERE digest = ?", digest))
    return b"" if count == 0 else None


def drop(sql: Sql, digest: str) -> None:
    sql.run("DELETE FROM $chunks WHERE digest = ?", digest)
    sql.run("UPDATE $blobs SET upload = NULL, chunks = NULL WHERE digest = ?", digest)


def sweep(sql: Sql, grace: float, limit: int, index: str) -> list[str]:
    sql.run(
        "UPDATE $blobs SET reserved_until = NULL"
        " WHERE digest IN (SELECT digest FROM $blobs WHERE reserved_until <= ? LIMIT ?)",
        sql.now,
        limit,
    )
    loose = "(SELECT digest FROM $blobs WHERE reserved_until IS NULL AND released_at <= ? LIMIT ?)"
    digests = [digest.decode() for (digest,) in sql.gather("digest", loose, sql.now - grace, limit)]
    if index:
        swept = [(index, _path_or_digest(sql, digest), sql.now) for digest in digests]
        sql.run_over("INSERT OR REPLACE INTO $scores @rows", swept)
    sql.run_over("DELETE FROM $chunks WHERE digest IN (@rows)", singly(digests))
    sql.run_over("DELETE FROM $blobs WHERE digest IN (@rows)", singly(digests))
    return digests


def _path_or_digest(sql: Sql, digest: str) -> str:
    start = ELSEWHERE + f"{digest}/".encode()
    query = "SELECT data FROM $chunks JOIN $blobs USING (digest, upload) WHERE digest = ? AND length(data) <= 256"
    found = (bytes(data) for (data,) in sql.rows(query, digest))
    return next((data.removeprefix(ELSEWHERE).decode() for data in found if data.startswith(start)), digest)


def _link(sql: Sql, digest: str, upload: str, count: int) -> None:
    sql.run("DELETE FROM $chunks WHERE digest = ? AND upload != ?", digest, upload)
    sql.run("UPDATE $blobs SET upload = ?, chunks = ? WHERE digest = ?", upload, count, digest)


def _enlist(sql: Sql, digest: str) -> bool:
    """Make sure that the sweep will find the blob, even if its reservation is gone. Tells whether it is whole."""
    sql.run("INSERT OR IGNORE INTO $blobs (digest) VALUES (?)", digest)
    return sql.value("SELECT upload FROM $blobs WHERE digest = ?", digest) is not None
