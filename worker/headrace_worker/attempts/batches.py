"""One attempt of a batch: its items go in as one list, and each comes out with a result or a failure of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from headrace_broker.blobs import Blobs
from headrace_broker.run_secrets import RunSecrets
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.flow import checks
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.batching import results_of
from headrace_core.messages import FINISHED, Failed, Task
from headrace_core.packing import Unreadable, unstow
from headrace_core.records import HALT, HEADER, unpack_header
from headrace_core.values import Codec, Load
from headrace_core.values.display.masking import secrets_in
from headrace_core.values.encoding.shapes import Shape
from headrace_core.values.wire import split_arguments, split_list

named_item: "ContextVar[tuple[BatchAttempt | None, str]]" = ContextVar("headrace_item", default=(None, ""))
"""The batch and the item of the innermost `item` block."""


def unwanted_items(store: Store, task: Task) -> set[int]:
    """The places of the items whose runs have been cancelled or paused, or have ended, since the batch gathered."""
    found = store.read_fields([names.run_record(run) for run in task.batch], (HALT, HEADER))
    stopped = set(filter(_has_stopped, {header for _, header in found}))  # runs that began together have equal headers
    return {place for place, (halt, header) in enumerate(found) if halt is not None or header in stopped}


def _has_stopped(data: bytes | None) -> bool:
    try:
        header = unpack_header(data) if data else None
    except Unreadable:  # one damaged run must not fail the others' items
        return False
    return header is not None and (header.paused or header.state in FINISHED)


def callers_secrets(blobs: Blobs, task: Task, arguments: dict[str, list[Any]]) -> set[str]:
    """An item may be secret only by a name that its caller gave it. If that can't be looked up, it counts as one."""
    callers = RunSecrets(blobs.store, blobs)
    found = callers.in_lineages(task.batch)
    for items in arguments.values():
        unknown = [item for run, item in zip(task.batch, items, strict=False) if not callers.knows_all(run)]
        found.update(secrets_in(unknown, True))
    return found


@dataclass
class Undecodable:
    """Stands in for an item that this worker can't read."""

    error: HeadraceError


def decode_items(codec: Codec, data: bytes, load: Load, met: set[Shape] | None = None) -> Any:
    """As `codec.decode`, for a batch's arguments. An item that can't be read doesn't spoil the others."""
    whole = decode_or_stand_in(codec, data, load, met)
    if not isinstance(whole, Undecodable):
        return whole
    lists = split_arguments(data).items()
    return {
        name: [decode_or_stand_in(codec, item, load, met) for item in split_list(unstow(part, load))]
        for name, part in lists
    }


def decode_or_stand_in(codec: Codec, data: bytes, load: Load, met: set[Shape] | None = None) -> Any:
    try:
        return codec.decode(data, load, met)
    except HeadraceError as error:
        if is_outage(error):
            raise
        return Undecodable(error)


class BatchAttempt:
    def __init__(self, action: Action[..., Any], task: Task, arguments: dict[str, Any], unwanted: set[int]) -> None:
        """The function never sees an `unwanted` item, or one that is unreadable or of the wrong type, which fails."""
        spec = action.usage.op.batch
        if not (spec and task.batch and spec.parameter in arguments):
            message = f"{action.name!r} was planned for another kind of action than this worker has. Replan the run."
            raise HeadraceError("invalid_payload", message)
        self._signature = action.signature
        self._count = len(task.batch)
        self.items: list[Any] = []
        self._names = task.items
        self._only_item = task.items[0] if spec.size == len(task.items) == 1 else ""
        self._places: list[int] = []
        """Where each of `items` is in the task."""
        self._left_out: dict[int, HeadraceError | None] = dict.fromkeys(unwanted)
        for place, item in enumerate(arguments[spec.parameter]):
            if place in unwanted:
                continue
            try:
                if isinstance(item, Undecodable):
                    raise item.error
                action.signature.check({spec.parameter: item})
            except HeadraceError as error:
                self._left_out[place] = error
            else:
                self.items.append(item)
                self._places.append(place)
        self.results: list[bytes | Failed | None] = []
        self.failures: list[Failed] = []
        """Those among `results`."""
        self.refusals: list[tuple[Failed, HeadraceError]] = []
        """The failures of the items that the function never saw, with their causes."""

    @contextmanager
    def item(self, index: int) -> Iterator[None]:
        if not hasattr(index, "__index__") or not 0 <= index < len(self._places):
            raise checks.invalid("index", index, f"an item's place, from 0 to {len(self._places) - 1}", "invalid_usage")
        token = named_item.set((self, self._names[self._places[index]]))
        try:
            yield
        finally:
            named_item.reset(token)

    @property
    def current_item(self) -> str:
        """The name of the item whose block this thread or task is in, if any. With `size=1`, no block is needed."""
        batch, name = named_item.get()
        return name if batch is self else self._only_item

    def take(
        self, returned: object, encode: Callable[[Any], bytes], failed: Callable[[BaseException, bool], Failed]
    ) -> None:
        """Fill `results`. `failed` is given an error, and whether that is the refusal of a result."""

        def fail(error: BaseException, returned: bool) -> Failed:
            self.failures.append(report := failed(error, returned))
            return report

        given = iter(results_of(self._signature, returned, self._count - len(self._left_out)))
        for place in range(self._count):
            if place in self._left_out:
                refusal = self._left_out[place]
                self.results.append(report := fail(refusal, False) if refusal else None)
                if report and refusal:
                    self.refusals.append((report, refusal))
                continue
            result = next(given)
            try:
                self.results.append(fail(result, False) if isinstance(result, BaseException) else encode(result))
            except Exception as error:
                self.results.append(fail(error, True))
