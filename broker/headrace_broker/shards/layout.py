"""Which shard each thing lives in. It is part of the store's format.

A run, a coordinator or a schedule lives in the shard that its name gives, with its messages, its tasks and its places
in indexes. A cache entry lives with its memo lock, so that a result is there before the lock is free.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec

from headrace_broker.batch import CAUTIONS, PAUSED, Batch
from headrace_broker.intake import run_of
from headrace_broker.remote_blobs import SWEPT
from headrace_core import names
from headrace_core.packing import Packed
from headrace_core.records import MEMO

T = TypeVar("T")

IN_EVERY_SHARD = frozenset({PAUSED, CAUTIONS, names.FLOWS, names.RETENTIONS, names.HOLDING, names.CACHE_LABELS})
"""Indexes whose members may be in any number of shards."""
_BY_NAME = frozenset({"run", "stream", "journal", "gate", "key", "batch", "schedule"})
"""The kinds of record whose names go on with that of a run, a coordinator or a schedule."""
_ANYWHERE = frozenset({"round", "restore", "code"})
"""The kinds of record that stay in the shard that wrote them, and so must be looked for in all."""


class _Addressed(Packed):
    """How every message begins."""

    tag: int
    to: str


_unpack_address = msgspec.msgpack.Decoder(_Addressed).decode


class Layout:
    """Each method gives a shard's number, or `None` if the name doesn't say."""

    def __init__(self, count: int) -> None:
        self.count = count

    def of_name(self, name: str) -> int:
        return names.slot(name) % self.count

    def of_names(self, many: Sequence[str]) -> list[int]:
        """Runs that were started together end in the same mark, so this is quicker than `of_name` for each."""
        if many and many[0][-6:] == (mark := names.in_slot("", names.slot(many[0]))):
            marked = self.of_name(mark)
            return [marked if name[-6:] == mark else self.of_name(name) for name in many]
        return list(map(self.of_name, many))

    def of_record(self, record: str) -> int | None:
        kind, _, name = record.partition(":")
        return self.of_name(name) if kind in _BY_NAME else None

    def of_new_records(self, records: Sequence[str]) -> list[int]:
        """One whose name doesn't say goes to shard 0."""
        runs = [record[4:] for record in records if record[:4] == "run:"]
        return self.of_names(runs) if len(runs) == len(records) else [self.of_record(each) or 0 for each in records]

    def of_field(self, record: str, field: str) -> int | None:
        return self.of_cache_key(field) if record == names.CACHE else self.of_record(record)

    def of_cache_key(self, key: str) -> int:
        return self.of_name(MEMO + key)

    def of_member(self, index: str, member: str) -> int | None:
        kind = index.partition(":")[0]
        if _lists_cache_entries(index):
            return self.of_cache_key(member.partition(" ")[0])
        if kind in ("ticks", "schedules", names.STUCK):
            return self.of_name(member)
        if index == SWEPT:
            return self.of_digest(member.partition("/")[0])
        if kind == "intake":
            return self.of_name(run_of(member))
        return self.of_record(member.partition(" ")[2] if kind in ("unarchived", "declined") else member)

    def of_message(self, message: bytes) -> int | None:
        try:
            return self.of_name(_unpack_address(message).to)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    def of_task(self, id: bytes) -> int:
        try:
            return self.of_name(names.task_run(id))
        except UnicodeDecodeError:
            return 0

    def of_tasks(self, ids: Sequence[bytes]) -> list[int]:
        try:
            return self.of_names(list(map(names.task_run, ids)))
        except UnicodeDecodeError:
            return list(map(self.of_task, ids))

    def of_digest(self, digest: str) -> int:
        return self.of_name(digest)

    def of_owner(self, owner: str) -> int | None:
        kind, _, key = owner.partition(":")
        return self.of_cache_key(key) if kind == names.CACHE else self.of_record(owner)

    def split(self, batch: Batch) -> dict[int, Batch]:
        """A write from outside any shard, as one for each shard that it concerns.

        References by an owner that has no home go with the batch's messages, whose receivers release them.
        """
        parts = defaultdict[int, Batch](Batch)
        self._spread(batch, parts, 0)
        for record in batch.drops:
            parts[self.of_record(record) or 0].drops.add(record)
        for creation in batch.creations:
            parts[self.of_record(creation.record) or 0].creations.append(creation)
        for record, fields in batch.puts.items():
            for field, value in fields.items():
                parts[self.of_field(record, field) or 0].puts[record][field] = value
        for index, scores in batch.scores.items():
            for member, score in scores.items():
                for number in range(self.count) if index in IN_EVERY_SHARD else [self.of_member(index, member) or 0]:
                    parts[number].scores[index][member] = score
        for subqueue, tasks in batch.tasks.items():
            for task in tasks:
                parts[self.of_task(task.id)].tasks[subqueue].append(task)
        for recall in batch.recalls:
            parts[self.of_task(recall.id)].recalls.append(recall)
        if batch.notices:
            parts[0].notices = batch.notices
        return parts

    def split_from(self, own: int, batch: Batch) -> dict[int, Batch]:
        """The same for a write by a shard's scheduler, of which only messages, the cache and references may cross."""
        puts, scores = batch.puts.copy(), batch.scores.copy()
        kept = Batch(batch.drops, batch.creations, puts, scores, batch.tasks, batch.recalls, notices=batch.notices)
        parts = defaultdict[int, Batch](Batch, {own: kept})
        self._spread(batch, parts, own, with_messages=False)
        homes: dict[str, int] = {}
        for key, entry in puts.pop(names.CACHE, {}).items():
            homes[key] = number = self.of_cache_key(key)
            parts[number].puts[names.CACHE][key] = entry
        for index in filter(_lists_cache_entries, batch.scores):
            for member, score in scores.pop(index).items():
                key = member.partition(" ")[0]
                parts[homes[key] if key in homes else self.of_cache_key(key)].scores[index][member] = score
        return parts

    def _spread(self, batch: Batch, parts: defaultdict[int, Batch], default: int, with_messages: bool = True) -> None:
        """Deal out the messages, and the changes to references."""
        for inbox, messages in batch.sends.items():
            for message in messages:
                number = self.of_message(message)
                parts[default if number is None else number].sends[inbox].append(message)
        homeless = list(parts) if with_messages and parts else [default]

        def homes(owner: str) -> list[int]:
            number = self.of_name(batch.homes[owner]) if owner in batch.homes else self.of_owner(owner)
            return homeless if number is None else [number]

        for owner in batch.released_owners:
            for number in homes(owner):
                parts[number].released_owners.add(owner)
        for owner, digests in batch.blob_refs.items():
            for number in homes(owner):
                parts[number].blob_refs[owner].update(digests)


def may_be_anywhere(record: str) -> bool:
    return record.partition(":")[0] in _ANYWHERE


def grouped(items: Iterable[T], shard_of: Callable[[T], int]) -> dict[int, list[T]]:
    groups = defaultdict[int, list[T]](list)
    for item in items:
        groups[shard_of(item)].append(item)
    return groups


def _lists_cache_entries(index: str) -> bool:
    return index.startswith(names.CACHE_SIZES) and index[-1].isdigit()
