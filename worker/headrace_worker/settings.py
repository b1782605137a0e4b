"""How much one worker process takes on."""

from collections.abc import Sequence
from dataclasses import dataclass

from headrace_core.flow import checks
from headrace_core.flow.declarations.options import simple_name

EVERY_QUEUE = "*"


@dataclass(frozen=True)
class WorkerSettings:
    threads: int = 8
    """Plain actions that run at once. More help actions that wait; actions that compute need more processes."""
    queues: Sequence[str] = ()
    """The queues to serve; by default only "default". "*" is every queue, at the cost of a look for new ones."""
    coroutines: int = 2000
    """`async def` actions that run at once. They share one event loop, so one that blocks delays the rest."""
    max_tasks: int | None = None
    """Tasks after which the process retires; by default never. It contains a leak, at the cost of a start-up."""
    max_memory: int | None = None
    """Bytes of peak resident memory past which the process retires; by default none. Running attempts finish first."""
    allow_volatile: bool = False
    """Start irreversible actions even if the store's settings keep it from confirming their start marks."""

    def __post_init__(self) -> None:
        checks.count("threads", self.threads)
        checks.count("coroutines", self.coroutines)
        checks.optional_count("max_tasks", self.max_tasks)
        checks.optional_count("max_memory", self.max_memory)
        if isinstance(self.queues, str):
            raise checks.invalid("queues", self.queues, f"a list of names, such as [{self.queues!r}]")
        for queue in self.queues:
            if queue != EVERY_QUEUE:
                simple_name("queue", queue)
