"""Deleting the blobs that no shard needs.

A blob's contents are in one shard, and each reference to it is in its owner's. A shard that has let go of a blob asks
the others. If one still holds it, that one will ask in its turn.
"""

from functools import partial

from headrace_broker.blobs import RESERVE_SECONDS
from headrace_broker.shards.layout import grouped
from headrace_broker.shards.packets import oldest_packet
from headrace_broker.shards.reaching import Shards
from headrace_broker.shards.shard import Shard

_MOST_PAGES = 8


def sweep(shards: Shards, own: int, grace: float, limit: int, index: str) -> list[str]:
    """`Store.sweep_blobs`, for the blobs that shard `own` has let go of. It needs every shard to answer."""
    swept: list[str] = []
    for _ in range(_MOST_PAGES):
        if not (loose := shards.stores[own].loose_blobs(grace, limit - len(swept))):
            break
        # A packet that was sent before the blob was let go may carry a reference to it.
        ages = shards.each(partial(oldest_packet, count=len(shards.stores)))
        if any(age is not None and age >= grace for age in ages):
            break
        held = map(any, zip(*shards.each(partial(_holds, loose, grace)), strict=True))
        unneeded = [digest for digest, is_held in zip(loose, held, strict=True) if not is_held]
        for number, digests in grouped(unneeded, shards.layout.of_digest).items():
            swept += shards.call(number, partial(_drop, digests, grace, index))
        shards.stores[own].forget_blobs(loose, grace)
        if len(swept) >= limit:
            break
    return swept


def _holds(digests: list[str], grace: float, shard: Shard) -> list[bool]:
    return shard.holds_blobs(digests, grace)


def _drop(digests: list[str], grace: float, index: str, shard: Shard) -> list[str]:
    """Ignore the writer's own reservation once it is `grace` old, since the blob has been referenced and released."""
    return shard.drop_unreserved(digests, RESERVE_SECONDS - grace, index)
