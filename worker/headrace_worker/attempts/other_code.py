"""Whether a task that doesn't fit this worker's code should be declined, so that another worker gets it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from hashlib import sha256
from random import SystemRandom
from time import monotonic
from traceback import walk_tb
from typing import Any, get_args

from headrace_broker.fleet import live_members
from headrace_broker.store import Store
from headrace_core import deploys, names
from headrace_core.errors import Failure, HeadraceError
from headrace_core.failures import is_own
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.signature import Signature
from headrace_core.messages import Failed, Task
from headrace_core.records import ActorParameters, Advert
from headrace_core.values.introspection.hints import bare, class_of, declared_fields

_FRESH_SECONDS = 0.2
_DEEPEST = 20
"""A generic class may reach ever larger forms of itself."""
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")


class Peers:
    """The live workers and schedulers. They are read only once a task hasn't fitted. Threads may share it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: tuple[float, list[Advert]] = 0, []

    def review(self, task: Task, report: Failed, fits: Callable[[Advert], bool]) -> None:
        """Decline a task that didn't fit here if it `fits` a scheduler, or a worker that could be given it.

        Such a worker becomes its taker. While the store is away nobody can tell, so it is declined then too.
        """
        if (adverts := self._live()) is None:
            report.declined = True
            return
        start = names.subqueue(task.queue, task.action, "")
        fitting = list(filter(fits, adverts))
        takers = [each for each in fitting if each.every_queue or any(sub.startswith(start) for sub in each.subqueues)]
        key = names.ACTORS if names.is_actor(task.action) else task.action
        report.taker = _one_of({each.signatures.get(key, "") for each in takers})
        report.declined |= bool(takers) or any(each.role == "scheduler" for each in fitting)

    def _live(self) -> list[Advert] | None:
        until, adverts = self._read
        if monotonic() >= until:
            try:
                adverts = list(live_members(self._store).values())
            except HeadraceError:
                return None
            self._read = monotonic() + _FRESH_SECONDS, adverts
        return adverts


class OtherCode:
    def __init__(self, app: Registry, store: Store) -> None:
        self._app = app
        self.peers = Peers(store)
        self._signatures: dict[str, str] = {}

    def signatures(self) -> dict[str, str]:
        """For the advert: by action, a digest of the arguments that it takes. Each is worked out once."""
        for name, action in list(self._app.actions.items()):
            if name not in self._signatures:
                self._signatures[name] = _digest(action.signature, self._app._stands_for(name) or ())
        if self._app.broker and names.ACTORS not in self._signatures:
            self._signatures |= actors_signature(self._app.broker.advertised())
        return self._signatures.copy()

    def review(self, task: Task, report: Failed, error: BaseException) -> None:
        """For a failure that `ran_nothing`. It may read the store."""
        report.declined = isinstance(error, deploys.NotOnWorker) or deploys.is_from_other_code(report.failure)
        if type(error) is TypeError and self._app._stands_for(task.action) is not None:
            return  # Such an action finds its own misfits, so this is the caller's mistake.
        if own := self._signatures.get(task.action):
            self.peers.review(task, report, lambda other: other.signatures.get(task.action, own) != own)


def _one_of(signatures: Iterable[str]) -> str:
    """At random, so that a task comes to each version in the end. The user's seeded generator is left alone."""
    return SystemRandom().choice([*signatures] or [""])


def actors_signature(actors: Mapping[str, ActorParameters]) -> dict[str, str]:
    """An entry of `Advert.signatures`. Actors share their subqueues, so they share a signature too."""
    shapes = [(name, each.positional, each.names and sorted(each.names)) for name, each in sorted(actors.items())]
    return {names.ACTORS: sha256(repr(shapes).encode()).hexdigest()[:12]}


def ran_nothing(task: Task, why: Failure, error: BaseException, *, was_called: bool) -> bool:
    """Whether an attempt failed only because its call doesn't fit the action."""
    if not was_called:
        return deploys.is_misfit(why)
    if type(error) is TypeError:  # Python found an argument missing, if no frame of the action's was entered.
        return not task.marked and all(is_own(frame) for frame, _ in walk_tb(error.__traceback__))
    return isinstance(error, deploys.NotOnWorker)


def _digest(signature: Signature, stands_for: Iterable[str]) -> str:
    """JSON Schemas would do, but making them imports pydantic, which would slow every worker's start."""
    seen: list[Any] = []
    words = [word for name in signature.parameters for word in (name, *_outline(signature.hints[name], seen))]
    return sha256(_ADDRESS.sub("", repr([signature.required, words, *stands_for])).encode()).hexdigest()[:12]


def _outline(written: Any, seen: list[Any], depth: int = _DEEPEST) -> Iterator[str]:
    """An annotation, and the fields and members of every class that it reaches."""
    annotation = bare(written)
    yield repr(written)
    if not depth or annotation in seen:
        return
    seen.append(annotation)
    if (cls := class_of(annotation)) and issubclass(cls, Enum):
        yield from cls.__members__
    fields = declared_fields(annotation) or {}
    yield from fields
    for inner in (*get_args(annotation), *fields.values()):
        yield from _outline(inner, seen, depth - 1)
