"""Encodes a batch as steps for `shared/steps.lua`: plain Redis commands where it can, since those cost least."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace_broker import refusals
from headrace_broker.batch import OPEN, ORIGIN, Batch, Creation, Onward, QueuedTask, Report
from headrace_broker.bundles import pack, wrap
from headrace_broker.store import BlobRefs, TaskBlobRefs
from headrace_core import turns

Step = Sequence[Any]

_MAX_WORDS = 4000
"""Lua's `unpack` fails at 8,000. Even, so that pairs stay together."""
_WORTH_BUNDLING = 16


def encode_steps(batch: Batch, prefix: str, channels: str, *, new_ids: bool = False) -> list[Step]:
    """With `new_ids`, no task's id is in use or comes twice."""
    steps: list[Step] = []
    if batch.drops:
        keys = [f"{prefix}r:{record}" for record in batch.drops]
        steps += [("UNLINK", *keys[start : start + _MAX_WORDS]) for start in range(0, len(keys), _MAX_WORDS)]
    if batch.creations:
        steps.append(("create", encode_creations(batch.creations)))
    for record, fields in batch.puts.items():
        _put(steps, f"{prefix}r:{record}", fields)
    for index, scores in batch.scores.items():
        _score(steps, f"{prefix}i:{index}", scores)
    for subqueue, entries in batch.tasks.items():
        for start in range(0, len(entries), _MAX_WORDS // 2):
            steps.append(_enqueue(subqueue, entries[start : start + _MAX_WORDS // 2], new_ids))
    if batch.recalls:
        steps.append(("recall", [(r.subqueue, r.id, r.inbox, r.receipt, r.abort) for r in batch.recalls]))
    for inbox, messages in batch.sends.items():
        steps += [("XADD", f"{prefix}inbox:{inbox}", "*", "", bundle) for bundle in wrap(messages)]
    if batch.released_owners:
        steps.append(("release", list(batch.released_owners)))
    if batch.blob_refs:
        steps.append(("add_refs", encode_blob_refs(batch.blob_refs)))
    for channel, notice in batch.notices.items():
        steps.append(("publish", channels + channel, notice))
    for subqueue in batch.hurried:
        steps.append(("hurry", subqueue))
    return steps


def encode_creations(creations: Sequence[Creation]) -> list[object]:
    words: list[object] = []
    for creation in creations:
        inbox: object = creation.inbox
        if deferral := creation.deferral:
            inbox = (inbox, deferral.index, deferral.member, repr(deferral.score), deferral.notice)
        words += (creation.record, creation.data, inbox, creation.index)
    return words


def pack_launches(creations: Sequence[Creation], blob_refs: BlobRefs | None) -> bytes | None:
    """For `launch.lua`. `None` unless each has a launch, and they are few enough."""
    if not 0 < len(creations) <= _MAX_WORDS // 2:
        return None
    groups: dict[tuple[int, str, str, str, str, int], list[object]] = {}
    for creation in creations:
        if (launch := creation.launch) is None:
            return None
        task = launch.task
        own = (creation.record, task.id, task.data, ORIGIN, creation.data, OPEN, b"", *launch.fields)
        shared = (len(own), launch.licence, launch.flow, creation.index, launch.subqueue, task.priority)
        if (group := groups.get(shared)) is None:
            groups[shared] = [0, *shared[:5], str(-task.priority), launch.in_streak, *own]
        else:
            group += own
    words: list[object] = []
    for group in groups.values():
        group[0] = len(group)
        words += group
    return pack(words) + (pack(encode_blob_refs(blob_refs)) if blob_refs else b"")


def encode_blob_refs(blob_refs: BlobRefs | None) -> dict[str, list[str]]:
    return {owner: list(digests) for owner, digests in blob_refs.items()} if blob_refs else {}


def pack_reports(reports: Sequence[Report], blob_refs: TaskBlobRefs | None, channels: str) -> bytes:
    if len(reports) >= _WORTH_BUNDLING and not blob_refs and (bundled := _pack_bundled(reports)):
        return bundled
    ids = []
    details: list[object] = []
    onwards = {}
    groups: dict[tuple[str, float, str, str, str], int] = {}
    for report in reports:
        ids.append(report.id)
        if report.onward:
            onwards[len(ids)] = _encode_onward(report.onward)
        final: object = report.final
        if end := report.ending:
            # Most of a write's endings have these in common, and Lua pays for each word that it unpacks.
            shared = (end.licence, end.time, end.leaves, end.joins, end.channel)
            final = (groups.setdefault(shared, len(groups) + 1), end.record, end.notice, end.message, *end.fields)
        details += (report.inbox, report.data, final)
    shares = [_encode_group(channels, *shared) for shared in groups]
    refs = {id: encode_blob_refs(each) for id, each in blob_refs.items()} if blob_refs else {}
    return pack((ids, details, refs, onwards, shares))


def pack_endings(reports: Sequence[Report], blob_refs: TaskBlobRefs | None, channels: str) -> bytes | None:
    """For `end_runs.lua`. `None` unless each has an ending, and these differ only in their records and values."""
    if blob_refs or not (like := reports[0].ending) or len(like.fields) != 4 or len(reports) > _MAX_WORDS // 2:
        return None
    endings = [report.ending for report in reports if report.ending and not (report.onward or report.ending.message)]
    shared = {(end.licence, end.time, end.leaves, end.joins, end.channel, end.fields[::2]) for end in endings}
    if len(endings) < len(reports) or len(shared) > 1:
        return None
    _, firsts, _, seconds = zip(*[end.fields for end in endings], strict=True)
    group = _encode_group(channels, like.licence, like.time, like.leaves, like.joins, like.channel)
    ids, records, notices = (
        [each.id for each in reports],
        [end.record for end in endings],
        [end.notice for end in endings],
    )
    return pack((group, ids, records, like.fields[0], firsts, like.fields[2], seconds, b"".join(notices)))


def accepted_of(reply: int | list[int], count: int) -> list[bool]:
    """Read what `report.lua` answers to so many reports."""
    return [True] * count if isinstance(reply, int) else list(map(bool, reply))


def joined(subqueues: Sequence[str]) -> bytes:
    """Lua searches one string faster than it builds a table. The separator is a byte that UTF-8 never has."""
    return "\udcff".join(["", *subqueues, ""]).encode(errors="surrogateescape")


def _pack_bundled(reports: Sequence[Report]) -> bytes | None:
    """A wide run's reports, ready for their inbox, so that Lua needn't handle each. `None` unless all are plain."""
    inbox = reports[0].inbox
    if reports[0].ending or reports[-1].inbox != inbox or len(reports) > _MAX_WORDS:
        return None
    ids = [each.id for each in reports if each.final and each.inbox == inbox and not (each.onward or each.ending)]
    if len(set(ids)) < len(reports):
        return None
    return pack((ids, (), (), (), (), (inbox, *wrap([each.data for each in reports]))))


def _encode_group(channels: str, licence: str, time: float, leaves: str, joins: str, channel: str) -> Step:
    return licence, repr(time), leaves, joins, channel and channels + channel


def _encode_onward(onward: Onward) -> Step:
    task, until = onward.task, False if onward.until is None else onward.until
    return onward.subqueue, task.id, task.data, str(-task.priority), joined(onward.rivals), until, *onward.unless


def _enqueue(subqueue: str, entries: list[QueuedTask], new_ids: bool) -> Step:
    """Of the tasks with one id, the first counts."""
    if not new_ids:
        entries = [*{entry.id: entry for entry in reversed(entries)}.values()]
    words = [b""] * (2 * len(entries))
    words[::2] = ids = [entry.id for entry in entries]
    words[1::2] = [entry.data for entry in entries]
    rank = {priority: str(-priority) for priority in {entry.priority for entry in entries}}
    ranks = [rank[entry.priority] for entry in entries] if len(rank) > 1 else [*rank.values()]
    return "enqueue" if new_ids else "enqueue_unknown", subqueue, words, ranks, max(ids)[:1] == turns.MARK


def _put(steps: list[Step], key: str, fields: Mapping[str, bytes | None]) -> None:
    written: list[Any] = ["HSET", key]
    if all(fields.values()):  # nothing is deleted
        for pair in fields.items():
            written += pair
        return _add(steps, written)
    deleted = ["HDEL", key]
    for pair in fields.items():
        if pair[1] is None:
            deleted.append(pair[0])
        else:
            written += pair
    _add(steps, written)
    return _add(steps, deleted)


def _score(steps: list[Step], key: str, scores: Mapping[str, float | None]) -> None:
    written: list[Any] = ["ZADD", key]
    deleted = ["ZREM", key]
    last, text = None, ""
    for member, score in scores.items():
        if score is None:
            deleted.append(member)
        elif score != score:  # Redis would refuse it halfway through the batch, and can't roll back.
            raise refusals.nan_score(member)
        else:
            if score != last:  # Many share one, and Redis is slow to make text of a Lua number.
                last, text = score, repr(score)
            written += (text, member)
    _add(steps, written)
    _add(steps, deleted)


def _add(steps: list[Step], words: list[Any]) -> None:
    """Add a command with its key and any number of arguments."""
    if 2 < len(words) <= _MAX_WORDS:
        steps.append(words)
    elif len(words) > 2:
        steps += [words[:2] + words[start : start + _MAX_WORDS] for start in range(2, len(words), _MAX_WORDS)]
