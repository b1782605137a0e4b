"""What a supervised process tells its supervisor, in memory that they share."""

import mmap
import struct
import threading
import time
from typing import NamedTuple

_TIME = struct.Struct("d")
_THREAD = struct.Struct("Qdd")
_BEAT, _READY, _RETIRING, _WANTS_SPARE = 0, 8, 9, 10
_APP, _URL, _ERROR = slice(32, 4096), slice(4096, 12_288), slice(12_288, 40_960)
_THREADS = slice(_ERROR.stop, _ERROR.stop + 1024 * _THREAD.size)


class ThreadDeadlines(NamedTuple):
    """Of the attempts in one thread that have a timeout or are irreversible. Times are on the monotonic clock."""

    id: int
    earliest: float
    irreversible_until: float
    """The latest deadline of an irreversible attempt: infinite if one has no timeout, and 0 if there is none."""


class ProcessStatus:
    """Made before the fork. Neither side ever waits for the other, so it works while the child is frozen."""

    def __init__(self, *, is_spare: bool = False) -> None:
        self.is_spare = is_spare
        """Whether the process is there only to run suspects."""
        self._memory = mmap.mmap(-1, _THREADS.stop)
        self._deadlines: dict[int, dict[object, tuple[float, bool]]] = {}
        """By thread, then by attempt: its deadline, and whether it is irreversible."""
        self._rows: dict[int, int] = {}
        """By thread: where its deadlines are in the shared memory."""
        self._free_rows = list(range(_THREADS.start, _THREADS.stop, _THREAD.size))
        self._lock = threading.Lock()

    # In the child

    def name_app(self, name: str, url: str) -> None:
        self._write(_APP, name)
        self._write(_URL, url)

    def set_ready(self) -> None:
        self._memory[_READY] = 1

    def retire(self) -> None:
        """Ask to be replaced. The supervisor agrees by sending SIGTERM."""
        self._memory[_RETIRING] = 1

    def set_error(self, text: str) -> None:
        """Say why the process can't go on."""
        self._write(_ERROR, text)

    def beat(self) -> None:
        """Show that no action is keeping the GIL to itself."""
        self._put(_BEAT, _TIME.pack(time.monotonic()))

    def want_spare(self, wanted: bool) -> None:
        """Say whether suspects are waiting that this worker could run."""
        self._memory[_WANTS_SPARE] = wanted

    def add_attempt(self, attempt: object, thread: int, deadline: float, irreversible: bool) -> None:
        with self._lock:
            self._deadlines.setdefault(thread, {})[attempt] = deadline, irreversible
            self._write_deadlines(thread)

    def move_deadline(self, attempt: object, thread: int, deadline: float) -> None:
        with self._lock:
            if entry := self._deadlines.get(thread, {}).get(attempt):
                self._deadlines[thread][attempt] = deadline, entry[1]
                self._write_deadlines(thread)

    def remove_attempt(self, attempt: object, thread: int) -> None:
        with self._lock:
            if self._deadlines.get(thread, {}).pop(attempt, None):
                self._write_deadlines(thread)

    # In the supervisor

    @property
    def app_name(self) -> str:
        return self._read(_APP)

    @property
    def url(self) -> str:
        return self._read(_URL)

    @property
    def ready(self) -> bool:
        return bool(self._memory[_READY])

    @property
    def retiring(self) -> bool:
        return bool(self._memory[_RETIRING])

    @property
    def error(self) -> str:
        return self._read(_ERROR)

    @property
    def wants_spare(self) -> bool:
        return bool(self._memory[_WANTS_SPARE])

    @property
    def last_beat(self) -> float:
        return float(_TIME.unpack_from(self._memory, _BEAT)[0])

    @property
    def threads(self) -> list[ThreadDeadlines]:
        return [ThreadDeadlines(*row) for row in _THREAD.iter_unpack(self._memory[_THREADS]) if row[0]]

    def _write_deadlines(self, thread: int) -> None:
        if thread not in self._rows and self._free_rows:
            self._rows[thread] = self._free_rows.pop()
        if attempts := self._deadlines[thread].values():
            until = max((deadline for deadline, irreversible in attempts if irreversible), default=0.0)
            row = _THREAD.pack(thread, min(attempts)[0], until)
        else:
            row = bytes(_THREAD.size)
            del self._deadlines[thread]
        if at := self._rows.get(thread):
            self._put(at, row)
            if not attempts:
                self._free_rows.append(self._rows.pop(thread))

    def _put(self, at: int, data: bytes) -> None:
        # `pack_into` would clear the field first, which the reader might see.
        self._memory[at : at + len(data)] = data

    def _write(self, field: slice, text: str) -> None:
        room = field.stop - field.start
        self._memory[field] = text.encode(errors="backslashreplace")[-room:].ljust(room, b"\0")

    def _read(self, field: slice) -> str:
        return self._memory[field].rstrip(b"\0").decode(errors="replace")
