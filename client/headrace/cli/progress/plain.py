"""A run's progress in a log or a pipe."""

import time

from headrace.cli.output import note
from headrace.cli.progress.report import View
from headrace.cli.target import Target

_LINE_SECONDS = 5.0
_GRACE_SECONDS = 0.5
"""A wait shorter than this is not mentioned."""


class PlainDisplay:
    """A line when an action's nodes have ended or a wait begins, and now and then one for those under way."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._said: set[str] = set()
        self._began = self._spoke = time.monotonic()

    def update(self, view: View) -> None:
        now = time.monotonic()
        due = now - self._spoke > _LINE_SECONDS
        self._spoke = now if due else self._spoke
        self._say([f"Run {view.status.id} of {view.status.flow}", *self._tallies(view, due)])
        if now - self._began > _GRACE_SECONDS:
            self._say(view.waits(self._target))

    def close(self, view: View | None) -> None:
        if view and self._said:
            self._say(self._tallies(view, under_way=False))

    def _tallies(self, view: View, under_way: bool) -> list[str]:
        states = ("succeeded", "cached", "failed", *("running", "queued") * under_way)
        return [
            f"  {tally.name}: {tally.done:,}/{tally.total:,}" + (f" ({tally.detail})" if tally.detail else "")
            for tally in view.tallies()
            if tally.state in states
        ]

    def _say(self, lines: list[str]) -> None:
        for line in lines:
            if line not in self._said:
                self._said.add(line)
                note(line)
