"""A run's stream on standard error, one item to a line."""

import json
from functools import cached_property

from headrace.cli.output import note
from headrace.runs.masked import MaskedRun
from headrace.runs.stream import StreamItem, StreamReader
from headrace.store.connection import Connection
from headrace_core.errors import HeadraceError
from headrace_core.values import to_json
from headrace_core.values.display.masking import Masker

_PAGES_AT_A_TIME = 20
"""So that a run which emits faster than this prints can't hold up the rest of the display, or a timeout."""


class StreamPrinter:
    def __init__(self, connection: Connection, run: str) -> None:
        self._connection = connection
        self._run = run
        self._reader = StreamReader(connection, run, None)

    def print_some(self) -> bool:
        """Tells whether there may be more already. The run is followed to its end even if its stream can't be."""
        try:
            for _ in range(_PAGES_AT_A_TIME):
                if not (items := self._reader.read()):
                    return False
                note("\n".join(self._line(item) for item in items if isinstance(item, StreamItem)))
        except HeadraceError as error:
            if error.code != "stream_trimmed":
                return False
            note(f"(The stream is full, so its items before {error.data['oldest']:,} have been dropped.)")
        return True

    @cached_property
    def _masker(self) -> Masker:
        return MaskedRun.of(self._connection, self._run).masker

    def _line(self, item: StreamItem) -> str:
        shown = self._masker.data(to_json(item.value))
        text = shown.removesuffix("\n") if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
        return f"{item.node.removeprefix('root.')}{f' (attempt {item.attempt})' * (item.attempt > 1)} | {text}"
