"""The packets that one shard keeps for another until it has their receipt."""

from headrace_broker.batch import Batch
from headrace_broker.shards.packets import outbox
from headrace_broker.store import Store

WINDOW = 128
WINDOW_BYTES = 8 << 20
"""The most that is on its way to one shard without a receipt."""


class Outbox:
    """It remembers which packets are the oldest, so it reads the store only after a restart, a loss or a backlog.

    The caller commits each batch before it calls `after`.
    """

    def __init__(self, store: Store, to: int, newest: int = 0) -> None:
        """`newest` is the id of the last packet, if the store already has some."""
        self._store = store
        self._name = outbox(to)
        self.newest = newest
        self._window: dict[int, str] = {}
        """The fields of the oldest packets, by id and in order. A field is a packet's id and its size."""
        self._has_more = newest > 0
        """Whether the store may have packets beyond the window."""
        self._fresh: dict[str, bytes] = {}
        """By field, the contents of the packets that were added since `forget_contents`."""
        self._fill()

    @property
    def is_empty(self) -> bool:
        return not (self._window or self._has_more)

    def add(self, id: int, contents: bytes, batch: Batch) -> None:
        field = f"{id} {len(contents)}"
        batch.puts[self._name][field], batch.scores[self._name][field] = contents, id
        self.newest, self._has_more = id, self._has_more or len(self._window) >= WINDOW
        if not self._has_more:
            self._window[id], self._fresh[field] = field, contents

    def clear(self, up_to: int, batch: Batch) -> bool:
        """Tells whether there was anything to clear."""
        fields = [self._window.pop(id) for id in list(self._window) if id <= up_to]
        for field in fields:
            batch.puts[self._name][field] = batch.scores[self._name][field] = None
        return bool(fields)

    def after(self, sent: int, *, oldest_only: bool) -> list[tuple[int, int, bytes | None]]:
        """The packets past `sent` that may be on their way now: the id before each or 0, its own, and its contents."""
        self._fill()
        room, previous, wanted = WINDOW_BYTES, 0, []
        for id, field in self._window.items():
            if room <= 0 or (oldest_only and previous):
                break
            if id > sent:
                wanted.append((previous, id, field))
            room, previous = room - int(field.partition(" ")[2]), id
        contents: dict[str, bytes | None] = {**self._fresh}
        if older := [field for _, _, field in wanted if field not in contents]:
            contents.update(zip(older, self._store.pick(self._name, older), strict=True))
        return [(previous, id, contents[field]) for previous, id, field in wanted]

    def forget_contents(self) -> None:
        self._fresh.clear()

    def _fill(self) -> None:
        """Packets past `newest` are those of a relay that has replaced this one, and may not be confirmed."""
        if self._has_more and (room := WINDOW - len(self._window)):
            found = self._store.scan(self._name, max(self._window, default=0) + 1, self.newest, room)
            self._window.update((int(id), field) for field, id in found)
            self._has_more = len(found) == room and max(self._window) < self.newest
