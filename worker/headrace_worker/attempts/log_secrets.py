"""The secrets that an action's own log lines must lose."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from headrace_broker.blobs import Blobs
from headrace_broker.run_secrets import RunSecrets
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.messages import Task
from headrace_core.values import Codec
from headrace_core.values.display.masking import secrets_in

_REST_SECONDS = 30.0
"""How long the store is left alone after it has failed to answer, since each try holds up a log line."""

_codec = Codec(lenient=True)


def in_arguments(task: Task, large: object, named: bool = False) -> Iterator[str]:
    """Small ones are decoded anew, in case the action has changed them. `large` is what the action was given."""
    with suppress(HeadraceError):  # A merge or a check has no such arguments.
        for data in filter(None, (task.arguments, task.result)):
            yield from secrets_in(_codec.decode(data, lambda _: _codec.encode(None)), named)
    with suppress(RuntimeError):  # The action is changing them in another thread.
        yield from secrets_in(large, named)


class GivenSecrets:
    """Looks up those of a task's run, or of a batch's callers, and of their ancestors. Threads may share it."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._rests_until = -math.inf
        self._pid = os.getpid()

    def of(self, task: Task) -> set[str] | None:
        """`None` if they can't all be known now. A forked process must leave its parent's connections alone."""
        if os.getpid() != self._pid or time.monotonic() < self._rests_until:
            return None
        runs, reader = task.batch or (task.run,), RunSecrets(self._blobs.store, self._blobs)
        try:
            found = reader.in_lineages(runs)
            return found if all(map(reader.knows_all, runs)) else None
        except HeadraceError as error:
            if is_outage(error):
                self._rests_until = time.monotonic() + _REST_SECONDS
            return None
