"""A helper for the deques that a worker's threads share without a lock."""

from collections import deque
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def pop_all(shared: deque[T]) -> list[T]:
    """Item by item, since copying and then clearing would drop what another thread adds in between."""
    taken = []
    with suppress(IndexError):
        while True:
            taken.append(shared.popleft())
    return taken
