"""The task that `stop-merge` adds when two lanes have written one path."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from headrace_broker.blobs import Chunks
from headrace_broker.chunks import split
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.action import Action
from headrace_core.packing import unstow
from headrace_core.workspace import Changes, File

_unpack = msgspec.msgpack.Decoder(list[tuple[str, File | None, File | None, File | None]]).decode


def merge(
    action: Action[..., Any],
    conflicts: bytes,
    load: Callable[[str], bytes],
    put: Callable[[Mapping[str, Chunks]], object],
) -> Changes:
    changes: Changes = {}
    for path, base, first, second in _unpack(unstow(conflicts, load)):
        if action.merger is None:
            message = f"Two nodes wrote {path!r}, and {action.name!r} can't merge them. Give it @{action.name}.merge."
            raise HeadraceError("merge_conflict", message, {"path": path})
        merged = action.merger(path, *(load(file.digest) if file else None for file in (base, first, second)))
        if merged is None:
            changes[path] = None
            continue
        if not isinstance(merged, bytes | str):
            raise HeadraceError(
                "invalid_result",
                f"The merge function of {action.name!r} gave a {type(merged).__name__} for {path!r}. "
                "Return bytes or a str, or None to remove the file.",
                {"path": path},
            )
        data = merged.encode() if isinstance(merged, str) else merged
        digest = hashlib.sha256(data).hexdigest()
        put({digest: partial(split, [data])})
        changes[path] = File(digest, len(data), _executable(base, first, second))
    return changes


def _executable(base: File | None, *sides: File | None) -> bool:
    """The base's executable bit, flipped if either side flipped it."""
    before = bool(base and base.executable)
    return before != any(side.executable != before for side in sides if side)
