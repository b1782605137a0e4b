"""The two passes over file effects: writers take turns or lanes, and readers wait for writers.

Neither compares nodes in pairs. Writers are pooled by what they write, so that all of a pool overlap one another,
and the passes work on pools and on pairs of pools that overlap.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile

from msgspec import Struct

from headrace_core.errors import HeadraceError
from headrace_core.plan.crowds import Arms, Crowd, Line
from headrace_core.plan.filesets import Entry
from headrace_core.plan.order import refuse_cycles
from headrace_core.plan.pools import Footprint, Pool, Pools
from headrace_core.plan.reach import Reach

MAX_INFERRED_EDGES = 2_000_000


class Conflict(Struct, frozen=True, gc=False):
    """A node's write that other writers overlap, with no `Ref` or `Pending` path to order them.

    There is one for each declared entry and verdict, however many the rivals: `rival` names one of them.
    """

    path: str
    verdict: str
    rival: str


class Passes:
    """Runs both passes over nodes in plan order. The first `frozen` belong to earlier generations and gain no edge."""

    def __init__(self, nodes: Sequence[Footprint], parents: Sequence[Sequence[int]], frozen: int) -> None:
        self.inferred: dict[int, dict[int, Entry]] = {}
        """For each node, those it has to wait for, each with the entry of its own that is the reason."""
        self.conflicts: dict[int, dict[tuple[Entry, str], int]] = {}
        self._nodes, self._frozen = nodes, frozen
        self._reach = Reach(parents)
        self._arms: list[Arms] = [node.arms for node in nodes]
        self._edges = 0
        self._points_forward = False

        pools = Pools(nodes)
        for members, guests in pools.contests():
            self._judge(members, guests)
            self._serialize(members, guests)
        sources: dict[tuple[Pool, ...], _Source] = {}
        for readers, writers in pools.readings(frozen):
            if writers not in sources:
                sources[writers] = _Source(writers, self._laned, self._reach, self._arms)
            source = sources[writers]
            for reader, entry in readers:
                self._wait(reader, source.awaited_by(reader), entry)
        self._refuse_cycles()

    def conflicts_of(self, node: int) -> tuple[Conflict, ...]:
        found = self.conflicts.get(node, {}).items()
        return tuple(Conflict(str(entry), verdict, self._nodes[rival].id) for (entry, verdict), rival in found)

    def _laned(self, node: int) -> bool:
        return self._nodes[node].conflict == "lane"

    def _manner(self, node: int) -> str:
        if self._nodes[node].tier == "irreversible":
            return "irreversible"
        return "lane" if self._laned(node) else "serialize"

    def _crowds(self, nodes: Iterable[int]) -> list[tuple[str, Crowd]]:
        manners: dict[str, list[int]] = {}
        for node in sorted(nodes):
            manners.setdefault(self._manner(node), []).append(node)
        return [(manner, Crowd(members, self._reach, self._arms)) for manner, members in manners.items()]

    def _judge(self, members: dict[int, Entry], guests: dict[int, Entry]) -> None:
        inner = self._crowds(members)
        for nodes, crowds in ((members, inner + self._crowds(guests)), (guests, inner)):
            for node, entry in nodes.items():
                own = self._manner(node)
                for manner, crowd in crowds:
                    rival = next(crowd.beside(node), None)
                    if rival is None:
                        continue
                    if self._nodes[node].conflict == "fail":
                        raise self._forbidden(node, rival, entry)
                    verdict = "lane" if own == "lane" or manner == "lane" else "serialize"
                    if verdict == "lane" and "irreversible" in (own, manner):
                        # The line leaves out nodes that want a lane, so this pair needs an edge of its own.
                        verdict = "serialize"
                        self._wait(node, crowd.beside(node, earlier=True), entry)
                    self.conflicts.setdefault(node, {}).setdefault((entry, verdict), rival)

    def _serialize(self, members: dict[int, Entry], guests: dict[int, Entry]) -> None:
        everyone = Line(self._arms)
        members_only = Line(self._arms) if guests else None
        leads = self._reach.leads
        for node in sorted([*members, *guests]):
            if self._laned(node):
                continue
            if members_only is not None and node in guests:
                entry, waits = guests[node], members_only.last(self._arms[node])
                everyone.attach(node, waits)
            else:
                entry, waits = members[node], everyone.join(node)
                if members_only is not None:
                    members_only.join(node)
            self._wait(node, [other for other in waits if not leads(other, node)], entry)

    def _wait(self, node: int, others: Iterable[int], entry: Entry) -> None:
        for other in others if node >= self._frozen else ():
            edges = self.inferred.setdefault(node, {})
            if other not in edges:
                edges[other] = entry
                self._edges += 1
                self._points_forward |= other > node
        if self._edges > MAX_INFERRED_EDGES:
            self._refuse_cycles()
            raise HeadraceError(
                "graph_too_large",
                f"File effects need more than {MAX_INFERRED_EDGES:,} ordering edges, the last for {str(entry)!r} in "
                f"node {self._nodes[node].id!r}. Where many nodes wait for many others, put one node between the "
                "two sets that depends on all of the first, or narrow the globs.",
                {"limit": MAX_INFERRED_EDGES, "node": self._nodes[node].id},
            )

    def _refuse_cycles(self) -> None:
        if self._points_forward:
            refuse_cycles([node.id for node in self._nodes], self._reach.parents, self.inferred)

    def _forbidden(self, node: int, rival: int, entry: Entry) -> HeadraceError:
        ids = [self._nodes[node].id, self._nodes[rival].id]
        return HeadraceError(
            "overlap_forbidden",
            f"Node {ids[0]!r} writes {str(entry)!r} with conflict='fail', and {ids[1]!r} may write there too, with "
            "nothing to order the two. Make one depend on the other, separate their writes, or use 'serialize'.",
            {"nodes": ids, "path": str(entry)},
        )


class _Source:
    """The writers of what some readers read."""

    def __init__(self, pools: Sequence[Pool], laned: Callable[[int], bool], reach: Reach, arms: Sequence[Arms]) -> None:
        self._reach, self._arms = reach, arms
        self._writers = sorted({node for pool in pools for node in pool.writers})
        self._branches = {branch for node in self._writers for branch, _ in arms[node]}
        self._unordered = [node for node in self._writers if laned(node)]
        self._lines = []
        for pool in pools:
            if len(pool.writers) == 1:
                self._unordered += pool.writers
            else:
                self._lines.append(Line(arms, (node for node in pool.writers if not laned(node))))
        self._crowds: dict[Arms | None, Crowd] = {}

    def awaited_by(self, reader: int) -> Iterator[int]:
        """Waiting for the end of a line is waiting for all of it, unless the reader is declared to precede that end."""
        arms = tuple(arm for arm in self._arms[reader] if arm[0] in self._branches)
        if arms not in self._crowds:
            ends = {*self._unordered, *(node for line in self._lines for node in line.last(arms))}
            self._crowds[arms] = Crowd(sorted(ends), self._reach, self._arms)
        crowd = self._crowds[arms]
        if self._lines and self._precedes_any(reader, crowd.nodes):
            if None not in self._crowds:
                self._crowds[None] = Crowd(self._writers, self._reach, self._arms)
            crowd = self._crowds[None]
        return crowd.beside(reader)

    def _precedes_any(self, reader: int, nodes: Sequence[int]) -> bool:
        later = takewhile(lambda node: node > reader, reversed(nodes))
        return any(self._reach.leads(reader, node) for node in later)
