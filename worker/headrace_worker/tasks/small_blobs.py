"""Lets the small blobs of many attempts share round trips: their arguments' on the way in, and their results' out."""

from collections.abc import Sequence
from contextlib import suppress

from headrace_broker.blobs import Blobs
from headrace_broker.bulk import fetch_small, is_small
from headrace_core.errors import HeadraceError
from headrace_core.values import blobs_in
from headrace_core.workspace import File
from headrace_worker.attempts.attempt import Attempt

_MOST_FETCHED_BYTES = 4 << 20


def fetch_arguments(blobs: Blobs, attempts: Sequence[Attempt]) -> int | None:
    """Tells for how many such attempts it has room, if they need any, so that the next claim takes no more.

    An attempt reads for itself whatever this leaves out, and so meets any outage or damage.
    """
    if not blobs_in(b"".join([attempt.task.arguments for attempt in attempts])):
        return None
    needs = [(attempt, blobs_in(attempt.task.arguments)) for attempt in attempts]
    wanted, room = [], _MOST_FETCHED_BYTES
    for digest, size in dict.fromkeys(blob for _, needed in needs for blob in needed):
        if is_small(blobs, size) and (room := room - size) >= 0:
            wanted.append(File(digest, size))
    with suppress(HeadraceError):
        found = fetch_small(blobs, wanted)
        for attempt, needed in needs:
            attempt.fetched = {digest: found[digest] for digest, _ in needed if digest in found}
    asked = _MOST_FETCHED_BYTES - room
    return max(2, len(attempts) * _MOST_FETCHED_BYTES // asked) if asked else None


def store_results(blobs: Blobs, attempts: Sequence[Attempt]) -> None:
    """It must come before their reports. Together the results must be no larger than `CHUNK_BYTES`."""
    if contents := dict(attempt.unstored for attempt in attempts if attempt.unstored):
        blobs.put_small(contents)
        for attempt in attempts:
            attempt.unstored = None
