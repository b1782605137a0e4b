"""What a store must offer to be one of several shards."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from headrace_broker.batch import Batch, Claimed, Roll
from headrace_broker.store import Store, Subscription


class Shard(Store, Protocol):
    """It keeps the contents of some blobs, and the references of its own owners to blobs in any shard."""

    def confirm(self) -> None:
        """Wait until every write that the shard has now would survive its failover, as far as its servers can tell."""

    def reach(self) -> None:
        """Raise unless there is an open connection to the shard, or it answers on a new one. It writes nothing.

        A shard that was last seen being moved must answer.
        """

    def impatient(self) -> AbstractContextManager[object]:
        """Within this, the calling thread doesn't wait for any shard that is being moved."""

    def subscribe_with(self, others: Sequence["Shard"], channel: str) -> Subscription:
        """To the notices of several shards. It outlasts an outage of some, and raises once if any may be missed."""

    def pick_promptly(
        self, shards: Sequence["Shard"], record: str, fields: Mapping[int, Sequence[str]]
    ) -> dict[int, list[bytes | None]]:
        """`Store.pick` in several of `shards` at once, by their numbers. It leaves out any that is slow or fails."""

    def write_promptly(self, shards: Sequence["Shard"], batches: Mapping[int, Batch]) -> set[int]:
        """The same for `Store.write`, of small batches. Gives the shards that surely have theirs. Others may too."""

    def renew_promptly(self, shards: Sequence["Shard"], member: str, ttl: float) -> dict[int, bool]:
        """The same for `Store.renew`, in all of `shards`."""

    def unclaimed_promptly(self, shards: Sequence["Shard"], member: str) -> set[int]:
        """The same for `Store.claims`, in all of `shards`. Gives those in which the member surely has none."""

    def roll_promptly(self, indexes: Sequence[str], limit: int) -> Roll | None:
        """Of this shard, with up to `limit` members of each index. `None` if it is slow or fails."""

    def top_priority(self, subqueues: Sequence[str], timeout: float) -> int | None:
        """The priority of the best task that could be claimed from these, waiting up to `timeout` for one."""

    def claim_down_to(self, member: str, subqueues: Sequence[str], limit: int, lowest: int | None) -> Claimed:
        """As `Claimer.claim` with no wait, but it leaves the tasks whose priority is below `lowest`."""

    def has_blobs(self, digests: Sequence[str]) -> list[bool]: ...

    def loose_blobs(self, grace: float, limit: int) -> list[str]:
        """Digests that no owner here has referenced for `grace`, until `forget_blobs` is given them."""

    def holds_blobs(self, digests: Sequence[str], grace: float) -> list[bool]:
        """For each, whether an owner here references it, or did so within `grace`."""

    def forget_blobs(self, digests: Sequence[str], grace: float) -> None:
        """Stop listing those of these that are still loose."""

    def drop_unreserved(self, digests: Sequence[str], spent: float, index: str) -> list[str]:
        """Delete those of these blobs that aren't reserved, as `sweep_blobs` does, and give their digests.

        A reservation that only the blob's writer made doesn't count once it has less than `spent` seconds left.
        """
