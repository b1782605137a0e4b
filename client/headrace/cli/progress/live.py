"""A run's progress on a terminal."""

import time
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from headrace.cli.output import elapsed, one_line
from headrace.cli.progress.report import Tally, View
from headrace.cli.target import Target

_MARKS = {
    "succeeded": ("✓", "green"),
    "cached": ("✓", "magenta"),
    "failed": ("✗", "red"),
    "waiting": ("◆", "yellow"),
    "cancelled": ("✗", "dim"),
    "pending": ("·", "dim"),
    "skipped": ("-", "dim"),
}
_ACTIVE = ("failed", "running", "queued", "waiting")


class LiveDisplay:
    """It is erased at the end, and its last state is printed in its place."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._spinner = Spinner("dots", style="cyan")
        self._began = time.monotonic()
        self._title = Text()
        self._body: list[RenderableType] = []
        self._live = Live(console=self._console, get_renderable=self._frame, transient=True, refresh_per_second=10)

    def update(self, view: View) -> None:
        status = view.status
        round = f"  round {status.round:,}" if status.round > 1 else ""
        self._title = Text.assemble((one_line(status.flow), "bold"), (f"  {one_line(status.id)}{round}", "dim"))
        self._body = [self._table(view), *self._waits(view)]
        self._live.start(refresh=True)

    def close(self, view: View | None) -> None:
        self._live.stop()
        if view and view.tallies():
            self._console.print(self._table(view))

    def _frame(self) -> RenderableType:
        seconds = time.monotonic() - self._began
        return Group(self._title + Text(f"  {elapsed(seconds)}" if seconds >= 1 else "", "dim"), *self._body)

    def _waits(self, view: View) -> Iterator[Text]:
        for wait in view.waits(self._target):
            what, newline, remedy = wait.partition("\n")
            yield Text.assemble((what, "yellow"), newline, remedy)

    def _table(self, view: View) -> Table:
        tallies, room = view.tallies(), max(self._console.height - 10, 5)
        kept = {id(tally) for tally in sorted(tallies, key=lambda tally: tally.state not in _ACTIVE)[:room]}
        table = Table.grid(padding=(0, 1))
        table.add_column(width=1)
        table.add_column(no_wrap=True, max_width=32)
        table.add_column()
        table.add_column(no_wrap=True, justify="right")
        table.add_column(no_wrap=True)
        for tally in tallies:
            if id(tally) in kept:
                table.add_row(*self._row(tally))
        if len(tallies) > room:
            table.add_row("", Text(f"and {len(tallies) - room:,} more", "dim"))
        return table

    def _row(self, tally: Tally) -> list[RenderableType]:
        mark, colour = _MARKS.get(tally.state, ("", "cyan"))
        bar = ProgressBar(
            tally.total or 1,
            tally.done + tally.partly,
            width=max(min(self._console.width // 4, 30), 5),
            complete_style=colour,
            finished_style=colour,
        )
        return [
            Text(mark, colour) if mark else self._spinner,
            Text(tally.name + " ", "dim" if colour == "dim" else ""),
            bar,
            Text(f" {tally.done:,}/{tally.total:,}" if tally.total else ""),
            Text(" " + tally.detail, "dim"),
        ]
