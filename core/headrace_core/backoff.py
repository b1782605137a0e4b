"""Pauses that grow, for a loop that tries something again."""


class Backoff:
    """The defaults suit waiting for the store to come back."""

    def __init__(self, first: float = 0.02, longest: float = 0.5, factor: float = 2) -> None:
        self._first = first
        self._longest = longest
        self._factor = factor
        self.pause = 0.0
        """The last pause, in seconds. It is 0 before the first, so it also tells whether the last try failed."""

    def next(self) -> float:
        """Give the seconds to wait before the next try."""
        self.pause = min(self.pause * self._factor or self._first, self._longest)
        return self.pause

    def reset(self) -> None:
        self.pause = 0.0
