"""Calling an app's shards, so that one that is down holds up only what needs it."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import NamedTuple, TypeVar

from headrace_broker.batch import Health
from headrace_broker.shards.layout import Layout, grouped
from headrace_broker.shards.shard import Shard
from headrace_core.errors import HeadraceError, is_outage

T = TypeVar("T")
R = TypeVar("R")

_SHARD = "shard"
_SILENT_SECONDS = 0.5
"""A call that takes this long to fail met a server that doesn't answer, and the next would wait as long."""
_SHUNNED_SECONDS = 10.0
_PROBE_SECONDS = 0.1
_SILENT_HEALTH_SECONDS = 2.0
_HEALTH_SECONDS = 0.2


class _Outage(NamedTuple):
    error: HeadraceError
    at: float
    probe: threading.Thread | None
    """It asks the shard until that answers. Until then, other calls to the shard fail at once."""

    @property
    def is_probed(self) -> bool:
        return self.probe is not None and self.probe.is_alive()


class _Reading(threading.local):
    """Each thread has its own, so that one page or command isn't told of what another went without."""

    def __init__(self) -> None:
        self.left_out_at: dict[int, float] = {}
        self.among: Sequence[int] | None = None


def shard_down(error: BaseException) -> int | None:
    """If the error is an outage of one shard among several: that shard's number."""
    number = error.data.get(_SHARD) if isinstance(error, HeadraceError) else None
    return number if is_outage(error) else None


def shard_moving(error: HeadraceError) -> int | None:
    """If a shard refused the request because its slot is being moved: that shard's number."""
    return shard_down(error) if "moving_slot" in error.data else None


@contextmanager
def unless_a_shard_is_down() -> Iterator[None]:
    """For work that can be left for later, and mustn't stop the work on the other shards."""
    try:
        yield
    except HeadraceError as error:
        if shard_down(error) is None:
            raise


class Shards:
    def __init__(self, stores: Sequence[Shard]) -> None:
        self.stores = stores
        self.layout = Layout(len(stores))
        self.numbers = range(len(stores))
        self._outages: dict[int, _Outage] = {}
        self._reading = _Reading()
        self._health: Health | None = None
        self._asked_at = -math.inf
        self._closed = False

    def call(self, number: int, operation: Callable[[Shard], R]) -> R:
        if outage := self._outages.get(number):
            self.check(number)
        began = time.monotonic()
        try:
            result = operation(self.stores[number])
        except HeadraceError as error:
            if is_outage(error) and _SHARD not in error.data:
                error.data[_SHARD] = number
                self._note(number, error, time.monotonic() - began)
            raise
        if outage:
            self._outages.pop(number, None)
        return result

    def call_briefly(self, number: int, operation: Callable[[Shard], R]) -> R:
        """As `call`, but it doesn't wait for a shard that is being moved. The caller has other shards to serve."""

        def briefly(shard: Shard) -> R:
            with shard.impatient():
                return operation(shard)

        return self.call(number, briefly)

    @property
    def address(self) -> str:
        return self.stores[0].address

    def check(self, number: int) -> None:
        """Raise if the shard is known not to answer."""
        if (outage := self._outages.get(number)) and outage.is_probed:
            raise HeadraceError(outage.error.code, outage.error.message, outage.error.data)

    def is_silent(self, number: int) -> bool:
        return (outage := self._outages.get(number)) is not None and outage.is_probed

    def is_well(self, number: int) -> bool:
        """Whether the latest call to it succeeded."""
        return number not in self._outages

    def has_failed(self, number: int) -> bool:
        """Whether the latest call to it failed, not long ago."""
        outage = self._outages.get(number)
        return outage is not None and time.monotonic() - outage.at < _SHUNNED_SECONDS

    def each(self, operation: Callable[[Shard], R]) -> list[R]:
        return [self.call(number, operation) for number in self._reading.among or self.numbers]

    @contextmanager
    def among(self, numbers: Sequence[int] | None = None) -> Iterator[None]:
        """Meanwhile, what this thread asks of all shards goes to exactly these, and raises if one doesn't answer.

        Without `numbers`, they are those of the enclosing block, or else all.
        """
        outer = self._reading.among
        self._reading.among = numbers or outer or self.numbers
        try:
            yield
        finally:
            self._reading.among = outer

    def each_up(self, operation: Callable[[int, Shard], R], numbers: Iterable[int] | None = None) -> Iterator[R]:
        """The answers of the shards that are up, as they are asked for. It raises only if none is."""
        if numbers is None and (among := self._reading.among):
            return (self.call(number, partial(operation, number)) for number in among)
        return self.answers(operation, self.numbers if numbers is None else numbers, self.leave_out)

    def answers(
        self,
        operation: Callable[[int, Shard], R],
        numbers: Iterable[int],
        on_missed: Callable[[Iterable[int]], object] = lambda _: None,
    ) -> Iterator[R]:
        """As `each_up`, but the caller decides whether a shard that is down counts as left out."""
        failure, answered, missed = None, False, list[int]()
        for number in numbers:
            try:
                answer = self.call_briefly(number, partial(operation, number))
            except HeadraceError as error:
                if not is_outage(error):
                    raise
                failure = error
                missed.append(number)
            else:
                answered = True
                on_missed(missed)
                missed = []
                yield answer
        if failure and not answered:
            raise failure
        on_missed(missed)

    def leave_out(self, numbers: Iterable[int]) -> None:
        """Note that an answer goes without these shards."""
        for number in numbers:
            self._reading.left_out_at[number] = time.monotonic()

    def left_out_since(self, moment: float) -> list[int]:
        """The shards that this thread's answers have gone without since a moment of `time.monotonic`."""
        return sorted(number for number, at in self._reading.left_out_at.items() if at >= moment)

    def together(
        self, operation: Callable[[int, Shard], R], numbers: Iterable[int], timeout: float = threading.TIMEOUT_MAX
    ) -> dict[int, R]:
        """As `each_up`, in a thread for each shard. After `timeout`, it makes do with the shards that have answered."""
        pending = {in_thread(partial(self.call, number, partial(operation, number))): number for number in numbers}
        done, late = wait(pending, timeout)
        while late and all(future.exception() for future in done):
            newly, late = wait(late, return_when=FIRST_COMPLETED)
            done |= newly
        answers = {pending[future]: future.result() for future in done if not future.exception()}
        for error in filter(None, map(Future.exception, done)):
            if not (answers and is_outage(error)):
                raise error
        return answers

    def health(self) -> Health:
        """It takes an answer from every primary. So while one is silent, a thread asks, and callers get the last."""
        age, last = time.monotonic() - self._asked_at, self._health
        if last and age < (_SILENT_HEALTH_SECONDS if last.silent else _HEALTH_SECONDS):
            return last
        self._asked_at = time.monotonic()
        if last and last.silent:
            in_thread(self._ask_health)
            return last
        return self._ask_health()

    def any(self, operation: Callable[[Shard], R]) -> R:
        """The answer of the first shard that is up."""
        return next(self.answers(lambda _, shard: operation(shard), sorted(self.numbers, key=self.has_failed)))

    def close(self) -> None:
        self._closed = True
        for store in self.stores:
            store.close()

    def _ask_health(self) -> Health:
        self._health = health = self.any(lambda shard: shard.health())
        return health

    def _note(self, number: int, error: HeadraceError, seconds: float) -> None:
        if error.code != "store_unavailable":
            return
        earlier, probe = self._outages.get(number), None
        if earlier and earlier.is_probed:
            probe = earlier.probe
        elif seconds >= _SILENT_SECONDS:
            probe = threading.Thread(target=self._probe, args=(number,), name="headrace-shard-probe", daemon=True)
            probe.start()
        self._outages[number] = _Outage(error, time.monotonic(), probe)

    def _probe(self, number: int) -> None:
        while not self._closed:
            with suppress(HeadraceError):
                self.stores[number].count([_SHARD])
                return
            time.sleep(_PROBE_SECONDS)


def in_thread(work: Callable[[], R]) -> Future[R]:
    """In a daemon thread, which has the caller's context."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), name="headrace-shard", daemon=True).start()
    return future


def scatter(items: Sequence[T], numbers: Sequence[int], ask: Callable[[int, list[T]], Sequence[R]]) -> list[R]:
    """Ask each shard about its items, and give the answers in the items' order. `numbers` has each item's shard."""
    if len(set(numbers)) == 1:
        return list(ask(numbers[0], list(items)))
    groups = grouped(range(len(items)), numbers.__getitem__)
    answers: dict[int, R] = {}
    for number, places in groups.items():
        answers.update(zip(places, ask(number, [items[place] for place in places]), strict=True))
    return [answers[place] for place in range(len(items))]
