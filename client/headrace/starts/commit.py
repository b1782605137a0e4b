"""Sending all that waited for one commit.

It is written to the outbox before the commit, and removed once it is sent. So whatever stops the sending, be it an
outage or the end of this process, leaves it there. If the outbox can't have it either, it goes into one error.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from headrace.starts.kept import pages_of
from headrace.store.connection import briefly
from headrace.store.transactions import Held, Kept, NotKept, NotYet, Outbox, Unsent, Written
from headrace_core.errors import HeadraceError, is_outage

_MOST_LISTED = 100
_MOST_NAMED = 5


@dataclass
class _Stopped:
    """After one send has failed, the later ones to that store aren't tried. So they stay in order."""

    cause: HeadraceError | None
    """`None` if the store hasn't failed: something in the outbox must go first, or the outbox has taken over."""
    left: list[Held] = field(default_factory=list)


class _Pages:
    """What one commit has in one outbox."""

    written: Written

    def __init__(self, blobs: dict[str, bytes]) -> None:
        self._blobs = blobs
        self._unsent: dict[int, set[Held]] = {}
        """By the place of each page that is still there."""
        self.places: dict[Held, list[int]] = {}
        self._done: list[int] = []

    def of(self, held: Sequence[Held]) -> Iterator[Kept]:
        self._unsent, self.places = {}, {}
        for place, (page, sources) in enumerate(pages_of(held, self._blobs)):
            self._unsent[place] = sources
            for each in sources:
                self.places.setdefault(each, []).append(place)
            yield page

    def note_done(self, held: Held) -> None:
        for place in self.places.pop(held, ()):
            self._unsent[place].remove(held)
            if not self._unsent[place]:
                self._done.append(place)

    def remove_done(self) -> None:
        if self._done:
            done, self._done = self._done, []
            self.written.remove(done)


class Commit:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._blobs: dict[str, bytes] = {}
        self._pages: dict[Outbox, _Pages] = {}
        self._stopped: dict[Outbox | None, _Stopped] = {}
        self._why_not_kept = ""

    def write(self, held: Iterable[Held], database: str) -> None:
        """Call it inside the transaction, as the last thing before its commit."""
        by_outbox: dict[Outbox, list[Held]] = {}
        for each in held:
            if each.outbox:
                self._blobs.update(each.blobs)
                by_outbox.setdefault(each.outbox, []).append(each)
        for outbox, its_own in by_outbox.items():
            pages = _Pages(self._blobs)
            if written := outbox.write(pages.of(its_own), database):
                pages.written, self._pages[outbox] = written, pages

    def send(self, held: Held) -> None:
        """With an outbox to fall back on, the caller isn't made to wait for the store."""
        self._blobs.update(held.blobs)
        if not (outbox := held.outbox):
            self._send(held, None)
            return
        if outbox not in self._stopped and self._must_wait(held, outbox):
            self._stopped[outbox] = _Stopped(None)
        with briefly():
            if self._send(held, outbox) and (pages := self._pages.get(outbox)):
                pages.note_done(held)
                if held.schedule:  # After a crash only a schedule's latest request is repeated, which changes nothing.
                    pages.remove_done()

    def _must_wait(self, held: Held, outbox: Outbox) -> bool:
        if outbox.is_behind(held.in_order):
            return True
        if not (pages := self._pages.get(outbox)):
            return bool(held.schedule) and outbox.has_requests(held.schedule)
        if held.schedule and pages.written.is_behind(held.schedule, pages.places[held][0]):
            return True
        return not pages.written.are_ours()

    def settle(self) -> None:
        """Remove from the outboxes what was sent, and leave them the rest.

        What one can't keep gets the usual wait for the store. It is then removed even if that fails, since the caller
        is told to repeat it.
        """
        for pages in self._pages.values():
            pages.remove_done()
        for outbox in [*filter(None, self._stopped)]:
            stopped = self._stopped.pop(outbox)
            if (stopped.cause and not is_outage(stopped.cause)) or not self._keep(outbox, stopped):
                for held in stopped.left:
                    held.outbox = None
                    self._send(held, None)
                if given_up := self._pages.get(outbox):
                    for held in stopped.left:
                        given_up.note_done(held)
                    given_up.remove_done()

    def finish(self) -> None:
        """Raise if anything is neither sent nor kept. The error's code tells the caller that the commit was made."""
        self.settle()
        if (stopped := self._stopped.pop(None, None)) and stopped.cause:
            unsent = [each for held in stopped.left for each in held.left()]
            error = _unsent_error(stopped.cause, unsent, self._why_not_kept)
            for held in stopped.left:
                held.end(error)
            raise error from stopped.cause

    def _send(self, held: Held, outbox: Outbox | None) -> bool:
        if outbox not in self._stopped:
            try:
                held.send()
                return True
            except HeadraceError as cause:
                self._stopped[outbox] = _Stopped(cause)
            except NotYet:
                self._stopped[outbox] = _Stopped(None)
        self._stopped[outbox].left.append(held)
        return False

    def _keep(self, outbox: Outbox, stopped: _Stopped) -> bool:
        try:
            if outbox not in self._pages:
                pages = _Pages(self._blobs)
                pages.written = outbox.write_after(lambda: pages.of(stopped.left), time.monotonic() - self._began)
                self._pages[outbox] = pages
            await_sent = self._pages[outbox].written.keep(stopped.cause)
        except NotKept as why:
            self._why_not_kept = f" It couldn't be kept for later: {why}"
            return False
        for held in stopped.left:
            held.end(await_sent)
        return True


def send_alone(held: Held) -> None:
    commit = Commit()
    commit.send(held)
    commit.finish()


def _unsent_error(cause: HeadraceError, unsent: list[Unsent], why_not_kept: str) -> HeadraceError:
    named = [" ".join(f"{kind} {name}" for kind, name in each.items()) for each in unsent[:_MOST_NAMED]]
    named += [f"and {len(unsent) - _MOST_NAMED:,} more"] if len(unsent) > _MOST_NAMED else []
    return HeadraceError(
        "unsent_after_commit",
        "The transaction is committed, so its rows exist, but what waited for it may not be stored: "
        f"{', '.join(named)}. Don't write the rows again: repeat only that, once this is fixed: {cause}{why_not_kept}",
        {**cause.data, "cause": cause.code, "unsent": unsent[:_MOST_LISTED], "unsent_count": len(unsent)},
    )
