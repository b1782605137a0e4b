"""The events that a run can't take yet. They have left the inbox, so the run's record keeps them, in order."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping

from headrace_core.records import BACKLOG


class Backlog:
    def __init__(self, fields: Mapping[str, bytes]) -> None:
        stored = sorted((int(name[1:]), data) for name, data in fields.items() if name.startswith(BACKLOG))
        self.events = OrderedDict(stored)
        """By serial number."""
        self._unseen = stored[0][0] if stored else 0
        self._unsaved = self._end = stored[-1][0] + 1 if stored else 0
        self._removed: list[int] = []
        self.joins: OrderedDict[str, int] = OrderedDict()
        """For `keys/expected.py`: the serial numbers of the messages by key that it has seen here, by their starts."""
        self.pongs: set[str] = set()
        """Likewise, the starts whose `Pong` it has seen."""
        self.ping_at = 0.0
        """Likewise, when to send a ping again."""

    @property
    def first(self) -> int:
        return next(iter(self.events))

    def append(self, data: bytes) -> None:
        self.events[self._end] = data
        self._end += 1

    def remove(self, serial: int) -> None:
        del self.events[serial]
        if serial < self._unsaved:
            self._removed.append(serial)

    def unseen(self) -> Iterator[tuple[int, bytes]]:
        """The events that no earlier call has given."""
        serials, self._unseen = range(self._unseen, self._end), self._end
        return self._among(serials)

    def save(self, fields: dict[str, bytes | None]) -> None:
        fields.update((f"{BACKLOG}{serial}", None) for serial in self._removed)
        fields.update((f"{BACKLOG}{serial}", data) for serial, data in self._among(range(self._unsaved, self._end)))
        self._removed, self._unsaved = [], self._end

    def _among(self, serials: range) -> Iterator[tuple[int, bytes]]:
        return ((serial, self.events[serial]) for serial in serials if serial in self.events)
