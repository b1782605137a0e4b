"""What workers report about tasks."""

from headrace_core.errors import Failure
from headrace_core.messages.base import AboutTask, ToRun
from headrace_core.packing import Packed


class Done(AboutTask, tag=1):
    value: bytes
    seconds: float
    cacheable: bool = False
    """Whether the code that ran had the task's fingerprint, before and after, and kept to its declared files."""
    changes: bytes = b""
    """Packed `Changes`, or a reference to them."""
    notes: tuple[str, ...] = ()
    """How it strayed from an `expected` boundary."""
    classes: dict[str, str] | None = None
    """By label, the fingerprint of each class in its arguments or its result that the action's own doesn't cover."""
    observed: bytes | None = None
    """The state of the files that it read without declaring them: packed, or a reference. Empty if it read none,
    and `None` if nobody watched. Only workers look inside."""


class Failed(AboutTask, tag=2):
    failure: Failure
    seconds: float = 0
    delay: float | None = None
    """The wait that `Retry.delay`, or the exception, asked for."""
    returned: bool = False
    """The action ran to its end, but its result was refused or couldn't be stored. So it must not be retried."""
    retry_after: bool = False
    """The action raised `RetryAfter`, for the wait in `delay` or else the usual one."""
    declined: bool = False
    """Nothing ran, since the task doesn't fit the worker's code, and it may fit another's. See `deploys`."""
    taker: str = ""
    """With `declined`: the signature of live workers that it may fit, if there are any."""


class BatchDone(Done, tag=75):
    """The report of a batch whose function returned. Its other fields hold for each item, and `value` is unused."""

    results: list[bytes | Failed | None] = []  # noqa: RUF012  (msgspec copies an empty default)
    """`None` stands for an item that was left out, because its run was cancelled, paused or over."""


class Stepped(Done, tag=125):
    """The report of a call in a stretch, whose worker has asked for the next call."""

    granted: float | None = None
    """When the store gave it that call, if it did. The store writes this field, which must stay the last."""


class Started(AboutTask, tag=3):
    """Sent before a `marked` task starts, once any other task has lasted a while, and with each report of progress."""

    worker: str
    seconds: float = 0
    progress: tuple[float, float | None] | None = None
    storing: bool = False
    """The attempt is waiting for the store, or its result is being stored. That doesn't count towards its timeout."""
    waited: float = 0
    """The seconds of such waits that are over. Its timeout ends that much later."""
    intended: bool = False
    """It had to wait for an intent, and the store is one on which later tasks may do so ahead of their limits."""


class Ready(AboutTask, tag=27):
    """The intent of a task that is `ahead` has been confirmed. Its worker now waits for an `Admission`."""

    worker: str


class Emitted(AboutTask, tag=55):
    """Values for the run's stream. It may arrive twice."""

    first: int
    """How many values the attempt had emitted before these."""
    values: list[bytes]


class Returned(AboutTask, tag=4):
    """The task never started: a worker handed it back, or it was recalled from its subqueue."""


class Verdict(Packed):
    """What a worker found when it compared a cache entry's `observed` with its own disk."""

    digest: bytes
    """Of the `observed` that it compared."""
    changes: tuple[str, ...]
    """A sentence for each of the first few differences. With none, the entry may be served."""


class Checked(Returned, tag=17):
    """The report of a task whose role is `check`. The action didn't run, so its node asks the cache again."""

    verdict: Verdict


class Requeued(Returned, tag=100):
    """Dramatiq's middleware has enqueued the task's message again, as `Retries` does. It stays in the same node."""

    message: bytes
    delay: float
    failure: Failure | None


class Lost(AboutTask, tag=5):
    """The worker that had claimed it is dead."""

    alone: bool = False
    """No other suspect died with it."""


class EndedDirectly(ToRun, tag=120):
    """A direct run has succeeded, and its records say so already. This is only for a scheduler's metrics."""

    flow: str
    action: str
    created: float
    started: float
    ended: float
