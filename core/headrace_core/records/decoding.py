"""From stored bytes to records, whichever format wrote them. Each function raises `Newer` or `Damaged`."""

from collections.abc import Sequence

from headrace_core.fingerprint.record import Code
from headrace_core.flow.graph import Graph, GraphNode, Op
from headrace_core.packing import Damaged, Unreadable, decoder
from headrace_core.records import format1
from headrace_core.records.fleet import Advert
from headrace_core.records.nodes import NodeRecord, StoredNode
from headrace_core.records.runs import Header, KeptSignal
from headrace_core.records.schedules import BackfillPage, ScheduleRecord

unpack_advert = decoder(Advert, "A process's advert")
unpack_backfill_page = decoder(BackfillPage, "The answer to a backfill")
unpack_code = decoder(Code, "A fingerprint's record")
unpack_graph = decoder(Graph, "A run's graph")
unpack_schedule = decoder(ScheduleRecord, "A schedule's record")
unpack_signal = decoder(KeptSignal, "A stored signal")
_unpack_header = decoder(Header, "A run's header")
_unpack_node = decoder(StoredNode, "A node's record")  # type: ignore[arg-type, var-annotated]


def unpack_header(data: bytes) -> Header:
    try:
        return _unpack_header(data)
    except Unreadable:
        return _unpack_header(format1.upgraded_header(data))


def unpack_node(data: bytes, op: Op | None = None) -> NodeRecord:
    """`op` is the node's own. Only a record of format 1 needs it."""
    return format1.node(data, op) if format1.is_node(data) else _unpack_node(data)


def op_at(nodes: Sequence[GraphNode], address: str) -> Op:
    try:
        return nodes[int(address.partition(":")[0].rpartition(".")[2])].op
    except (ValueError, IndexError):
        raise Damaged("A node's record", f"the graph has no node at {address!r}") from None
