"""What schedulers push to clients and workers."""

from headrace_core.errors import Failure
from headrace_core.messages.base import RunState
from headrace_core.messages.keys import Served
from headrace_core.packing import Packed


class Outcome(Packed, tag=33):
    run: str
    state: RunState
    value: bytes = b""
    failure: Failure | None = None


class Reply(Packed, tag=34):
    request: str
    verdict: str
    """A word such as "accepted" or, with a `refusal`, its code."""
    refusal: str = ""
    value: bytes = b""
    """With `failure`: what had settled the wait, if a signal is "closed" because something else came first.
    For a `Receipt`, the id of the run."""
    failure: Failure | None = None


class Streamed(Packed, tag=56):
    """The run's stream has grown."""

    run: str


class Admission(Packed, tag=28):
    """The answer to `Ready`, on the channel that has the worker's name. A task that isn't `admitted` must go back."""

    task: bytes
    admitted: bool


Notice = Outcome | Served | Reply | Streamed
