"""Pausing and resuming queues, and keeping who paused each."""

from contextlib import suppress

from headrace.store.connection import Connection
from headrace_broker import fleet
from headrace_broker.batch import Batch
from headrace_broker.shards.reaching import unless_a_shard_is_down
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.flow import checks
from headrace_core.messages import Author
from headrace_core.packing import Unreadable, decoder, pack

_unpack_author = decoder(Author, "The author of a pause")


def pause(connection: Connection, queue: str, author: Author | None) -> str:
    if changed := connection.patiently(connection.store.pause, queue, True):
        _keep(connection, queue, author)
    connection.wrote()
    return "accepted" if changed else "duplicate"


def resume(connection: Connection, queue: str, author: Author | None) -> str:
    if author and author.note:
        raise checks.invalid("note", author.note[:40], "left out to resume a queue, since nothing is kept of its pause")
    changed = connection.patiently(connection.store.pause, queue, False)
    _keep(connection, queue, None)
    connection.wrote()
    return "accepted" if changed else "duplicate"


def described(connection: Connection) -> dict[str, str]:
    """For each paused queue, in the order of their names, a text such as "paused by ada (mail is down)".

    One may be paused before it has any task or worker.
    """
    texts = dict.fromkeys(sorted(connection.patiently(fleet.paused_queues, connection.store)), "paused")
    stored = connection.patiently(_authors, connection.store, list(texts)) if texts else []
    for queue, data in zip(texts, stored, strict=True):
        with suppress(Unreadable):
            author = _unpack_author(data) if data else Author("")
            texts[queue] += (author.by and f" by {author.by}") + (author.note and f" ({author.note})")
    return texts


def _authors(store: Store, queues: list[str]) -> list[bytes | None]:
    """Every shard knows that a queue is paused, but only the first knows by whom."""
    with unless_a_shard_is_down():
        return store.pick(names.PAUSED_BY, queues)
    return [None] * len(queues)


def _keep(connection: Connection, queue: str, author: Author | None) -> None:
    batch = Batch()
    batch.puts[names.PAUSED_BY][queue] = pack(author) if author else None
    connection.patiently(lambda: connection.store.write(batch, confirm=True))
