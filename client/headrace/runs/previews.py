"""A run's stored values as JSON, with secrets masked and large ones left in the store."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from headrace.runs.nodes import Row
from headrace.store.connection import Connection
from headrace.units import size
from headrace_core.errors import HeadraceError
from headrace_core.flow.body.planned import describe
from headrace_core.flow.graph import Call, Child, GraphNode, Use
from headrace_core.values import Codec, blobs_in, fill, project, split_arguments, to_json
from headrace_core.values.display.masking import STARS, Masker, is_secret
from headrace_core.values.wire import POSITIONAL

MASK = "••••••"
_BUDGET_BYTES = 256 * 1024


_codec = Codec(lenient=True)
"""The app's codec isn't used, so that a preview runs no user code and is the same with or without the app."""


class _TooLarge(Exception):
    """Its argument is the size in bytes."""


def _path(use: Use) -> Any:
    return _codec.decode(use.path) if use.path else ()


def _name(source: str, use: Use) -> str:
    return describe(source.removeprefix("root."), _path(use))


def in_full(preview: Any, most: int) -> str:
    """A preview as JSON text. Empty if it is longer than `most`, or if any of it may be masked or left out."""
    text = json.dumps(preview, ensure_ascii=False)
    return text if len(text) <= most and text.isprintable() and STARS not in text and '"<' not in text else ""


class Previews:
    def __init__(self, connection: Connection, masker: Masker, budget: int = _BUDGET_BYTES) -> None:
        """`budget` bounds both the bytes loaded from blobs and any one value."""
        self._connection = connection
        self._masked = masker.data
        self._mark = masker.mark
        self._budget = budget
        self._blobs: dict[str, bytes] = {}
        self._sizes: dict[str, int] = {}

    def value(self, data: bytes) -> Any:
        return self._masked(self._read(data))

    def arguments(self, data: bytes) -> dict[str, Any]:
        return dict(self._masked(self._named(data)))

    def inputs(self, row: Row, sources: list[Row]) -> dict[str, Any]:
        if not row.node.parts:
            return {}
        data = fill(row.node.parts, [self._used(*each) for each in zip(row.node.uses, sources, strict=True)])
        named = isinstance(row.node.op, Call | Child)
        return dict(self._masked(self._named(data) if named else {"input": self._read(data)}))

    def planned(self, node: GraphNode, nodes: Sequence[GraphNode], known: Mapping[int, Row]) -> dict[str, Any]:
        """The arguments of a call that has not run. A value that is still to come is shown by its source."""
        used = [
            self._used(use, known[use.node])
            if use.node in known
            else _codec.encode(f"<{_name(nodes[use.node].id, use)}>")
            for use in node.uses
        ]
        return self.arguments(fill(node.parts, used) if node.parts else b"")

    def _used(self, use: Use, source: Row) -> bytes:
        path, name = _path(use), _name(source.id, use)
        if source.state != "succeeded":
            return _codec.encode(f"<{name}: {source.state}>")
        if not path:
            return source.value
        if any(isinstance(part, str) and is_secret(part) for part in path):
            return _codec.encode(self._mark)
        with suppress(_TooLarge, HeadraceError):
            return _codec.encode(to_json(project(self._decode(source.value), path)))
        return _codec.encode(f"<{name}: not loaded>")

    def _named(self, data: bytes) -> dict[str, Any]:
        try:
            return {name: self._read(part) for name, part in split_arguments(data).items() if name != POSITIONAL}
        except HeadraceError:  # together they are one blob, or they have expired
            whole = self._read(data) if data else {}
            return whole if isinstance(whole, dict) else {"arguments": whole}

    def _read(self, data: bytes) -> Any:
        try:
            return to_json(self._decode(data))
        except _TooLarge as large:
            return f"<{size(large.args[0])}: too large to preview>"
        except HeadraceError as error:
            return f"<unreadable: {error.message}>"

    def _decode(self, data: bytes) -> Any:
        if len(data) > self._budget:
            raise _TooLarge(len(data))
        self._sizes.update(blobs_in(data))
        return _codec.decode(data, self._load)

    def _load(self, digest: str) -> bytes:
        if digest not in self._blobs:
            if self._sizes[digest] + sum(map(len, self._blobs.values())) > self._budget:
                raise _TooLarge(self._sizes[digest])
            self._blobs[digest] = self._connection.blobs.load(digest)
            self._sizes.update(blobs_in(self._blobs[digest]))
        return self._blobs[digest]
