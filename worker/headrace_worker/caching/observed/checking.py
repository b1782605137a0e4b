"""An attempt's inputs as a cache entry stores them, and their comparison with the disk before a hit."""

import os
from collections.abc import Callable, Iterator
from hashlib import sha256
from itertools import islice

import msgspec

from headrace_core.errors import HeadraceError, is_outage
from headrace_core.messages import Verdict
from headrace_core.packing import stow, unstow
from headrace_worker.caching.observed.recording import Recording, unobserved
from headrace_worker.caching.observed.states import Input, Kind, Location, differences

_CHANGES_NAMED = 10

_unpack = msgspec.msgpack.Decoder(list[tuple[Kind, bytes, bytes]]).decode


def packed(recording: Recording, keep: Callable[[bytes], bytes]) -> bytes:
    """Sorted, so that attempts that saw the same files give the same bytes."""
    if not recording.seen:
        return b""
    return stow(sorted((kind, os.fsencode(name), seen.state) for (kind, name), seen in recording.seen.items()), keep)


def check(observed: bytes, location: Location, load: Callable[[str], bytes]) -> Verdict:
    try:
        rows = _unpack(unstow(observed, load))
    except (HeadraceError, msgspec.DecodeError) as error:
        if isinstance(error, HeadraceError) and is_outage(error):
            raise
        changes = ["the list of the files that it read was lost"]
    else:
        with unobserved():
            changes = list(islice(_changes(rows, location), _CHANGES_NAMED))
    return Verdict(sha256(observed).digest(), tuple(dict.fromkeys(changes)))


def _changes(rows: list[tuple[Kind, bytes, bytes]], location: Location) -> Iterator[str]:
    for kind, name, old in rows:
        input = Input(kind, os.fsdecode(name))
        if (new := location.state(input)) != old:
            yield from differences(input, old, new)
