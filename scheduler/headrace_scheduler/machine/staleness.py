"""Which cells' results no longer stand when a run is retried."""

from collections.abc import Callable, Iterable, Iterator

from headrace_scheduler.machine.cells import AnyCell, ArmScope, Scope

Stale = dict[AnyCell, bool]
"""`False` marks a head that keeps its legs, since only some of them are stale."""
Mark = tuple[AnyCell, bool]
"""An item of `Stale`."""


class Staleness:
    def __init__(self, cells: list[AnyCell]) -> None:
        self.cells = cells
        self.stale: Stale = {}
        self._readers: dict[AnyCell, list[AnyCell]] = {}
        """For each cell, those that files put behind it. They saw what it wrote, or wrote over it."""
        for cell in cells:
            for index in cell.node.behind:
                self._readers.setdefault(cell.frame[index], []).append(cell)

    def __contains__(self, cell: AnyCell) -> bool:
        return cell in self.stale

    def add(self, seeds: Iterable[AnyCell]) -> None:
        """Mark some cells, and all that depends on them."""
        self._spread(seeds, self.stale)

    def add_partly(self, heads: Iterable[AnyCell]) -> None:
        """As `add`, but the cells inside them stay."""
        self._spread(heads, self.stale, wholly=False)

    def reach(self, seeds: Iterable[AnyCell]) -> Stale:
        """What `add` would mark, had nothing been marked before."""
        return self._spread(seeds, {})

    def add_through(self, seeds: Iterable[AnyCell], met: set[Mark]) -> None:
        """Mark their whole `reach`, even past cells that are stale. Calls that share `met` don't repeat their work."""
        for cell, wholly in self._walk(seeds, met.__contains__):
            met.add((cell, wholly))
            self.stale[cell] = wholly or self.stale.get(cell, False)

    def leading_to(self, seeds: Iterable[AnyCell], chosen: Callable[[AnyCell], bool]) -> set[AnyCell]:
        """Of some cells and their `reach`, those whose own `reach` has a chosen cell. It takes one pass each way."""
        marks: set[Mark] = set()
        causes: dict[Mark, list[Mark]] = {}
        for mark in self._walk(seeds, marks.__contains__):
            marks.add(mark)
            for effect in self._effects(*mark):
                causes.setdefault(effect, []).append(mark)
        found = [mark for mark in marks if chosen(mark[0])]
        for mark in found:
            found += causes.pop(mark, ())
        return {cell for cell, wholly in found if wholly}

    def is_caught(self, cell: AnyCell) -> bool:
        """Whether a cell is in the body of a `catch` that has taken a failure, or in an arm that has lost its race.

        That counts only while the `catch`, or the arm that won, still stands. An arm with a failure that ended the run
        doesn't count, since a retry must get past that failure.
        """
        return any(map(self._is_written_off, cell.scope.outwards()))

    def _is_written_off(self, scope: Scope) -> bool:
        if isinstance(scope, ArmScope):
            return scope.beaten_by is not None and scope.beaten_by not in self and not scope.breached
        owner, taken = scope.owner, ("running", "succeeded", "failed")
        return owner is not None and owner.catches and owner.record.state in taken and owner not in self

    def _spread(self, seeds: Iterable[AnyCell], stale: Stale, wholly: bool = True) -> Stale:
        for cell, marked in self._walk(seeds, lambda mark: stale.get(mark[0], -1) >= mark[1], wholly):
            stale[cell] = marked
        return stale

    def _walk(self, seeds: Iterable[AnyCell], is_met: Callable[[Mark], bool], wholly: bool = True) -> Iterator[Mark]:
        """Some cells' marks, and all their effects. It stops at those that are met, so the caller must note each."""
        pending = [(cell, wholly) for cell in seeds]
        while pending:
            if not is_met(mark := pending.pop()):
                yield mark
                pending += self._effects(*mark)

    def _effects(self, cell: AnyCell, wholly: bool) -> list[Mark]:
        effects = [(waiter, True) for waiter in (*cell.waiters, *self._readers.get(cell, ()))]
        if owner := cell.scope.owner:
            effects.append((owner, owner.catches))
        if wholly and not cell.catches:
            effects += [(inner, True) for leg in cell.inner for inner in leg.cells]
        return effects


def owners(cell: AnyCell) -> list[AnyCell]:
    """The heads and rescues whose scopes the cell is in."""
    return [scope.owner for scope in cell.scope.outwards() if scope.owner]
