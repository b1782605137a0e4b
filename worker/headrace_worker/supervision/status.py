"""What a supervised process tells its supervisor, in memory that they share."""

import mmap
import struct
import threading
import time

_TIME = struct.Struct("d")
_DEADLINE, _BEAT, _READY, _RETIRING = 0, 8, 16, 17
_APP, _ERROR = slice(32, 4096), slice(4096, 32_768)


class ProcessStatus:
    """Made before the fork. The child writes and the supervisor reads, so neither ever waits for the other."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _ERROR.stop)
        self._deadlines: dict[object, float] = {}
        self._lock = threading.Lock()

    # In the child

    def name_app(self, name: str) -> None:
        self._write(_APP, name)

    def set_ready(self) -> None:
        self._memory[_READY] = 1

    def retire(self) -> None:
        """Ask for a replacement now. This process exits when it has drained."""
        self._memory[_RETIRING] = 1

    def set_error(self, text: str) -> None:
        """Say why the process can't go on."""
        self._write(_ERROR, text)

    def beat(self) -> None:
        """Show that no action is keeping the GIL to itself."""
        self._write_time(_BEAT, time.monotonic())

    def set_deadline(self, attempt: object, deadline: float | None) -> None:
        with self._lock:
            if deadline is None:
                self._deadlines.pop(attempt, None)
            else:
                self._deadlines[attempt] = deadline
            self._write_time(_DEADLINE, min(self._deadlines.values(), default=0.0))

    # In the supervisor

    @property
    def app_name(self) -> str:
        return self._read(_APP)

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
    def overdue(self) -> float:
        """For how many seconds an attempt has been past its timeout while the process couldn't interrupt it."""
        (deadline,), (beat,) = _TIME.unpack_from(self._memory, _DEADLINE), _TIME.unpack_from(self._memory, _BEAT)
        return time.monotonic() - float(max(deadline, beat)) if deadline else 0.0

    def _write_time(self, at: int, when: float) -> None:
        # `pack_into` would clear the field first, which the reader might see.
        self._memory[at : at + _TIME.size] = _TIME.pack(when)

    def _write(self, field: slice, text: str) -> None:
        room = field.stop - field.start
        self._memory[field] = text.encode(errors="backslashreplace")[-room:].ljust(room, b"\0")

    def _read(self, field: slice) -> str:
        return self._memory[field].rstrip(b"\0").decode(errors="replace")
