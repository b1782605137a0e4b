"""An attempt's inputs as a cache entry stores them, and their comparison with the disk before a hit."""

import os
from collections.abc import Callable
from hashlib import sha256

import msgspec

from headrace_core.errors import HeadraceError, is_outage
from headrace_core.messages import Verdict
from headrace_core.packing import stow, unstow
from headrace_worker.caching.observed.recording import Recording, unobserved
from headrace_worker.caching.observed.states import Input, Kind, Location, differences

_CHANGES_NAMED = 10


class _Row(msgspec.Struct, array_like=True, order=True):
    kind: Kind
    name: bytes
    state: bytes
    only_named_by: str = ""
    """What names its folder, if the attempt wasn't seen to use it."""


_unpack = msgspec.msgpack.Decoder(list[_Row]).decode


def packed(recording: Recording, keep: Callable[[bytes], bytes]) -> bytes:
    """Sorted, so that attempts that saw the same files give the same bytes."""
    if not recording.seen:
        return b""
    rows = (
        _Row(input.kind, os.fsencode(input.name), seen.state, recording.indirect.only_named_by(input))
        for input, seen in recording.seen.items()
    )
    return stow(sorted(rows), keep)


def check(observed: bytes, location: Location, load: Callable[[str], bytes]) -> Verdict:
    try:
        rows = _unpack(unstow(observed, load))
    except (HeadraceError, msgspec.DecodeError) as error:
        if isinstance(error, HeadraceError) and is_outage(error):
            raise
        changes = ["the list of the files that it read was lost"]
    else:
        with unobserved():
            changes = _changes(rows, location)
    return Verdict(sha256(observed).digest(), tuple(changes))


def _changes(rows: list[_Row], location: Location) -> list[str]:
    """What the attempt used comes first. So if the first change is to something else, they all are."""
    found: dict[str, str] = {}
    named_by, here = "", f"`{os.path.join(location.working_folder, '')}"
    for row in sorted(rows, key=lambda row: bool(row.only_named_by)):
        input = Input(row.kind, os.fsdecode(row.name))
        if (new := location.state(input)) == row.state:
            continue
        named_by = named_by if found else row.only_named_by
        for change in differences(input, row.state, new):  # One file may have an absolute and a relative path.
            found.setdefault(change.replace(here, "`").replace("`./", "`"), change)
        if len(found) >= _CHANGES_NAMED:
            break
    advice = (
        f"The action wasn't seen to open any of these. They count because {named_by} names their folder. "
        "Pass it only the path that it needs, such as the day's own file or folder."
    )
    return [*found.values()][:_CHANGES_NAMED] + [advice] * bool(named_by)
