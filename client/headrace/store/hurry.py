"""Telling workers that a caller now waits for its streak of starts, so that they stop letting those tasks gather."""

from contextlib import suppress

from headrace_broker.batch import Batch
from headrace_broker.store import Store
from headrace_core.errors import HeadraceError


class Hurry:
    def __init__(self) -> None:
        self.subqueues: set[str] = set()
        """Those that a streak has gone to since their workers were last told."""

    def send(self, store: Store) -> None:
        if self.subqueues:
            subqueues, self.subqueues = self.subqueues, set()
            with suppress(HeadraceError):  # A linger soon ends by itself.
                store.write(Batch(hurried=[*subqueues]))
