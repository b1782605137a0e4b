"""Which of a store's items move with its app, and to which shards of the target."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress

from headrace_broker.activity import COUNTED_UNTIL
from headrace_broker.batch import ORIGIN, ROUTES
from headrace_broker.history.backlog import SINCE
from headrace_broker.raw import Blob, BlobRef, Field, Item, Message, RawStore, Score, WaitingTask
from headrace_broker.shards.layout import IN_EVERY_SHARD, Layout
from headrace_core import names
from headrace_core.identity import schedule_owner
from headrace_core.messages import Request, SetSchedule, ToSchedule, ToSemaphore, unpack_event, unpack_submission
from headrace_core.packing import Unreadable
from headrace_core.records import BACKLOG, SCHEDULE, unpack_schedule
from headrace_core.records.mailboxes import sender_owner

_STAY_BEHIND = frozenset({names.GROWTH, names.FILED, names.SHARD_MARKS, ROUTES})
"""Records about the old server and its last fleet. Schedulers write them afresh."""


def held(raw: RawStore) -> Iterator[Item]:
    return (item for item in raw.items() if not (type(item) is Field and item.record in _STAY_BEHIND))


class Placing:
    """Most items name the run or the coordinator that they live with. The others name only a secret or a ticket.

    For those, this first reads the source, and notes in a temporary file which shard has each secret and ticket.
    """

    def __init__(self, source: RawStore, shards: int) -> None:
        self._source = source
        self._layout = Layout(shards)
        self._homes = sqlite3.connect("")
        self._homes.execute("CREATE TABLE homes (clue TEXT PRIMARY KEY, shard INTEGER) WITHOUT ROWID")
        if shards > 1:
            found = ((clue, self._shard(item)) for item in held(source) for clue in _clues(item))
            self._homes.executemany("INSERT OR REPLACE INTO homes VALUES (?, ?)", found)

    def __iter__(self) -> Iterator[tuple[Item, Sequence[int]]]:
        """Each pass reads the source again."""
        every = range(self._layout.count)
        for item in held(self._source):
            yield item, every if len(every) == 1 or _is_in_every_shard(item) else [self._shard(item)]

    def close(self) -> None:
        self._homes.close()

    def _shard(self, item: Item) -> int:
        """An item that belongs to the app as a whole goes to shard 0."""
        layout = self._layout
        match item:
            case Field(names.PARKED, _, data) | Message(_, data):
                number = layout.of_message(data)
            case Field(names.FORMAT_1_SCHEDULES, schedule, _):
                number = layout.of_name(schedule)
            case Field(record, field, _):
                number = _either(layout.of_field(record, field), self._of_record(record))
            case Score(index, ticket, _) if index.startswith(names.held("")):
                number = self._home(ticket)
            case Score(index, member, _):
                number = _either(layout.of_member(index, member), self._of_record(member.rpartition(" ")[2]))
            case WaitingTask(_, id, _, _):
                number = layout.of_task(id)
            case BlobRef(owner, _):
                number = _either(layout.of_owner(owner), self._of_owner(owner))
            case Blob(digest):
                number = layout.of_digest(digest)
        return number or 0

    def _of_record(self, record: str) -> int | None:
        """For the records that a run's scheduler keeps beside it."""
        name = record.partition(":")[2]
        if record == names.round_record(name):
            return self._of_owner(name)
        with suppress(ValueError):
            return self._layout.of_task(bytes.fromhex(name)) if record == names.restore_record(name) else None
        return None

    def _of_owner(self, owner: str) -> int | None:
        """A round's owner is its run's secret, a slash and a number, so the part before the slash is tried too."""
        return _either(self._home(owner), self._home(owner.partition("/")[0]))

    def _home(self, clue: str) -> int | None:
        found = self._homes.execute("SELECT shard FROM homes WHERE clue = ?", [clue]).fetchone()
        return int(found[0]) if found else None


def _is_in_every_shard(item: Item) -> bool:
    if type(item) is Score:
        return item.name in IN_EVERY_SHARD
    return type(item) is Field and (
        item.record == names.STORE_IDS or item[:2] in ((names.HISTORY, SINCE), COUNTED_UNTIL)
    )


def _clues(item: Item) -> Iterator[str]:
    """The names by which other items refer to what this one is part of."""
    with suppress(Unreadable):  # It moves as it is, and its scheduler will deal with it.
        match item:
            case Message(_, data):
                yield from _owners_in_event(data)
            case Field(record, ticket, _) if record.startswith(ToSemaphore.prefix):
                yield ticket
            case Field(record, field, data) if record.startswith(ToSchedule.prefix) and field == SCHEDULE:
                if template := unpack_schedule(data).template:
                    yield schedule_owner(template.secret)
            case Field(record, field, data) if record.startswith(names.run_record("")):
                if field == ORIGIN:
                    yield unpack_submission(data).secret.hex()
                elif field.startswith(BACKLOG):
                    yield from _owners_in_event(data)


def _owners_in_event(data: bytes) -> Iterator[str]:
    event = unpack_event(data)
    if isinstance(event, Request):
        yield sender_owner(event.id)
    elif isinstance(event, SetSchedule) and event.definition.template:
        yield schedule_owner(event.definition.template.secret)


def _either(first: int | None, second: int | None) -> int | None:
    return second if first is None else first
