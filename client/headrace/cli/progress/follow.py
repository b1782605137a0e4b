"""Waiting for a run, with its progress on standard error, and reporting how it ended."""

import math
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

import typer

from headrace.cli.output import note, show_value
from headrace.cli.progress.emitted import StreamPrinter
from headrace.cli.progress.plain import PlainDisplay
from headrace.cli.progress.report import View, failed_calls
from headrace.cli.target import Target
from headrace.client import Client
from headrace.errors import ResultTimeout, RunCancelled, RunFailed
from headrace.run import Run
from headrace.runs.drifted import DRIFT_SECONDS
from headrace.runs.masked import MaskedRun
from headrace.units import counted
from headrace_core.errors import HeadraceError
from headrace_core.messages import FINISHED
from headrace_core.plan.text import some
from headrace_core.records import Reason

_LOOK_SECONDS = 0.15
_LOOKING_SHARE = 0.05
"""The largest share of time spent reading the run. A large run is slow to read, and its worker may be this process."""


class Display(Protocol):
    def update(self, view: View) -> None: ...

    def close(self, view: View | None) -> None:
        """`view` is the run as it ended, if it has."""


@dataclass(frozen=True)
class Ending:
    view: View
    value: Any
    files: str | None
    failed_calls: str = ""

    def report(
        self, target: Target, as_json: bool, retried_at: datetime | None = None, edited: Collection[str] = ()
    ) -> None:
        """Call this after serving has stopped. Until then, standard output is redirected to standard error.

        `edited` names the actions whose code here differs from a worker's.
        """
        if self.view.status.state not in FINISHED:
            for line in (f"Run {self.view.status.id} can't go on with today's code.", *self.view.waits(target)):
                note(line)
            raise typer.Exit(1)
        succeeded = self.view.status.state == "succeeded"
        if succeeded:
            show_value(self.value, as_json)
        for line in filter(None, (self.failed_calls, *self.view.failure(target), self.files)):
            note(line)
        if edited and self.view.status.state == "failed":
            where = some([f"`{name}`" for name in sorted(edited)])
            note(f"A worker had other code for {where}. If you have edited it, restart the workers before you retry.")
        note(self.view.summary(retried_at))
        if not succeeded:
            raise typer.Exit(1)


def follow(
    target: Target,
    client: Client,
    run: Run[Any],
    timeout: float | None = None,
    quiet: bool = False,
    drift: float = math.inf,
) -> View:
    """The run as it ended, or as it is once it has waited `drift` seconds for the code that it was planned with."""
    give_up = math.inf
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    display, pause, view = None if quiet else _display(target), _LOOK_SECONDS, None
    stream = None if quiet else StreamPrinter(client.connection, run.id)
    try:
        while not _ended(run, max(min(pause, deadline - time.monotonic()), 0)):
            if time.monotonic() >= deadline:
                raise ResultTimeout(run.id, f"To see what it waits for: {target.command('status', run.id)}")
            if stream:
                stream.print_some()
            if display or drift < math.inf:
                began = time.thread_time()
                seen = _look(client, run)
                drifted = seen and seen.status.state == "waiting" and seen.waits_for(Reason.PLAN_DRIFT)
                give_up = min(give_up, time.monotonic() + drift) if drifted else math.inf
                if seen and time.monotonic() >= give_up:
                    return seen
                if seen and display:
                    display.update(seen)
                pause = max(_LOOK_SECONDS, (time.thread_time() - began) / _LOOKING_SHARE)
        while stream and stream.print_some():
            pass
        view = View.of(client.connection, run.id)
        return view
    finally:
        if display:
            display.close(view)


def await_ending(
    target: Target,
    client: Client,
    run: Run[Any],
    out: Path | None = None,
    timeout: float | None = None,
    quiet: bool = False,
    retried: bool = False,
) -> Ending:
    """Follow a run to its end.

    Give up on a drifted run if it is embedded, since no deploy can bring its code back, or if it was just `retried`,
    since the user then wants to know that the retry didn't help.
    """
    drift = 0 if retried else DRIFT_SECONDS if client.connection.serving else math.inf
    with interruptible(target, client, run):
        view = follow(target, client, run, timeout, quiet, drift)
    if view.status.state == "failed":
        shown = MaskedRun.of(client.connection, view.status.id)
        return Ending(view, None, None, failed_calls(shown.failed_arguments(), shown.arguments()))
    if view.status.state != "succeeded":
        return Ending(view, None, None)
    files = f"{counted(len(run.download(out)), 'file')} changed in {out}." if out else None
    return Ending(view, run.result(), files)


@contextmanager
def interruptible(target: Target, client: Client, run: Run[Any]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        _leave(target, client, run)
        raise


def _leave(target: Target, client: Client, run: Run[Any]) -> None:
    """An embedded run is paused, or else the next command to serve the store would carry it on unasked."""
    if not client.connection.serving:
        note(f"\nStopped watching. Run {run.id} goes on.\n  Watch it:  {target.command('result', run.id)}")
    elif run.pause() == "closed":
        note(f"\nRun {run.id} had just ended: {target.command('result', run.id)}")
        return
    else:
        note(f"\nRun {run.id} is paused, and what it has done is kept.")
        note(f"  Carry on:  {target.command('resume', run.id, '--wait')}")
    note(f"  Cancel it: {target.command('cancel', run.id)}")


def _display(target: Target) -> Display:
    if not sys.stderr.isatty():
        return PlainDisplay(target)
    from headrace.cli.progress.live import LiveDisplay

    return LiveDisplay(target)


def _look(client: Client, run: Run[Any]) -> View | None:
    """Read the run, and tolerate an outage of the store, since the run survives one too."""
    try:
        return View.of(client.connection, run.id)
    except HeadraceError as error:
        if error.code != "store_unavailable":
            raise
        note(f"Waiting for the store. {error.message}")
        return None


def _ended(run: Run[Any], seconds: float) -> bool:
    try:
        with suppress(RunFailed, RunCancelled):
            run.result(seconds)
    except ResultTimeout:
        return False
    return True
