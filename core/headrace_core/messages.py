"""Everything that travels through inboxes, queues and channels. Values in them are encoded, and stay so."""

from collections.abc import Callable
from typing import ClassVar, Literal, cast

from msgspec.structs import replace

from headrace_core.errors import Failure
from headrace_core.packing import Packed, decoder, pack
from headrace_core.plan import Effects

RunState = Literal["queued", "running", "waiting", "succeeded", "failed", "cancelled"]
Oversight = Literal["", "additions", "all"]
FINISHED: tuple[RunState, ...] = ("succeeded", "failed", "cancelled")


class ToRun(Packed):
    run: str


class Author(Packed):
    """Who starts or steers a run, as their client says, and why."""

    by: str
    note: str = ""


class BatchItem(Packed):
    ticket: bytes
    """Its caller waits for reports of a task with this id."""
    value: bytes
    owner: str
    """Its caller's round, which will need the blobs of its result."""
    priority: int
    tenant: str
    weight: int


class BatchOrigin(Packed):
    """What the run of one batch is to do."""

    action: str
    op: bytes
    """The packed `Call` of its one node."""
    parameter: str
    items: list[BatchItem]
    fingerprint: str
    losses: int = 0
    """For half of a batch that kept losing its worker: the count that it begins with."""


class Message(Packed):
    """A value for a run's mailbox."""

    name: str
    value: bytes
    id: str = ""
    """Its sender's own, if it has one."""
    sent: float = 0
    """With `serial`, set by the mailbox that accepts it."""
    serial: int = 0


class Submission(ToRun, tag=0):
    """Starts a run, and stays with it as its origin."""

    secret: bytes
    """Random. Tokens and per-node keys derive from it, so a reused run id shares none with its predecessor."""
    flow: str
    arguments: bytes
    channel: str = ""
    """Where the outcome is pushed."""
    priority: int = 0
    payload: str = ""
    """If the run's id was chosen or derived: the digest by which a second start is joined or refused."""
    parent: str = ""
    untyped: bool = False
    """Sent by a client without the app's code, so its arguments have yet to be read as the flow's types."""
    delay: float = 0
    deadline: float | None = None
    approval: bool = False
    tags: tuple[str, ...] = ()
    workspace: bytes = b""
    """A packed `Manifest`, or a reference to one."""
    trace: dict[str, str] | None = None
    retried: bool = False
    """It is a child that a retry has started anew, so it retries the failed runs that it joins by key."""
    order: int = 0
    """Its sender's time in microseconds, made unique. It orders runs that arrive together in several inboxes."""
    streak: int = 0
    """How many starts its sender had just made, one after another, without waiting for any run."""
    at: float = 0
    """The time before which it doesn't begin. Unlike `delay`, it doesn't depend on when a scheduler first sees it."""
    racing: bool = False
    """It is a child in an arm of a race, or below one, so it may do nothing irreversible."""
    key: str = ""
    """The `run_key` that it must claim, if its sender chose one. Else its flow's `unique` or `debounce` gives it."""
    queue: str = ""
    """In place of its flow's placement or, if it is a single action, of that action's queue."""
    tenant: str = ""
    weight: int = 1
    """How many tasks the tenant gets in one turn."""
    batch: BatchOrigin | None = None
    """Set if the run is the shared attempt of a batch's items."""
    oversight: Oversight = ""
    """For a child: which of its plans need approval, because an ancestor's do. See `oversight.py`."""
    message: Message | None = None
    """What `client.send` has for the run that holds `key`, whether that turns out to be this one or another."""
    follows: bytes = b""
    """The ticket of the ended run whose key and unread messages this one takes over."""
    author: Author | None = None
    actor_message: bytes = b""
    """Set if `flow` is a Dramatiq actor: its message, encoded or as a reference. `arguments` is then only for show."""
    under_key: bool = False
    """It is a child of a run that has a `unique` or `debounce` key, or is below one."""

    def begins(self, created: float) -> float:
        return max(created + self.delay, self.at)


# From workers


class AboutTask(ToRun):
    task: bytes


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
    """What `Retry.delay` asked for."""
    returned: bool = False
    """The action ran to its end, but its result was refused or couldn't be stored. So it must not be retried."""
    retry_after: bool = False
    """The action raised `RetryAfter`, for the wait in `delay`."""


class BatchDone(Done, tag=75):
    """The report of a batch whose function returned. Its other fields hold for each item, and `value` is unused."""

    results: list[bytes | Failed | None] = []  # noqa: RUF012  (msgspec copies an empty default)
    """`None` stands for an item that was left out, because its run was cancelled, paused or over."""


class Started(AboutTask, tag=3):
    """Sent before a `marked` task starts, and for any other once it has lasted a while. Again with each progress."""

    worker: str
    seconds: float = 0
    progress: tuple[float, float | None] | None = None
    storing: bool = False
    """The action has returned, and its worker is still storing the result. That doesn't count towards its timeout."""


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


# From clients


class AtIntake(ToRun, tag=80):
    """This run, and perhaps others, have joined their partition's intake."""


class Request(ToRun):
    """Gets a `Reply` on `channel`. It may arrive twice."""

    channel: str
    id: str


class Cancel(Request, tag=6):
    parent: str = ""
    """From a parent, it only applies to a run that this parent started."""
    replaced_by: str = ""
    """The run that is to take its key."""


class Pause(Request, tag=7):
    paused: bool


class Approve(Request, tag=8):
    digest: str
    rejection: Failure | None = None
    """If it is set, the plan is refused instead."""


class Signal(Request, tag=9):
    """Settles a wait, found by `token` if there is one and else by `name`."""

    name: str
    token: str
    value: bytes
    failure: Failure | None = None


class Send(Request, tag=57):
    message: Message


class Receipt(Request, tag=58):
    """Asks which run has accepted the message of the start that it is addressed to."""


class Rerun(Request, tag=10):
    replan: bool = False
    parent: str = ""


class Settle(Request, tag=11):
    node: str
    value: bytes
    failure: Failure | None = None


class Signed(Request, tag=105):
    """Another request, with its author. Format 1's requests are arrays without room for one."""

    author: Author
    request: bytes

    def opened(self) -> Request:
        """It is for this one's run, which differs from the first if a pointer has passed it on."""
        return replace(cast(Request, unpack_event(self.request)), run=self.run)


def signed(request: Request, author: Author | None) -> Request:
    return Signed(request.run, request.channel, request.id, author, pack(request)) if author else request


class Watch(ToRun, tag=12):
    """Asks for the outcome on one more channel."""

    channel: str


# Between schedulers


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


class Granted(AboutTask, tag=16):
    """A semaphore's answer to the ticket in `task`. Not `held` means: look again, what you waited for is there."""

    held: bool = True


class InLine(AboutTask, tag=24):
    """A semaphore is full, so the ticket in `task` must wait its turn."""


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


class ToCoordinator(Packed):
    """For a record that isn't a run's, but lives in a partition all the same. The record is called `prefix + id`."""

    prefix: ClassVar[str]

    id: str


class ToSemaphore(ToCoordinator):
    prefix = "gate:"


class Acquire(ToSemaphore, tag=19):
    ticket: bytes
    capacity: int
    cooldown: float = 0
    """How long a place stays taken after its release. This is what makes a rate."""
    priority: int = 0
    subqueue: str = ""
    """Where the call's task will go. While the call waits, it is counted there as held."""


class Release(ToSemaphore, tag=20):
    ticket: bytes
    published: bool = False
    """A memo lock's result is now in the cache, so all waiters may look again."""


class CountHeld(ToSemaphore, tag=29):
    """Gives the subqueue of a call that joined the line in store format 1, whose `Acquire` had none."""

    ticket: bytes
    subqueue: str


class Refill(ToSemaphore, tag=21):
    """A place has cooled down."""


# Between a run and its key

KeyStatus = Literal["asking", "waiting", "holding", "refused", "left"]


class KeyRule(Packed):
    """A `Unique` or a `Debounce`, as plain data. A debounced run follows, after a `period` of quiet."""

    then: Literal["join", "replace", "follow"]
    period: float = 0
    max_wait: float | None = None


class ToKey(ToCoordinator):
    prefix = "key:"


class Claim(ToKey, tag=65):
    """Gets a `Turn` from the key, or `Served` from another run."""

    ticket: bytes
    rule: KeyRule
    submission: Submission
    started: float
    """When its start was made, by the store's clock."""
    retry: bool = False
    """A run that had the key wants it back, at once or not at all."""
    declined: bytes = b""
    """The ticket of a run that it can't join, because that run is being stopped."""


class Leave(ToKey, tag=66):
    ticket: bytes
    joins: int | None = None
    """If given, the run leaves only if the key has passed it just this many claims, so that none is on its way."""


class Quiet(ToKey, tag=67):
    """A debounce's period may be over."""


class Turn(ToRun, tag=68):
    ticket: bytes
    state: KeyStatus
    behind: str = ""
    """The run that has the key, if that is another."""
    until: float | None = None
    """When its quiet period ends."""


class Join(ToRun, tag=69):
    """Asks the run with this `ticket` to serve another start too. Without a claim, it only checks that it is there."""

    key: str
    ticket: bytes
    claim: Claim | None = None
    renews: bool = False
    """The run is still waiting, and is to take that start's arguments."""
    until: float | None = None


class Served(ToRun, tag=70):
    """Tells a start, and then the clients that wait for it, which run serves it."""

    by: str
    refusal: Failure | None = None
    """If given, that run has refused the start's message, so nothing serves it."""


class HandOver(ToRun, tag=59):
    """The key has passed to a successor, and no more claims will come. The run is to send it the unread messages."""

    successor: str


class Inherit(ToRun, tag=60):
    """Gives a successor its turn, and its first messages."""

    messages: list[Message]


# To schedules


class Timing(Packed):
    """A timetable as it is stored. It has either `cron` or `every`."""

    cron: str
    timezone: str
    every: int = 0
    anchor: int = 0
    """The time from which `every` counts, forwards and backwards."""


class Definition(Packed):
    """Its fields are those of a `ScheduleRecord`."""

    flow: str
    timing: Timing
    overlap: Literal["skip", "allow"]
    declared: str
    template: Submission | None = None
    blobs: tuple[str, ...] = ()


class ToSchedule(ToCoordinator):
    prefix = "schedule:"


class ScheduleRequest(ToSchedule):
    """Gets a `Reply` on `channel`. It may arrive twice."""

    channel: str
    request: str


class SetSchedule(ScheduleRequest, tag=90):
    definition: Definition


class PauseSchedule(ScheduleRequest, tag=91):
    paused: bool


class DeleteSchedule(ScheduleRequest, tag=92):
    pass


class Trigger(ScheduleRequest, tag=93):
    run: str
    tick: int
    """The time that a `kwargs` function is given."""
    author: Author | None = None


class Backfill(ScheduleRequest, tag=94):
    start: float
    end: float
    author: Author | None = None


class Tick(ToSchedule, tag=95):
    """Its ticks up to `until` are due. With no time, it is only to be compared with the scheduler's code."""

    until: float = 0


class DeclareSchedule(ToSchedule, tag=96):
    """From a scheduler that has the schedule in its code, to one that may not."""

    definition: Definition


class Prepared(ToSchedule, tag=97):
    """A message again, with the arguments that the app's code gave for its ticks, or else why it gave none."""

    cause: Tick | Trigger | Backfill
    arguments: dict[int, bytes]
    problem: str = ""


# Between a call and its batcher


class ToBatcher(ToCoordinator):
    prefix = "batch:"


class AddItems(ToBatcher, tag=72):
    batch: BatchOrigin
    """With any number of items."""
    size: int
    wait: float


class Withdraw(ToBatcher, tag=73):
    ticket: bytes


class BatchDue(ToBatcher, tag=74):
    """A batch may have waited long enough."""


Event = (
    Submission | Done | Failed | Started | Returned | Checked | Lost | Cancel | Pause | Approve | Signal | Rerun
    | Settle | Watch | StartRun | Follow | Joined | ChildEnded | Probe | Granted | InLine | Continue | Acquire
    | Release | Refill | CountHeld | Emitted | Send | Receipt | HandOver | Inherit
    | Claim | Leave | Quiet | Turn | Join | Served | ChildSettled | AddItems | Withdraw | BatchDue | BatchDone
    | AtIntake | Signed | Restore | Requeued
    | SetSchedule | PauseSchedule | DeleteSchedule | Trigger | Backfill | Tick | DeclareSchedule | Prepared
)  # fmt: skip


# To workers


class TaskFiles(Packed):
    effects: Effects
    reads: bytes
    """A packed `Manifest` of the files to lay out, or a reference to one."""


class Task(Packed, tag=32):
    id: bytes
    run: str
    node: str
    action: str
    arguments: bytes
    owner: str
    """The owner that holds the blobs of its result. With `node`, it identifies the node for all time."""
    attempt: int = 1
    fingerprint: str = ""
    """Set if the result is to be cached."""
    key: str = ""
    """The idempotency key, where it isn't the node's own."""
    timeout: float | None = None
    marked: bool = False
    """Irreversible: the store must confirm its `Started` before it starts."""
    alone: bool = False
    """Unused since format 1. `losses` has taken its place."""
    role: Literal["call", "undo", "merge", "check"] = "call"
    """A `check` runs no action. Its `arguments` are a cache entry's `observed`, to compare with the disk."""
    result: bytes = b""
    """For an undo: the encoded result to undo."""
    files: TaskFiles | None = None
    trace: dict[str, str] | None = None
    losses: int = 0
    """How many workers have died with it. See `suspects`."""
    batch: tuple[str, ...] = ()
    """For a batch: the run that each item came from. Its one argument is the list of items."""
    queue: str = "default"
    message: bytes = b""
    """For a Dramatiq actor: its message. A flow's call has none at first, and the worker makes one of `arguments`."""


# To clients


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


Notice = Outcome | Served | Reply | Streamed

unpack_event: Callable[[bytes], Event] = decoder(Event, "A message")  # type: ignore[arg-type]
unpack_task = decoder(Task, "A task")
unpack_submission = decoder(Submission, "A run's submission")
unpack_notices = decoder(list[Notice], "A notice")
