"""What tells one store from another, where both have an app of one name and share a `blobs` URL or a database.

An id is random, and moves with its app in a copy. A store has several if processes raced to make the first.
"""

import secrets

from headrace_broker.batch import Batch
from headrace_broker.store import Store
from headrace_core import names


def store_ids(store: Store) -> set[str]:
    return set(store.load([names.STORE_IDS])[0])


def store_id(store: Store, *, confirm: bool = False) -> str:
    """One of the store's ids. If it has none, this makes one."""
    if ids := store_ids(store):
        return min(ids)
    batch, id = Batch(), secrets.token_hex(8)
    batch.puts[names.STORE_IDS][id] = b"1"
    store.write(batch, confirm=confirm)
    return id
