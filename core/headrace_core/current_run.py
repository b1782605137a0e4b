"""Which run's code a scheduler is in, kept where a watcher in another thread or process can read it."""

import mmap
import struct

_HEAD = struct.Struct("QH")

_BYTES = 4096
HANG_SECONDS = 10.0
"""A body, `apply` function or key function that runs this long fails its run."""
STRIKES = 3
"""A run fails once this many schedulers have died in its code. A hang counts as all of them."""


class CurrentRun:
    def __init__(self, memory: mmap.mmap | None = None) -> None:
        self._memory = mmap.mmap(-1, _BYTES) if memory is None else memory
        self._visits = 0

    def enter(self, run: str) -> None:
        name = run.encode()
        self._visits += 1
        self._memory[: _HEAD.size + len(name)] = _HEAD.pack(self._visits, len(name)) + name

    def leave(self) -> None:
        _HEAD.pack_into(self._memory, 0, 0, 0)

    def read(self) -> tuple[int, str] | None:
        """A number that changes with each `enter`, and the run. `None` outside users' code."""
        visit, length = _HEAD.unpack_from(self._memory)
        return (visit, self._memory[_HEAD.size : _HEAD.size + length].decode(errors="replace")) if visit else None
