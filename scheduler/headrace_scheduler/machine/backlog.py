"""The events that a run can't take yet. They have left the inbox, so the run's record keeps them, in order."""

from collections import deque
from collections.abc import Mapping

from headrace_core.records import BACKLOG


class Backlog:
    def __init__(self, fields: Mapping[str, bytes]) -> None:
        stored = sorted((int(name[1:]), data) for name, data in fields.items() if name.startswith(BACKLOG))
        self.events = deque(data for _, data in stored)
        self._first = stored[0][0] if stored else 0
        """The serial number of the first of `events`."""
        self._saved = range(self._first, self._first + len(stored))

    def remove_first(self) -> None:
        self.events.popleft()
        self._first += 1

    def save(self, fields: dict[str, bytes | None]) -> None:
        now = range(self._first, self._first + len(self.events))
        for serial in range(self._saved.start, min(self._saved.stop, now.start)):
            fields[f"{BACKLOG}{serial}"] = None
        for serial in range(max(self._saved.stop, now.start), now.stop):
            fields[f"{BACKLOG}{serial}"] = self.events[serial - now.start]
        self._saved = now
