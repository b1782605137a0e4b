"""Whether a path of `Ref` and `Pending` edges leads from one node to another, in linear memory.

Nodes are their positions in plan order, so every edge leads from a lower number to a higher one.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from heapq import heapify, heappop, heappush

Edges = Sequence[Sequence[int]]


class Forest:
    """A spanning forest that keeps, of each node's edges, the one on its longest path from a root."""

    def __init__(self, parents: Edges, order: range) -> None:
        self.level = level = [0] * len(parents)
        self.size = size = [1] * len(parents)
        self.start = start = [0] * len(parents)
        self.join: list[int | None] = [None] * len(parents)
        """Each node's nearest ancestor at which edges meet."""
        parent = [-1] * len(parents)
        for node in order:
            if parents[node]:
                parent[node] = deepest = max(parents[node], key=level.__getitem__)
                level[node] = level[deepest] + 1
                self.join[node] = deepest if len(parents[deepest]) > 1 else self.join[deepest]
        for node in reversed(order):
            if parent[node] >= 0:
                size[parent[node]] += size[node]
        # Preorder numbers. The extra last slot stands for the parent of the roots.
        free = [0] * (len(parents) + 1)
        for node in order:
            start[node] = free[parent[node]]
            free[parent[node]] += size[node]
            free[node] = start[node] + 1

    @cached_property
    def _rows(self) -> dict[int, list[int]]:
        rows: dict[int, list[int]] = {}
        for node in sorted(range(len(self.start)), key=self.start.__getitem__):
            rows.setdefault(self.level[node], []).append(node)
        return rows

    def landmark(self, node: int, level: int) -> int | None:
        """An ancestor that the node is likely to share with many: the one at `level`, or else its nearest join."""
        if self.level[node] <= level:
            return self.join[node]
        row = self._rows[level]
        return row[bisect_right(row, self.start[node], key=self.start.__getitem__) - 1]


class Reach:
    """Labels answer most questions at once, and guide a search for the rest. Each is built when first needed."""

    def __init__(self, parents: Edges) -> None:
        self.parents = parents

    @cached_property
    def children(self) -> Edges:
        children: list[list[int]] = [[] for _ in self.parents]
        for node, parents in enumerate(self.parents):
            for parent in parents:
                children[parent].append(node)
        return children

    @cached_property
    def down(self) -> Forest:
        return Forest(self.parents, range(len(self.parents)))

    @cached_property
    def up(self) -> Forest:
        return Forest(self.children, range(len(self.parents))[::-1])

    def leads(self, source: int, target: int) -> bool:
        if source >= target or not self.parents[target]:
            return False
        known = self._by_labels(source, target)
        return self._search(source, target) if known is None else known

    def _by_labels(self, source: int, target: int) -> bool | None:
        down = self.down
        if 0 <= down.start[target] - down.start[source] < down.size[source]:
            return True
        if source > target or down.level[source] >= down.level[target]:
            return False
        first, second = self._ranks
        return False if first[source] > first[target] or second[source] > second[target] else None

    @cached_property
    def _ranks(self) -> tuple[list[int], list[int]]:
        """Two topological orders, as unlike as can be: nodes side by side in nested fans swap places between them."""
        first = self._rank(None)
        return first, self._rank(first)

    def _rank(self, mirrored: list[int] | None) -> list[int]:
        rank = [0] * len(self.parents)
        waiting = list(map(len, self.parents))
        ready = [(-mirrored[node] if mirrored else 1, node) for node, count in enumerate(waiting) if not count]
        heapify(ready)
        for place in range(len(rank)):
            node = heappop(ready)[1]
            rank[node] = place
            for child in self.children[node]:
                waiting[child] -= 1
                if not waiting[child]:
                    heappush(ready, (-mirrored[child] if mirrored else -place, child))
        return rank

    def _search(self, source: int, target: int) -> bool:
        """Searches from both ends, always on the side that has cost less, so a wide fan is seldom opened."""
        ahead, behind = [source], [target]
        seen_ahead, seen_behind = {source}, {target}
        balance = 0
        while ahead and behind:
            children, parents = self.children[ahead[-1]], self.parents[behind[-1]]
            forward = balance + len(children) <= len(parents)
            balance += len(children) if forward else -len(parents)
            stack, seen, goal = (ahead, seen_ahead, seen_behind) if forward else (behind, seen_behind, seen_ahead)
            stack.pop()
            for node in children if forward else parents:
                if node in seen:
                    continue
                seen.add(node)
                known = self._by_labels(node, target) if forward else self._by_labels(source, node)
                if known or node in goal:
                    return True
                if known is None:
                    stack.append(node)
        return False
