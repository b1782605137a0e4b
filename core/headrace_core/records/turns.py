"""What a run's record has of its async bodies."""

from collections.abc import Mapping

from headrace_core.flow.graph import GraphNode
from headrace_core.flow.turns import Turn
from headrace_core.packing import Packed, decoder
from headrace_core.records.nodes import StoredNode

TURN = "T"
"""Followed by a serial number. A packed `Turn`, or a reference to one."""
DECIDED = "D"
"""Followed by the serial number of a turn whose addition was approved or rejected. It holds the digest."""
SPARE = "P"
"""Followed by a serial number. A packed `Spare`."""


class Spare(Packed):
    """The record of a node that a retry took out of the graph. It waits for the body to make that call again."""

    id: str
    record: StoredNode
    root: str = ""
    """The id of its history's first body."""
    turn: int = 0
    """That history was rewound to here."""
    subject: str = ""
    """For a call whose effect stands: what it called. Otherwise `record` is what a node of this id begins with."""
    arguments: bytes = b""
    """Their digest. An `emit` has one too, so that it doesn't emit the same value again."""
    home: str = ""
    """The id of the innermost body around it that is still in the graph. A call outside that is another call."""
    call: str = ""
    """For a call whose effect stands: how it is shown, with the arguments that it ran with."""
    node: GraphNode | None = None
    """For a call that is owed an undo if the round ends badly. Without a `subject`, it only may have had its effect."""
    span: tuple[int, int] | None = None
    """If given, it is only the trace of a node that had finished: the turns in which that was made and heard of."""


unpack_turn = decoder(Turn, "A turn of an async body")
unpack_spare = decoder(Spare, "A record that was kept for a retry")


def numbered(fields: Mapping[str, bytes], prefix: str) -> dict[int, bytes]:
    """The fields that begin with `prefix`, by serial number, in order."""
    return dict(sorted((int(name[1:]), data) for name, data in fields.items() if name.startswith(prefix)))
