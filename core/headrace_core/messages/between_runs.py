"""What runs and schedulers send to runs."""

from headrace_core.errors import Failure
from headrace_core.messages.base import AboutTask, RunState, ToRun
from headrace_core.messages.requests import Rerun
from headrace_core.messages.submissions import Submission


class Follow(ToRun, tag=13):
    """A parent's node asks for a `ChildEnded`."""

    parent: str
    task: bytes
    flow: str
    payload: str
    owner: str
    forwarded: bool = False
    """It was meant for a start that this run serves, and has been checked against that."""


class StartRun(ToRun, tag=22):
    """Asks a run's own scheduler to start it, unless it exists. Parents and schedules start runs this way."""

    submission: Submission
    follow: Follow | None = None
    rerun: Rerun | None = None
    """What to ask of the run if it exists already."""
    private: bool = False
    """Only the sender can know the run's id, so no client can be creating it at the same moment."""

    @property
    def order(self) -> int:
        return self.submission.order


class Joined(AboutTask, tag=23):
    """The answer to a `Follow` of a run that hasn't ended."""

    shared: bool = False
    """The run has a key, so it may serve other starts, or wait for another run."""


class ChildSettled(ToRun, tag=71):
    """A person has recorded the last unknown outcome in a child."""

    child: str


class ChildEnded(AboutTask, tag=14):
    state: RunState
    value: bytes = b""
    failure: Failure | None = None
    changes: bytes = b""
    irreversible: bool = False


class Probe(ToRun, tag=15):
    """Passed down from each run to the children that it waits for. If it comes back, they wait on each other."""

    path: tuple[str, ...]
    task: bytes


class Restore(ToRun, tag=106):
    """A run's records from the history database, or none if that lacks the run."""

    records: dict[str, dict[str, bytes]]
    blobs: list[str]
    read_at: float
    then: bytes = b""
    """The event that asked for the run. Without one, only the run's tombstone is wanted."""


class Continue(ToRun, tag=18):
    """The run has more to do than one commit may carry, or its timers up to `until` are due.

    Timers go through the inbox, so that a report or a signal that came in time is seen before its timeout.
    """

    until: float = 0
