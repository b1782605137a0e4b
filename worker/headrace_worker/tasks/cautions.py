"""Finds the claimed tasks whose runs a client is cancelling or pausing in bulk right now."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec import DecodeError

from headrace_broker.batch import ORIGIN
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.messages import unpack_submission
from headrace_core.selection import Selection

_GENERATIONS = 8
"""How far to look for a selected ancestor. A deeper child goes on until the request has been passed down to it."""


def selected_runs(store: Store, cautions: Sequence[str], runs: Iterable[str]) -> set[str]:
    """Those that a caution selects, or whose ancestors it does. After an error, the client's requests still come."""
    selected = set()
    with suppress(HeadraceError, DecodeError):
        selections = [*map(Selection.from_caution, cautions)]
        ancestors = {run: run for run in runs}
        for _ in range(_GENERATIONS):
            stored = store.read([*map(names.run_record, ancestors.values())], ORIGIN) if ancestors else []
            origins = {run: unpack_submission(data) for run, data in zip(ancestors, stored, strict=True) if data}
            selected |= {run for run, origin in origins.items() if any(each.matches(origin) for each in selections)}
            ancestors = {run: origin.parent for run, origin in origins.items() if origin.parent and run not in selected}
    return selected
