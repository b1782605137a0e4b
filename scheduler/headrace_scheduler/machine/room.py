"""Which wide plans and fans may begin while the store is short of memory."""

_SMALL = 64
"""Work of up to this many nodes always goes ahead."""
_PATIENCE_SECONDS = 10.0
"""How long wide work stands still, in case retention or an operator frees memory."""
_NODES_PER_SECOND = 5000
LOOK_SECONDS = 2.0
"""How often work that waits for room asks again."""


class Room:
    """The memory may be held by the very runs that wait for it, so in the end they go on, a few at a time.

    A scheduler's shards share one, so that they all stop together and the pace doesn't grow with their number.
    """

    def __init__(self) -> None:
        self.short_since: float | None = None
        """When the store came to be too full for new work, if it still is."""
        self._next_turn = 0.0

    def admits(self, nodes: int, now: float) -> bool:
        if self.short_since is None or nodes <= _SMALL:
            return True
        turn = max(self._next_turn, self.short_since + _PATIENCE_SECONDS, now - LOOK_SECONDS)
        if turn > now:
            return False
        self._next_turn = turn + nodes / _NODES_PER_SECOND
        return True
