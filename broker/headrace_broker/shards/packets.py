"""What crosses from one shard to another, and where it waits."""

import math
from collections.abc import Callable, Mapping

from headrace_broker.batch import Batch
from headrace_broker.store import Store
from headrace_core.packing import Packed, decoder, pack

RELAY = "relay"
"""The inbox that a shard's relay reads, and the record of how far it has got with each other shard."""


class Contents(Packed):
    """The part of one commit that is for another shard. The fields are those of `Batch`."""

    puts: dict[str, dict[str, bytes | None]]
    scores: dict[str, dict[str, float | None]]
    sends: dict[str, list[bytes]]
    released_owners: list[str]
    blob_refs: dict[str, list[str]]


class Outgoing(Packed, tag=110):
    """From a commit to its own shard's relay."""

    to: int
    contents: bytes


class Packet(Packed, tag=111):
    """From one relay to another. It may arrive any number of times."""

    source: int
    previous: int
    """The id of the packet that must have been taken before this one, or 0."""
    id: int
    contents: list[bytes]
    """The packed `Contents` of some commits, in order."""


class Received(Packed, tag=112):
    """The packets up to `id` have taken effect, and that is confirmed."""

    by: int
    id: int


Relayed = Outgoing | Packet | Received

unpack_relayed: Callable[[bytes], Relayed] = decoder(Relayed, "A message between shards")  # type: ignore[arg-type]
unpack_list = decoder(list[bytes], "A packet")
_unpack_contents = decoder(Contents, "A packet")


def outbox(to: int) -> str:
    """A record of the packets that a shard hasn't yet received, and an index of its fields by the packets' ids."""
    return f"outbox:{to}"


def with_outgoing(own: int, parts: Mapping[int, Batch]) -> Batch:
    """Shard `own`'s part of a batch, with the other parts as messages to its relay."""
    kept = parts[own]
    for number, part in parts.items():
        if number != own:
            references = {owner: sorted(digests) for owner, digests in part.blob_refs.items()}
            contents = Contents(part.puts, part.scores, part.sends, sorted(part.released_owners), references)
            kept.sends[RELAY].append(pack(Outgoing(number, pack(contents))))
    return kept


def unpack_into(batch: Batch, commits: list[bytes]) -> None:
    """Add a packet's writes to `batch`, as if they were made after those that it has."""
    for contents in map(_unpack_contents, commits):
        for record, fields in contents.puts.items():
            batch.puts[record].update(fields)
        for index, scores in contents.scores.items():
            batch.scores[index].update(scores)
        for inbox, messages in contents.sends.items():
            batch.sends[inbox] += messages
        for owner in contents.released_owners:
            batch.blob_refs.pop(owner, None)
            batch.released_owners.add(owner)
        for owner, digests in contents.blob_refs.items():
            batch.blob_refs[owner].update(digests)


def prod_relay(shard: Store) -> None:
    """Give the shard's relay something to read that changes nothing: a receipt for no packet."""
    batch = Batch()
    batch.sends[RELAY].append(pack(Received(0, 0)))
    shard.write(batch)


def oldest_packet(shard: Store, count: int) -> float | None:
    """The seconds for which something has been on its way from this shard, if anything is."""
    ages = list(shard.inbox_ages([RELAY]).values())  # First, since things move from here to the outboxes.
    outboxes = [*map(outbox, range(count))]
    for index in [index for index, waiting in zip(outboxes, shard.count(outboxes), strict=True) if waiting]:
        ages += (shard.now() - id / 1e6 for _, id in shard.scan(index, -math.inf, math.inf, 1))
    return max(ages, default=None)
