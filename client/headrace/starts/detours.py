"""Sending a start to another shard, when the slot of its own is being moved.

That takes a new id. So nobody may have seen the old one, and the write that was refused must be the start's only one.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import TypeVar

from headrace.store.outages import is_for_attempt
from headrace_broker.shards.reaching import shard_moving
from headrace_broker.shards.store import ShardedStore, impatient
from headrace_broker.store import Store
from headrace_core.errors import HeadraceError
from headrace_core.messages import Submission

R = TypeVar("R")

OtherId = Callable[[Submission], str]


class Missed(Enum):
    """What became of a start whose write met a slot that is being moved."""

    REFUSED = auto()
    UNSURE = auto()
    """It may have been stored, as when its own shard was written before the one that refused."""


def without_waiting(
    store: Store, page: Sequence[Submission], write: Callable[[Sequence[Submission]], Sequence[R]]
) -> Sequence[R | Missed]:
    """What `write` gives for each start. If it meets a move, all are `Missed`."""
    if not isinstance(store, ShardedStore):
        return write(page)
    try:
        with impatient(store):
            return write(page)
    except HeadraceError as error:
        if (moving := shard_moving(error)) is None:
            raise
    is_only_write = not is_for_attempt(store)  # `admission.create` may make two.
    numbers = store.layout.of_names([each.run for each in page])
    return [Missed.REFUSED if number == moving and is_only_write else Missed.UNSURE for number in numbers]


class Detour:
    """For one page of starts, and all the tries to write it."""

    __slots__ = ("_is_first", "_other_id", "_page")

    def __init__(self, page: Sequence[Submission], other_id: OtherId | None) -> None:
        self._page, self._other_id = page, other_id
        self._is_first = True

    def write(
        self,
        briefly: Callable[[Sequence[Submission]], Sequence[R | Missed]],
        waiting: Callable[[Sequence[Submission]], Sequence[R]],
    ) -> Sequence[R]:
        """Only the first try goes to `briefly` and may change ids, since one that raised may have been stored."""
        if not self._is_first:
            return waiting(self._page)
        self._is_first = False
        answers = briefly(self._page)
        if not isinstance(answers[0], Missed):
            return answers  # type: ignore[return-value]
        for submission, answer in zip(self._page, answers, strict=True):
            if self._other_id and answer is Missed.REFUSED:
                submission.run = self._other_id(submission)
        return waiting(self._page)
