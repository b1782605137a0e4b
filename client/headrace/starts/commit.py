"""Sending all that waited for one commit. What an outage stops goes to the outbox, or else into one error."""

import time
from dataclasses import dataclass, field

from headrace.store.connection import briefly
from headrace.store.transactions import Held, NotKept, Outbox, Unsent
from headrace_core.errors import HeadraceError, is_outage

_MOST_LISTED = 100
_MOST_NAMED = 5


@dataclass
class _Stopped:
    """After one send has failed, the later ones to that store aren't tried. So they stay in order."""

    cause: HeadraceError | None
    """`None` if the store wasn't tried, because the outbox has something that must go first."""
    left: list[Held] = field(default_factory=list)


class Commit:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._blobs: dict[str, bytes] = {}
        self._stopped: dict[Outbox | None, _Stopped] = {}
        self._why_not_kept = ""

    def send(self, held: Held) -> None:
        """With an outbox to fall back on, the caller isn't made to wait for the store."""
        self._blobs.update(held.blobs)
        if not (outbox := held.outbox):
            self._send(held, None)
            return
        if outbox.is_behind() or (held.schedule and outbox.has_requests(held.schedule)):
            self._stopped.setdefault(outbox, _Stopped(None))
        with briefly():
            self._send(held, outbox)

    def keep(self) -> None:
        """Give the outboxes what was stopped. What one can't take gets the usual wait for the store."""
        for outbox in [*filter(None, self._stopped)]:
            stopped = self._stopped.pop(outbox)
            if (stopped.cause and not is_outage(stopped.cause)) or not self._keep(outbox, stopped):
                for held in stopped.left:
                    self._send(held, None)

    def finish(self) -> None:
        """Raise if anything is neither sent nor kept. The error's code tells the caller that the commit was made."""
        self.keep()
        if (stopped := self._stopped.pop(None, None)) and stopped.cause:
            unsent = [each for held in stopped.left for each in held.left()]
            error = _unsent_error(stopped.cause, unsent, self._why_not_kept)
            for held in stopped.left:
                held.end(error)
            raise error from stopped.cause

    def _send(self, held: Held, outbox: Outbox | None) -> None:
        if outbox not in self._stopped:
            try:
                held.send()
                return
            except HeadraceError as cause:
                self._stopped[outbox] = _Stopped(cause)
        self._stopped[outbox].left.append(held)

    def _keep(self, outbox: Outbox, stopped: _Stopped) -> bool:
        kept = (each for held in stopped.left for each in held.to_keep(self._blobs))
        try:
            await_sent = outbox.keep(kept, time.monotonic() - self._began, stopped.cause)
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
