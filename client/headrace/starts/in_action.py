"""Ids for the starts and sends made inside an action, so that another attempt of that action repeats none of them."""

import os
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from heapq import heappop, heappush
from itertools import chain
from typing import TYPE_CHECKING, cast

from headrace.starts.remote_flow import RemoteFlow
from headrace.store.outages import current_attempt
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.flow import Runnable
from headrace_core.identity import message_digest, started_run_id
from headrace_core.values import Codec

if TYPE_CHECKING:
    from headrace_worker.attempts.attempt import Attempt

_lock = threading.RLock()
"""Reentrant, since the garbage collector may give back a start that was rolled back at any moment."""
_inherited: object = None
"""The attempt during which this process was forked, if there was one."""


class ActionStarts:
    """Numbers the equal starts of one attempt. The order of unequal starts doesn't matter, so it may vary."""

    def __init__(self, attempt: "Attempt") -> None:
        self._task, self._batch = attempt.task, attempt.batch
        self._counts: Counter[str] = Counter()
        self._unused: defaultdict[str, list[int]] = defaultdict(list)
        self.counted_as: dict[str, str] = {}
        """The id that was counted for each start that has another, as a send that waits for a transaction does."""

    @property
    def key_holders(self) -> tuple[str, ...]:
        """The keyed runs above a start that is made now. In a batch, one that names no item is under all of theirs."""
        if not (self._batch and (by_item := self._task.item_key_holders)):
            return self._task.key_holders
        if item := self._batch.current_item:
            return by_item.get(item, ())
        return tuple(dict.fromkeys(chain(*by_item.values())))

    def identifies(self, flow: Runnable | RemoteFlow) -> bool:
        """Whether a start of this flow gets its id here.

        Where the newest start wins, a start asks for a run after the caller's latest change. The run that an earlier
        attempt started may have missed that change, so each attempt starts anew.

        A retry regroups a batch's items, so a start that names no item can't be told from another item's equal one.
        It is refused, unless `unique` or `debounce` decides which starts are the same.
        """
        rule = flow.key_rule if isinstance(flow, RemoteFlow) else flow.keying and flow.keying.rule
        if self._batch is None or self._batch.current_item:
            return not rule or rule.then == "join"
        if not rule:
            raise self._names_no_item(
                f"started {flow.name!r}",
                "If it is for no one item, give it a `run_id` or a key. In Django, call `start` directly rather than "
                "in `transaction.on_commit`, whose callback may run after the block has ended. A start waits for the "
                "commit by itself.",
            )
        return False

    def next_id(self, flow: str, payload: str) -> str:
        task = self._task
        owner = self._batch.current_item if self._batch else task.starts_under or task.owner
        stem = started_run_id(owner, task.node, task.role, flow, payload)
        with _lock:
            if unused := self._unused.get(stem):
                return f"{stem}-{heappop(unused)}"
            self._counts[stem] += 1
            return f"{stem}-{self._counts[stem]}"

    def next_message_id(self, to: str, name: str, value: object, codec: Codec, takes_id: bool) -> str:
        """`to` is a run's id, a mailbox key or a schedule."""
        if self._batch and not self._batch.current_item:
            advice = "If it is for no one item, give the message an id." if takes_id else ""
            raise self._names_no_item(f"sent {name!r}" if takes_id else f"asked {to} for a {name}", advice)
        return self.next_id(f"message to {to}", message_digest(name, value, codec))

    def give_back(self, runs: Iterable[str]) -> None:
        """A start that raised doesn't count. Otherwise an action that tried it again would start it twice."""
        with _lock:
            for stem, _, number in (self.counted_as.pop(run, run).rpartition("-") for run in runs):
                if stem in self._counts:
                    heappush(self._unused[stem], int(number))

    def _names_no_item(self, deed: str, advice: str) -> HeadraceError:
        return HeadraceError(
            "ambiguous_start",
            f"The batch {self._task.action!r} {deed} without saying which item that is for, so a retry could lose or "
            "repeat that. Do it inside `with hr.context().item(index):`, where `index` is the item's place in the "
            f"list. {advice}".rstrip(),
        )


def action_starts() -> ActionStarts | None:
    """The starts of the attempt that is running here. Asking for them keeps its result out of the cache.

    A forked process gets none: it can't share a count with its siblings, so their equal starts would become one.
    """
    if (attempt := current_attempt()) is None or attempt is _inherited:
        return None
    with _lock:
        attempt.starts = attempt.starts or ActionStarts(attempt)
    return cast(ActionStarts, attempt.starts)


@contextmanager
def counted_message(to: str, name: str, value: object, codec: Codec, *, takes_id: bool = True) -> Iterator[str]:
    """An id for a message that has none, which every attempt of this action gives it. Empty outside an action."""
    if (starts := action_starts()) is None:
        yield ""
        return
    id = starts.next_message_id(to, name, value, codec, takes_id)
    try:
        yield id
    except BaseException:
        starts.give_back([id])
        raise


def note_held_message(start: str, counted: str) -> None:
    """This start carries a counted message, and waits for a transaction. A rollback gives that count back."""
    if counted and (starts := action_starts()):
        starts.counted_as[start] = counted


def _after_fork() -> None:
    global _lock, _inherited
    _lock, _inherited = threading.RLock(), current_attempt()


os.register_at_fork(after_in_child=_after_fork)
