"""What a supervised process tells its supervisor, in memory that they share."""

import mmap
import struct

_DUE = struct.Struct("d")
_READY, _RETIRING, _COMPLAINT = 8, 9, 16
_BYTES = 32_768


class Tether:
    """Made before the fork. The child writes and the supervisor reads, so neither ever waits for the other."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _BYTES)

    @property
    def ready(self) -> bool:
        return bool(self._memory[_READY])

    def set_ready(self) -> None:
        self._memory[_READY] = 1

    @property
    def retiring(self) -> bool:
        return bool(self._memory[_RETIRING])

    def retire(self) -> None:
        """Ask for a replacement now. This process exits when it has drained."""
        self._memory[_RETIRING] = 1

    @property
    def due(self) -> float:
        """When, on the monotonic clock, the process has an attempt to interrupt; 0 for never.

        A process that can run its own housekeeping keeps moving this on. One whose action holds the GIL can't.
        """
        return float(_DUE.unpack_from(self._memory)[0])

    def expect(self, due: float) -> None:
        self._memory[: _DUE.size] = _DUE.pack(due)

    def expect_sooner(self, due: float) -> None:
        self.expect(min(self.due or due, due))

    @property
    def complaint(self) -> str:
        """Why the process couldn't go on."""
        return self._memory[_COMPLAINT:].rstrip(b"\0").decode(errors="replace")

    def complain(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")[_COMPLAINT - _BYTES :]
        self._memory[_COMPLAINT : _COMPLAINT + len(data)] = data
