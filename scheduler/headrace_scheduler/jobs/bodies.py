"""Keeps async bodies in memory while their runs move, and replays them when they aren't."""

import sys
from collections.abc import Callable, Container, Iterable
from typing import Any, cast

from msgspec import Struct

from headrace_core.errors import HeadraceError, is_outage
from headrace_core.flow.awaiting.drift import Diverged
from headrace_core.flow.awaiting.interpreter import Interpreter, Setting
from headrace_core.flow.awaiting.unloading import Loaded, unload_abandoned
from headrace_core.flow.graph import Body, Graph
from headrace_core.flow.planning.pinning import UNREADABLE
from headrace_core.flow.turns import Cue, Turn
from headrace_core.values.wire import array_header
from headrace_scheduler.jobs.guard_search import GuardSearch
from headrace_scheduler.machine.instructions import Drift, Resumed, Script

_REPLAYED_PER_JOB = 20_000
"""So that a long replay isn't taken for a body that hangs."""
_SMALL = 64
"""Results of no more bytes are decoded together, as one list. They can't nest too deep for that."""


class Player(Struct):
    """Plays one script, for one job. The job may be dropped at any `decode` or `load`, and begun again."""

    _script: Script
    _copies: dict[int, Any]
    """The script's loaded bodies. They are held here too, so that they aren't unwound while this job uses them."""
    _flows: Container[str]
    _setting: Callable[[], Setting]
    _decode: Callable[[bytes], Any]
    _load: Callable[[str, bytes], bytes]

    def resume(self, cues: list[Cue], graph: Graph) -> Resumed:
        unload_abandoned()
        with self._script.lock:
            if not (interpreter := self._caught_up(0)):
                return Resumed([], [])
            return self._take(interpreter, cues, graph)

    def resume_twice(self, cues: list[Cue], graph: Graph, mistakes: dict[str, Drift], run: str) -> Resumed:
        """A second copy of the bodies replays each turn as soon as the first has taken it.

        A run that fails that check goes on failing it, or a body that tosses a coin would pass in the end.
        """
        if run in mistakes:
            raise mistakes[run]
        unload_abandoned()
        with self._script.lock:
            if not ((interpreter := self._caught_up(0)) and (twin := self._caught_up(1))):
                return Resumed([], [])
            copies = [self._values(cue) for cue in cues]
            answer = self._take(interpreter, cues, graph)
            try:
                self._check(twin, zip(cues, copies, answer.turns, strict=False), len(graph.nodes))
            except Drift as drift:
                raise mistakes.setdefault(run, drift) from None
            return answer

    def functions(self) -> dict[str, dict[str, Any]]:
        """What the bodies have captured, as `Builder.code`."""
        unload_abandoned()
        with self._script.lock:
            return cast(Interpreter, self._caught_up(0, sys.maxsize)).recorder.code

    def _caught_up(self, copy: int, most: int = _REPLAYED_PER_JOB) -> Interpreter | None:
        """One copy of the bodies, if so many turns get it to the end of the script."""
        if copy not in self._copies:
            self._copies[copy] = self._new_copy(GuardSearch())
        while True:
            loaded, search = self._copies[copy]
            interpreter: Interpreter = loaded.interpreter
            if (began := interpreter.loop.turn) >= len(self._script.lines):
                return interpreter
            if most <= 0:
                return None
            try:
                self._replay_lines(interpreter, most)
            except Diverged as diverged:
                if furthest := search.advance(diverged, interpreter.recorder.unmarked):
                    raise self._drift(furthest) from None
                self._copies[copy] = self._new_copy(search)
            most -= interpreter.loop.turn - began

    def _new_copy(self, search: GuardSearch) -> tuple[Loaded, GuardSearch]:
        loaded = Loaded(self._setting())
        loaded.interpreter.recorder.assumed = search.assumed
        return loaded, search

    def _replay_lines(self, interpreter: Interpreter, most: int) -> None:
        script, loop = self._script, interpreter.loop
        with loop:
            for cue, turn in script.lines[loop.turn : loop.turn + most]:
                try:
                    value = self._values(cue)
                except HeadraceError as error:
                    if is_outage(error):
                        raise
                    raise Drift(f"{UNREADABLE}{error}", loop.turn) from None
                self._replay(interpreter, cue, value, script.firsts.get(loop.turn, 0), turn)

    def _check(self, twin: Interpreter, taken: Iterable[tuple[Cue, list[object], Turn]], first: int) -> None:
        with twin.loop:
            for cue, value, turn in taken:
                try:
                    self._replay(twin, cue, value, first, turn)
                except Diverged as diverged:
                    raise self._drift(diverged) from None
                first += len(turn.nodes)

    def _replay(self, interpreter: Interpreter, cue: Cue, value: list[object], first: int, turn: Turn) -> None:
        def load(digest: str) -> bytes:
            return self._load(digest, b"".join(part for node in turn.nodes for part in node.parts))

        interpreter.replay(cue, value, first, turn, load)

    def _drift(self, diverged: Diverged) -> Drift:
        self._script.unload()
        return Drift(diverged.note, diverged.turn, diverged.summary)

    def _take(self, interpreter: Interpreter, cues: list[Cue], graph: Graph) -> Resumed:
        decoded = [*map(self._values, cues)]
        turns: list[Turn] = []
        contents: list[bytes] = []
        first = before = len(graph.nodes)
        cancelled: set[int] | None = None
        with interpreter.loop:
            for place, cue in enumerate(cues):
                if cancelled and cue.event not in ("begin", "cancel") and cancelled & {cue.subject, *cue.also}:
                    break  # the run must first undo that await, and will then say how it ended
                turns.append(turn := interpreter.take(cue, decoded[place], first, contents))
                if turn.cancels:
                    cancelled = cancelled or set()
                    cancelled.update(turn.cancels)
                first += len(turn.nodes)
        return Resumed(turns, contents, first - before)

    def _values(self, cue: Cue) -> list[object]:
        if cue.node and (flow := cast(Body, cue.node.op).flow) and flow not in self._flows:
            raise Drift
        values = cue.values
        if not cue.also:
            return [self._decode(values[0]) if values[0] else None]
        if max(map(len, values)) <= _SMALL:
            return cast(list[object], self._decode(b"".join([array_header(len(values)), *values])))
        return [*map(self._decode, values)]
