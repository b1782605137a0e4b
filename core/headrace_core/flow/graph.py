"""The node format: what a body builds, a store keeps, the state machine executes and a plan is keyed from.

Nodes are in build order, so each comes after those that it names, and every block is a contiguous range.
Control flow is spelled with nodes too:

    branch:  Arm(True) … Result   Arm(False) … Result   Join
    catch:   Guard … Result       Rescue … Result       Join
    first:   Contender … Result Finish   Contender … Result Finish   First
    each:    Each  Item … Result      (the range after the head is a template, repeated for each leg)
    poll:    Poll  Item … Result
"""

from typing import ClassVar, Literal, get_args

from headrace_core.packing import Packed
from headrace_core.plan import Effects, Pin

DEFAULT_QUEUE = "default"
BY_NAME = "@"
"""Begins the signal key of a wait that `signal` can find by its name. Any other signal key begins with a node's id."""

OF_BODY = "\t"
"""In the signal key of a wait that an async body made, it comes between the name and a node's id."""
HANDOVER = b"\xc1"
"""Begins the result that `to` gives. MessagePack never uses this byte, so no value begins with it."""
ONCE = "once"
"""The `code` of an `Apply` that `hr.once` made. Its function is expected to vary, so it has no identity."""

Tier = Literal["sealed", "compensable", "irreversible"]


class RetrySpec(Packed):
    """A `Retry`, as plain data. Classes go by qualified name."""

    attempts: int
    initial: float
    factor: float
    max_delay: float
    jitter: float
    expires: float | None = None
    on: tuple[str, ...] = ()
    never: tuple[str, ...] = ()


class CacheSpec(Packed):
    """A `Cache`, as plain data."""

    ttl: float
    scope: str


AGENTS = ":agents"
"""The name of the limit that is the cap on agents."""


class LimitSpec(Packed):
    """A `Limit`, as plain data."""

    name: str
    concurrency: int | None = None
    rate: int | None = None
    per: float = 1.0
    keyed: bool = False


class BatchSpec(Packed):
    """The options of `@app.batch`, as plain data."""

    size: int
    wait: float
    parameter: str
    keyed: bool = False


class _Op(Packed):
    """What a node does. Its tag is stored, so a tag is never given to another op."""

    glue: ClassVar[bool] = False
    """Whether it only ties steps together. Such nodes aren't listed, and don't count toward `MAX_NODES`."""
    named_by: ClassVar[str] = ""
    """The field that names what it calls or waits for."""
    points_to: ClassVar[tuple[str, ...]] = ()
    """The fields that hold the index of a node. They change when the nodes join the graph of an async body."""
    unawaited: ClassVar[bool] = False
    """Whether it starts in an async body even if nothing awaits it."""


class Call(_Op, tag=0):
    named_by = "action"

    action: str
    tier: Tier = "sealed"
    queue: str = DEFAULT_QUEUE
    retry: RetrySpec | None = None
    timeout: float | None = None
    cache: CacheSpec | None = None
    key: Literal["none", "node", "arguments"] = "none"
    """Where its idempotency key comes from."""
    limits: tuple[LimitSpec, ...] = ()
    kind: str = "step"
    version: str = ""
    capabilities: tuple[str, ...] = ()
    nondeterministic: bool = False
    batch: BatchSpec | None = None

    @property
    def repeatable(self) -> bool:
        return self.tier != "irreversible" or self.key != "none"


class Apply(_Op, tag=1):
    named_by = "name"

    code: str
    name: str
    keywords: bool = False
    """Whether the last of its values is a dict of keyword arguments. As a dict, its secrets are masked by name."""


class Result(_Op, tag=2):
    """Gives its input back, once everything in its block has succeeded."""

    glue = True


class Arm(_Op, tag=3):
    """Succeeds if the truth of its input is `when`. Otherwise it is skipped, and so is everything behind it."""

    glue = True

    when: bool


class Join(_Op, tag=4):
    """Gives the one input that succeeded."""

    glue = True


class Guard(_Op, tag=5):
    """Opens the scope of a `catch`, which ends at node `rescue`. No `errors` means any that can be caught."""

    glue = True
    points_to = ("rescue",)

    rescue: int
    errors: tuple[str, ...] = ()


class Rescue(_Op, tag=6):
    """Gives the failure that its scope caught, once that scope has drained and been undone."""

    glue = True


class Each(_Op, tag=7):
    """Repeats the nodes up to `last` for each item of its input."""

    points_to = ("last",)

    last: int
    concurrency: int | None = None


class Poll(_Op, tag=8):
    """Repeats the nodes up to `last`, one leg at a time, until one gives `(reading, True)`."""

    points_to = ("last",)

    last: int
    every: float
    attempts: int
    backoff: str | float
    """A name, or the factor by which each wait exceeds the one before."""
    return_last: bool


class Item(_Op, tag=9):
    """What a leg is given."""

    glue = True


class Sleep(_Op, tag=10):
    until: bool = False


class Wait(_Op, tag=11):
    """Waits for a signal or, if it has `attempts`, for the answer to the prompt that is its input."""

    named_by = "name"

    name: str
    signal_key: str
    """Where its signal is kept. Empty if its input is a token that says so."""
    schema: str = ""
    """The JSON Schema of its value. Empty if any signal will do."""
    timeout: float | None = None
    attempts: int = 0


class Token(_Op, tag=12):
    glue = True
    named_by = "name"

    name: str
    signal_key: str
    depth: int = 0
    """How many of the legs around it are around its wait too."""


class Child(_Op, tag=13):
    named_by = "flow"

    flow: str
    keyed: bool = False


class Next(_Op, tag=14):
    """As a round's result, starts the next round."""

    glue = True
    named_by = "flow"

    flow: str


class Body(_Op, tag=20):
    """Runs an `async def` on its input. Each await appends nodes to the graph, as `turns.py` describes."""

    glue = True
    named_by = "flow"

    flow: str
    """Empty for an arm, a leg or a handler."""


class AsyncCall(Body, tag=21):
    """The body of an async flow that another flow calls."""

    glue = False


class Contender(_Op, tag=25):
    """Opens the scope of one arm of a race."""

    glue = True
    named_by = "name"

    name: str


class Finish(_Op, tag=26):
    """Gives its arm's result if that arm wins the race that ends at node `race`. Otherwise it undoes the arm."""

    glue = True
    points_to = ("race",)

    race: int


class First(_Op, tag=27):
    """Gives the result of the arm that won."""


class Emit(_Op, tag=28):
    """Adds its input to the run's stream."""

    unawaited: ClassVar[bool] = True


class Receive(_Op, tag=29):
    """Takes the next message of one name from the run's mailbox."""

    named_by = "name"

    name: str
    schema: str = ""
    """The JSON Schema of the message. Empty if any will do."""
    timeout: float | None = None


Op = (
    Call
    | Apply
    | Result
    | Arm
    | Join
    | Guard
    | Rescue
    | Each
    | Poll
    | Item
    | Sleep
    | Wait
    | Token
    | Child
    | Next
    | Contender
    | Finish
    | First
    | Emit
    | Body
    | AsyncCall
    | Receive
)

GLUE = frozenset(op for op in get_args(Op) if op.glue)


class Use(Packed):
    """The result of another node, read along an encoded path (empty for all of it)."""

    node: int
    path: bytes = b""
    optional: bool = False
    """Whether `MISSING` will do, if the path leads nowhere."""


class Files(Packed):
    effects: Effects
    conflict: str = "serialize"
    runtime: str = "delay-rebase"
    laned: bool = False
    """Whether it writes in a file lane: another writer of its files may run at the same time."""


class GraphNode(Packed):
    id: str
    op: Op
    parts: tuple[bytes, ...] = ()
    """Its encoded input, cut where the values of `uses` go."""
    uses: tuple[Use, ...] = ()
    after: tuple[int, ...] = ()
    """Nodes that must succeed first."""
    priority: int | None = None
    files: Files | None = None
    behind: tuple[int, ...] = ()
    """Nodes that files put before it. These edges only order."""


class Graph(Packed):
    nodes: list[GraphNode]
    result: int
    keep_going: bool = False
    has_files: bool = False
    pins: dict[str, Pin] | None = None
    """By node id, what each `apply` function used when a plan was made for review or approval."""
    planned: int = 0
    """If async bodies have appended nodes, how many it had before. The store has the two parts apart."""


def subject(op: Op) -> str:
    """The name of what a node calls or waits for."""
    return getattr(op, op.named_by) if op.named_by else type(op).__name__.lower()
