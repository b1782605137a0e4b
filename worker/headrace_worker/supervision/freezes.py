"""Whether to kill a worker that is frozen: one of its threads keeps the GIL, and an attempt is past its timeout.

The thread with the GIL needn't be the late attempt's. Killing the process loses every attempt in it, and leaves an
irreversible one with an unknown outcome, so the supervisor first looks at which threads are using the processor.
"""

import math
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from headrace_worker.supervision.status import ThreadDeadlines

FROZEN_SECONDS = 5.0
"""How long a freeze lasts before the process is replaced. It is killed then too, if nothing speaks for waiting."""
BESIDE_IRREVERSIBLE_SECONDS = 30.0
_IN_DOUBT_SECONDS = 600.0
_BUSY_SHARE = 0.1


class Freeze:
    """Follows one freeze, from when it is noticed."""

    def __init__(self, pid: int, now: float) -> None:
        self._pid = pid
        self._sampled_at = now
        self._used = _processor_times(pid)
        self._busy: set[int] | None = None

    def patience(self, threads: Collection[ThreadDeadlines], now: float) -> float:
        """How many seconds the freeze may last in all."""
        if (passed := now - self._sampled_at) >= FROZEN_SECONDS / 2:
            before, self._used, self._sampled_at = self._used, _processor_times(self._pid), now
            self._busy = {id for id, used in self._used.items() if used - before.get(id, 0) > _BUSY_SHARE * passed}
        if self._busy is None:
            return math.inf
        late = {thread.id for thread in threads if thread.earliest < now}
        irreversible = {thread.id for thread in threads if thread.irreversible_until > now}
        if self._busy & (irreversible - late):
            return math.inf
        if self._busy & (late - irreversible):
            return BESIDE_IRREVERSIBLE_SECONDS if irreversible else FROZEN_SECONDS
        return _IN_DOUBT_SECONDS if self._busy or irreversible else FROZEN_SECONDS


def _processor_times(pid: int) -> dict[int, float]:
    """The seconds that each thread has used, by its native id. Empty on a system without `/proc`."""
    used = {}
    with suppress(OSError):
        for stat in Path(f"/proc/{pid}/task").glob("*/stat"):
            user, system = stat.read_bytes().rpartition(b")")[2].split()[11:13]
            used[int(stat.parent.name)] = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return used
