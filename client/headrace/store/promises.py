"""Where outcomes and replies arrive, and the table in which a listener finds them."""

from collections.abc import Callable
from weakref import WeakSet, ref

from headrace_core.messages import Notice

_FEWEST_TO_SWEEP = 1024


class Promise:
    """Where one run's outcome, or one request's reply, arrives. The listener refers to it only weakly."""

    __slots__ = ("__weakref__", "epoch", "id", "notice", "served", "server", "wakers")

    def __init__(self, id: str, epoch: object = None) -> None:
        self.id = id
        self.epoch = epoch
        """The listener's `epoch` when the push was asked for. If that has changed since, the push may be lost."""
        self.notice: Notice | None = None
        self.wakers: tuple[Callable[[], object], ...] = ()
        self.server: Promise | None = None
        """The promise of the run that serves this start, once that is known to be another."""
        self.served: WeakSet[Promise] | None = None
        """The promises that are to be filled with this one."""

    @property
    def run(self) -> str:
        return self.server.id if self.server else self.id


class Promises:
    """By id, the promises that something else still holds. Its user must hold a lock.

    A `WeakValueDictionary` runs Python code as each entry comes and goes, which costs a sixth of a start. This leaves
    dead entries until there are as many as live ones.
    """

    def __init__(self) -> None:
        self._refs: dict[str, ref[Promise]] = {}
        self._sweep_at = _FEWEST_TO_SWEEP

    def __len__(self) -> int:
        return len(self._refs)

    def get(self, id: str) -> Promise | None:
        return found() if (found := self._refs.get(id)) else None

    def get_or_add(self, id: str) -> Promise:
        if (found := self._refs.get(id)) and (promise := found()):
            return promise
        if len(self._refs) >= self._sweep_at:
            self.sweep()
        self._refs[id] = ref(promise := Promise(id))
        return promise

    def sweep(self) -> None:
        self._refs = {id: found for id, found in self._refs.items() if found()}
        self._sweep_at = max(2 * len(self._refs), _FEWEST_TO_SWEEP)
