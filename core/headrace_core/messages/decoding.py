"""From bytes to messages. Each function raises `Newer` or `Damaged`."""

from collections.abc import Callable
from typing import cast

from msgspec.structs import replace

from headrace_core.messages.base import Request
from headrace_core.messages.batchers import AddItems, BatchDue, Withdraw
from headrace_core.messages.between_runs import (
    ChildEnded,
    ChildSettled,
    Continue,
    Follow,
    Joined,
    Probe,
    Restore,
    StartRun,
)
from headrace_core.messages.keys import (
    Claim,
    Expect,
    Forget,
    HandOver,
    Inherit,
    Join,
    Leave,
    PingKey,
    PingStart,
    Pong,
    Quiet,
    Served,
    Turn,
)
from headrace_core.messages.notices import Admission, Notice
from headrace_core.messages.reports import (
    BatchDone,
    Checked,
    Done,
    Emitted,
    EndedDirectly,
    Failed,
    Lost,
    Ready,
    Requeued,
    Returned,
    Started,
    Stepped,
)
from headrace_core.messages.requests import (
    Approve,
    AtIntake,
    Cancel,
    Pause,
    Receipt,
    Rerun,
    Send,
    Settle,
    Signal,
    Signed,
    Watch,
)
from headrace_core.messages.schedules import (
    Backfill,
    DeclareSchedule,
    DeleteSchedule,
    PauseSchedule,
    Prepared,
    SetSchedule,
    Tick,
    Trigger,
)
from headrace_core.messages.semaphores import Acquire, CountHeld, Granted, InLine, Invited, Refill, Release
from headrace_core.messages.submissions import Submission
from headrace_core.messages.tasks import Task
from headrace_core.packing import decoder

Event = (
    Submission | Done | Failed | Started | Returned | Checked | Lost | Cancel | Pause | Approve | Signal | Rerun
    | Settle | Watch | StartRun | Follow | Joined | ChildEnded | Probe | Granted | InLine | Continue | Acquire
    | Release | Refill | CountHeld | Emitted | Send | Receipt | HandOver | Inherit | Expect | PingStart | PingKey | Pong
    | Claim | Leave | Quiet | Forget | Turn | Join | Served | ChildSettled | AddItems | Withdraw | BatchDue | BatchDone
    | AtIntake | Signed | Restore | Requeued | Stepped | EndedDirectly | Invited | Ready
    | SetSchedule | PauseSchedule | DeleteSchedule | Trigger | Backfill | Tick | DeclareSchedule | Prepared
)  # fmt: skip


unpack_event: Callable[[bytes], Event] = decoder(Event, "A message")  # type: ignore[arg-type]
unpack_task = decoder(Task, "A task")
unpack_submission = decoder(Submission, "A run's submission")
unpack_notices = decoder(list[Notice], "A notice")
unpack_admissions = decoder(list[Admission], "An admission")


def opened(signed: Signed) -> Request:
    """The request inside. It is for the outer one's run, which differs if a pointer has passed it on."""
    return replace(cast(Request, unpack_event(signed.request)), run=signed.run)
