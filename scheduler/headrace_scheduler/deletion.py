"""Deletes finished runs with all that refers to them, and keeps what must outlast them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from headrace_broker.batch import ORIGIN
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.identity import owner
from headrace_core.messages import RunState, Submission, unpack_submission
from headrace_core.packing import Damaged, Newer, Unreadable
from headrace_core.records import HEADER, Header, unpack_header
from headrace_core.records.mailboxes import MAILBOX, message_owner, unpack_mailbox
from headrace_core.records.streams import STREAM, unpack_stream
from headrace_scheduler.machine import archiving
from headrace_scheduler.machine.step import Step

_RESEND_SECONDS = 300.0
"""Longer than a client goes on sending a start that got no answer."""
_LOOK_AGAIN_SECONDS = 3600.0


class Term(NamedTuple):
    """An index of finished runs, and how long they stay."""

    index: str  # type: ignore[assignment]
    state: RunState | None
    """`None` for the tombstones."""
    seconds: float


class Expired(NamedTuple):
    run: str
    since: float
    term: Term


class _Found(NamedTuple):
    expired: Expired
    origin: Submission
    header: Header


def delete(store: Store, runs: Sequence[Expired], usual: float, step: Step) -> None:
    """`usual` is the app's retention. A run that can't go yet is given a later place in its index."""
    records = [names.run_record(each.run) for each in runs]
    found, needed, stored = [], set(), store.read_fields(records, (ORIGIN, HEADER, STREAM, MAILBOX))
    for each, (origin, header, _, _) in zip(runs, stored, strict=True):
        try:
            found.append(_decoded(each, origin or b"", header or b""))
        except Newer:
            needed.add(each.run)
    needed.update(_needed_by_parents(store, found), _needed_for_keys(store, found))
    needed.update(each.expired.run for each in found if each.header.unreleased)
    for record, (run, _, term) in zip(records, runs, strict=True):
        pause = min(max(usual - term.seconds, 0), _LOOK_AGAIN_SECONDS) if run in needed else None
        step.batch.scores[term.index][record] = None if pause is None else step.now + pause
    for doomed in (each for each in found if each.expired.run not in needed):
        _drop(doomed, usual, step)
    for (run, _, _), (_, _, stream, mailbox) in zip(runs, stored, strict=True):
        if stream and run not in needed:
            _drop_stream(run, stream, step)
        if mailbox and run not in needed:
            _drop_mailbox(run, mailbox, step)


def _decoded(expired: Expired, stored_origin: bytes, stored_header: bytes) -> _Found:
    """A damaged run goes all the same. Its index says enough to stand in for its header."""
    try:
        origin = unpack_submission(stored_origin)
    except Damaged:
        origin = Submission(expired.run, b"", "", b"")
    try:
        header = unpack_header(stored_header)
    except Damaged:
        header = Header(expired.term.state or "failed", expired.since, expired.since)
    return _Found(expired, origin, header)


def _drop(found: _Found, usual: float, step: Step) -> None:
    (run, _, term), origin, header = found
    record, batch = names.run_record(run), step.batch
    batch.drops.add(record)
    if header.journal:  # A retry always leaves one.
        batch.scores[names.RETRIED][record] = None
        batch.drops.add(names.journal_record(run))
    batch.released_owners.update((record, owner(origin.secret, header.round)))
    if term.state is None:
        return
    if term.state != "succeeded":
        batch.scores[names.STUCK][run] = None
    for tag in origin.tags:
        batch.scores[names.tag_index(tag, term.state)][record] = None
    until = archiving.protected_until(origin, header) if step.surroundings.archives else 0
    if origin.payload or header.irreversible:
        protection = max(usual, term.seconds) if origin.payload else min(usual, _RESEND_SECONDS)
        until = max(until, (header.ended or 0) + protection)
    if until > step.now:
        batch.puts[record] = archiving.tombstone(origin, header)
        batch.scores[names.TOMBSTONES][record] = until - usual


def _drop_stream(run: str, stored: bytes, step: Step) -> None:
    step.batch.drops.add(names.stream_record(run))
    with suppress(Unreadable):
        step.batch.released_owners.update(segment.owner(run) for segment in unpack_stream(stored).segments)


def _drop_mailbox(run: str, stored: bytes, step: Step) -> None:
    with suppress(Unreadable):
        step.batch.released_owners.update(message_owner(run, serial) for serial in unpack_mailbox(stored).with_blobs)


def _needed_by_parents(store: Store, found: list[_Found]) -> Iterator[str]:
    """The failed and the irreversible children of runs that may be retried.

    A retry goes on with those children. If they had been deleted, it would start them again from the beginning.
    """
    children = [origin for _, origin, header in found if origin.parent and (header.failure or header.irreversible)]
    parents = store.read([names.run_record(origin.parent) for origin in children], HEADER) if children else []
    return (child.run for child, parent in zip(children, parents, strict=True) if parent and _may_be_retried(parent))


def _needed_for_keys(store: Store, found: list[_Found]) -> Iterator[str]:
    """A run that has kept its key stays until it is settled, and a pointer for as long as the run that it points at.

    The pointer of a message doesn't, since a run that never ends may be sent any number.
    """
    yield from (origin.run for _, origin, header in found if header.key and header.key.state == "holding")
    pointers = {origin.run: header.served_by for _, origin, header in found if header.served_by and not origin.key}
    servers = store.read([names.run_record(run) for run in pointers.values()], HEADER) if pointers else []
    yield from (run for run, server in zip(pointers, servers, strict=True) if server)


def _may_be_retried(stored_header: bytes) -> bool:
    try:
        header = unpack_header(stored_header)
    except Unreadable as error:
        return isinstance(error, Newer)
    return not header.expired and header.state != "succeeded"
