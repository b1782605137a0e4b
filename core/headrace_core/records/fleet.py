"""What the store keeps of live processes and their code."""

from collections.abc import Collection, Sized
from typing import Any, Literal

from headrace_core.fingerprint.record import Code
from headrace_core.messages import KeyRule
from headrace_core.packing import Packed

CODE = "c"
"""The one field of the record that says what a fingerprint was made of."""


class FlowAdvert(Packed):
    """What a client without the app's code needs to start a flow."""

    parameters: dict[str, dict[str, Any]]
    """The JSON Schema of each, in order."""
    required: tuple[str, ...]
    keyed: bool = False
    types: bytes = b""
    """What `Parameters.published` gives, by which it derives the same run ids as a client with the code."""
    key_rule: KeyRule | None = None
    """Its `unique` or `debounce`."""


class Pool(Packed):
    """Some of a worker's slots, and the actions that share them."""

    name: str
    """`threads`, `coroutines`, or `queue:` and the name of a `DurableQueue`."""
    slots: int
    actions: tuple[str, ...]


class ActorParameters(Packed):
    """The arguments that a Dramatiq actor has room for."""

    positional: float
    names: frozenset[str] | None
    """`None` if it takes any."""

    def admit(self, args: Sized, kwargs: Collection[str]) -> bool:
        return len(args) <= self.positional and (not kwargs or self.names is None or self.names.issuperset(kwargs))


class Advert(Packed):
    role: Literal["scheduler", "worker"]
    host: str
    pid: int
    version: str
    subqueues: tuple[str, ...] = ()
    slots: int = 0
    """Unused: `pools` has the slots. It holds a place in the array, so that adverts of format 1 can be read."""
    code: dict[str, Code] = {}  # noqa: RUF012  (msgspec copies an empty default)
    """That of a worker's cached actions, or of a scheduler's flows."""
    flows: dict[str, FlowAdvert] = {}  # noqa: RUF012
    classes: dict[str, str] = {}  # noqa: RUF012
    """As `Done.classes`, for the classes that cache entries depend on and this process knows."""
    draining: bool = False
    """It finishes what it has and claims nothing more, so it offers no subqueues and no slots."""
    pools: tuple[Pool, ...] = ()
    partitions: tuple[str, ...] = ()
    """Those that a scheduler holds."""
    schedules: str = ""
    """A digest of the names of the schedules in a scheduler's code."""
    routes: str = ""
    """A digest of the routes that a scheduler's code allows for direct runs. Empty if it allows none."""
    every_queue: bool = False
    """A worker that adds any queue to `subqueues` once it has tasks."""
    own_queues: dict[str, str] = {}  # noqa: RUF012
    """The queue that each of a worker's actions names, unless that is the default."""
    signatures: dict[str, str] = {}  # noqa: RUF012
    """For each of a worker's actions, a digest of the arguments that it takes. `names.ACTORS` has one of `actors`."""
    actors: dict[str, ActorParameters] = {}  # noqa: RUF012
    """A scheduler's show that a message which no live worker can take is no mistake."""

    def admits(self, actor: str, args: Sized, kwargs: Collection[str]) -> bool:
        return actor in self.actors and self.actors[actor].admit(args, kwargs)
