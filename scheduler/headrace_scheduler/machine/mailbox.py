"""One run's unread messages, the receives that wait for them, and the ids that it has delivered.

`delivering.py` puts messages in, `kinds/receive.py` takes them out, and `keys/sends.py` passes them to a successor.
"""

from bisect import insort
from collections import OrderedDict, deque
from collections.abc import Mapping
from hashlib import blake2b
from itertools import zip_longest
from operator import attrgetter

from headrace_broker.batch import Batch
from headrace_core import names
from headrace_core.flow.graph import Graph, Receive
from headrace_core.messages import Message
from headrace_core.messages.keys import MessagePage
from headrace_core.packing import pack
from headrace_core.records import ReceiveRecord
from headrace_core.records.mailboxes import (
    CONTENTS,
    IDS,
    MAILBOX,
    MESSAGE,
    MailboxState,
    message_owner,
    unpack_mailbox,
    unread_in,
)
from headrace_core.values import blobs_in
from headrace_scheduler.machine.cells import Cell

ReceiveCell = Cell[Receive, ReceiveRecord]

REMEMBERED_IDS = 100_000
_IDS_PER_FIELD = 64
_DIGEST_BYTES = 12
_CONTENT_BYTES = 4

_serial = attrgetter("serial")


class Mailbox:
    def __init__(self, fields: Mapping[str, bytes]) -> None:
        self._saved = fields.get(MAILBOX) or pack(MailboxState())
        self.state = unpack_mailbox(self._saved)
        self.unread: dict[str, deque[Message]] = {}
        """By name, oldest first. It lacks those in `state.pages`, which `count` and `size` include."""
        self.count = sum(page.count for page in self.state.pages)
        self.size = sum(page.size for page in self.state.pages)
        self._changed: dict[int, Message | None] = {}
        for message in unread_in(fields):
            self.put(message)
        self._changed.clear()
        self._ids = {int(name[len(IDS) :]): data for name, data in fields.items() if name.startswith(IDS)}
        self._contents = {field: fields.get(f"{CONTENTS}{field}", b"") for field in self._ids}
        self._known: dict[bytes, bytes] = {}
        """By the digest of each id, that of its message."""
        for field, data in self._ids.items():
            contents = _digests_in(self._contents[field], _CONTENT_BYTES)
            self._known.update(zip_longest(_digests_in(data)[::-1], contents[::-1], fillvalue=b""))
        self._changed_ids: set[int] = set()
        self.has_news = self.state.accepted > 0
        """A message may have come whose moves are still to be made."""
        self.begin_round()

    def begin_round(self) -> None:
        self.lines: dict[str, OrderedDict[ReceiveCell, None]] = {}
        """By name, the receives that wait, in the order of their turns."""
        self.misfits: set[tuple[int, str]] = set()
        """The serial numbers of messages, each with a schema that it has been found not to have."""
        self._types: dict[str, dict[str, int]] = {}
        self._scanned = 0

    @property
    def weight(self) -> int:
        """How slow it is to load, in cells."""
        return self.count + len(self._known) // 8 + self.size // 4096

    @property
    def keeps_key(self) -> bool:
        """Whether its run must stay the holder of its key after it has ended, to hand over or to be retried."""
        return self.state.keyed and (self.count > 0 or self.state.held_until is not None)

    @property
    def is_passed_over(self) -> bool:
        """Whether it has only inherited messages, of which the run's receives have wanted none."""
        untouched = self.state.untouched
        return (
            self.state.listened and untouched > 0 and all(each[-1].serial < untouched for each in self.unread.values())
        )

    def note_wanted(self, name: str, schema: str) -> None:
        """A receive leaves its line. If an inherited message would have suited it, those no longer count as unwanted.

        The receive may have lost a race before it got to that message.
        """
        if untouched := self.state.untouched:
            inherited = (message for message in self.unread.get(name, ()) if message.serial < untouched)
            if self.page_before(name, None) or any((each.serial, schema) not in self.misfits for each in inherited):
                self.state.untouched = 0

    def types(self, graph: Graph, name: str) -> dict[str, int]:
        """For each schema under which the round receives `name`, the last such node. The graph may have grown."""
        for index in range(self._scanned, len(graph.nodes)):
            if isinstance(op := graph.nodes[index].op, Receive):
                self._types.setdefault(op.name, {})[op.schema] = index
        self._scanned = len(graph.nodes)
        return self._types.get(name, {})

    def has(self, name: str) -> bool:
        return name in self.unread or self.page_before(name, None) is not None

    def page_before(self, name: str, message: Message | None) -> MessagePage | None:
        """The first page that may have an older message of that name, or with `None` any."""
        page = next((page for page in self.state.pages if name in page.names), None)
        return page if page and (message is None or page.first < message.serial) else None

    def put_page(self, page: MessagePage) -> None:
        insort(self.state.pages, page, key=attrgetter("first"))
        self.count += page.count
        self.size += page.size

    def remove_page(self, page: MessagePage) -> None:
        self.state.pages.remove(page)
        self.count -= page.count
        self.size -= page.size

    def append(self, message: Message, now: float) -> None:
        self.put(Message(message.name, message.value, message.id, message.sent or now, self.state.accepted))
        self.state.accepted += 1
        self.has_news = True

    def put(self, message: Message) -> None:
        """Add a message at the place that its serial number gives it."""
        queue = self.unread.setdefault(message.name, deque())
        if queue and queue[-1].serial > message.serial:
            insort(queue, message, key=_serial)
        else:
            queue.append(message)
        self._changed[message.serial] = message
        self.count += 1
        self.size += len(message.value)

    def remove(self, message: Message) -> None:
        self.unread[message.name].remove(message)
        if not self.unread[message.name]:
            del self.unread[message.name]
        self._changed[message.serial] = None
        self.count -= 1
        self.size -= len(message.value)

    def unpaged(self) -> list[Message]:
        """Oldest first."""
        return sorted((message for queue in self.unread.values() for message in queue), key=_serial)

    def has_delivered(self, id: str) -> bool:
        return _digest(id) in self._known

    def is_repeat(self, id: str, content: str) -> bool:
        return _digest(content).startswith(self._known[_digest(id)])

    def remember(self, id: str, content: str) -> None:
        field = self.state.ids // _IDS_PER_FIELD
        self._ids[field] = self._ids.get(field, b"") + _digest(id)
        self._known[_digest(id)] = said = _digest(content)[:_CONTENT_BYTES]
        self._contents[field] = self._contents.get(field, b"") + said
        self._changed_ids.add(field)
        self.state.ids += 1
        if forgotten := self._ids.pop(oldest := field - REMEMBERED_IDS // _IDS_PER_FIELD - 2, b""):
            del self._contents[oldest]
            for digest in _digests_in(forgotten):
                self._known.pop(digest, None)
            self._changed_ids.add(oldest)

    def save(self, run: str, batch: Batch) -> None:
        fields, with_blobs = batch.puts[names.run_record(run)], self.state.with_blobs
        for serial, message in self._changed.items():
            fields[f"{MESSAGE}{serial}"] = pack(message) if message else None
            if message and (blobs := blobs_in(message.value)):
                batch.blob_refs[message_owner(run, serial)].update(digest for digest, _ in blobs)
                with_blobs.add(serial)
            elif serial in with_blobs:
                batch.released_owners.add(message_owner(run, serial))
                with_blobs.remove(serial)
        fields.update((f"{IDS}{field}", self._ids.get(field)) for field in self._changed_ids)
        fields.update((f"{CONTENTS}{field}", self._contents.get(field)) for field in self._changed_ids)
        self._changed.clear()
        self._changed_ids.clear()
        if (packed := pack(self.state)) != self._saved:
            fields[MAILBOX] = self._saved = packed


def _digests_in(field: bytes, size: int = _DIGEST_BYTES) -> list[bytes]:
    return [field[at : at + size] for at in range(0, len(field), size)]


def _digest(id: str) -> bytes:
    return blake2b(id.encode(), digest_size=_DIGEST_BYTES).digest()
