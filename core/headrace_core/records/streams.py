"""A run's stream: its items, which have a record of their own, and the field of the run that says which are there."""

from headrace_core import names
from headrace_core.packing import Packed, decoder

STREAM = "t"
"""The field of a run's record that holds its `Stream`. A run that has never emitted, asked or drifted has none."""


class Segment(Packed):
    """Consecutive items, which are dropped together."""

    first: int
    size: int = 0
    """In bytes, with those of their blobs."""

    def owner(self, run: str) -> str:
        """Under this name its items refer to their blobs."""
        return f"{names.stream_record(run)}/{self.first}"


class Revised(Packed):
    """What retries and replans have changed, between one item and the next, about the items before."""

    round: int
    kept: dict[str, int]
    """By node, the attempt whose items stand, or 0 if none do."""


class Stream(Packed):
    end: int
    """The offset that the next item will have."""
    segments: list[Segment]
    """Those that are still kept, oldest first."""
    asked: int = 0
    """It rises whenever the run's open questions may have changed, so that readers know when to look at them."""
    revised: Revised | None = None
    """Since the last item. The next item takes it over, so that it needs no offset of its own."""
    stalled: bool = False
    """A node has drifted."""


class StoredItem(Packed):
    node: str
    attempt: int
    value: bytes
    round: int = 0
    revised: Revised | None = None
    """Just before this item."""


unpack_stream = decoder(Stream, "A run's stream")
unpack_item = decoder(StoredItem, "An item of a stream")
