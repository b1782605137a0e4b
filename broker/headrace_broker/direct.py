"""A direct run: one plain call, whose start queues its task and whose report ends it, with no scheduler between.

Both writes leave the records that the machine would have left. So a scheduler can load such a run like any other, and
does when anything but a plain success happens to it. Schedulers say which actions may be run so by offering routes.
"""

from headrace_broker.batch import ROUTES, Ending, Launch, QueuedTask
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.graph import Call, Graph, GraphNode
from headrace_core.identity import owner
from headrace_core.messages import AboutTask, Direct, Done, EndedDirectly, Outcome, RunState, Submission, Task
from headrace_core.packing import Packed, Unreadable, decoder, pack
from headrace_core.records import GRAPH, HEADER, NODE, CallRecord, NodeState
from headrace_core.values import INLINE_BYTES

_ARGUMENTS = b"the place of the arguments"
_ONLY_NODE = NODE + "0"
_MOST_BYTES = INLINE_BYTES // 2
"""Of arguments. With more, the machine might store the graph as a blob."""
_NO_SALT = bytes(6)
"""The first task of a run with a fresh id needs nothing more to be unique."""


class Route(Packed):
    """How the schedulers would queue a lone call of one action, or of any actor in one queue."""

    op: Call
    priority: int | None
    counted: bool
    """Whether they keep metrics, and so must be told of each run that has ended."""
    licence: str = ""
    """A digest of the rest. The store heeds a launch or an ending only while its licence is on offer."""


class _ShortHeader(Packed):
    """The first fields of a `Header`. A reader gives the rest their defaults, and the store has less to copy."""

    state: RunState
    created: float
    ended: float | None = None
    value: bytes = b""


class _ShortCall(Packed, tag=CallRecord.__struct_config__.tag):
    """The same for a `CallRecord`."""

    state: NodeState
    reason: None
    due: None
    ready: float
    started: float
    ended: float
    attempts: int
    earlier_attempts: int
    value: bytes


_unpack_route = decoder(Route, "A route")


def route_field(flow: str) -> str:
    return "route:" + flow


def actors_route_field(queue: str) -> str:
    return "actors:" + queue


def read_route(store: Store, field: str) -> Route | None:
    (data,) = store.read([ROUTES], field)
    try:
        return _unpack_route(data) if data else None
    except Unreadable:
        return None


def is_plain_action(action: Action[..., object]) -> bool:
    """Whether a scheduler has nothing to decide or to time between the start of a call and its success."""
    op = action.usage.op
    waits = op.cache or op.limits or op.batch or action.keying
    return not (waits or op.timeout or op.tier == "irreversible" or op.key == "arguments" or action.usage.files)


def is_plain_start(start: Submission) -> bool:
    """Whether a client's start asks for nothing but a priority."""
    if start.delay or start.at or start.approval or start.key or start.tenant:
        return False
    if start.deadline is not None or start.tags or start.trace or start.payload or start.untyped or start.workspace:
        return False
    if start.actor_message:
        return len(start.arguments) + len(start.actor_message) <= _MOST_BYTES
    return not start.queue and len(start.arguments) <= _MOST_BYTES


def lone_graph(flow: str, op: Call, arguments: bytes, priority: int | None = None) -> Graph:
    return Graph([GraphNode("root." + flow, op, (arguments,), (), (), priority)], 0)


def actor_call(start: Submission) -> Call:
    return Call(names.ACTORS + start.flow, queue=start.queue)


def running_header(created: float) -> bytes:
    return pack(_ShortHeader("running", created))


def succeeded_fields(created: float, started: float, now: float, value: bytes) -> tuple[str, bytes, str, bytes]:
    """The names and values of the fields that change when a lone call succeeds at its first attempt."""
    node = _ShortCall("succeeded", None, None, created, started, now, 1, 0, value)
    return HEADER, pack(_ShortHeader("succeeded", created, now, value)), _ONLY_NODE, pack(node)


class Launcher:
    """Makes what the machine would make of plain starts. What is the same for a whole flow is worked out once."""

    def __init__(self, route: Route, like: Submission) -> None:
        self._route = route
        self._op = op = actor_call(like) if like.actor_message else route.op
        self._subqueue = names.subqueue(op.queue, op.action, op.tier)
        graph = lone_graph(like.flow, op, _ARGUMENTS, route.priority)
        self._node_id = graph.nodes[0].id
        self._before, _, self._after = pack(graph).rpartition(pack(_ARGUMENTS))

    def launch(self, start: Submission) -> Launch:
        """The run begins at the time that is its `order`."""
        route, op, now = self._route, self._op, start.order / 1e6
        id = names.task_id(start.order.to_bytes(8), _NO_SALT, start.run)
        task = Task(id, start.run, self._node_id, op.action, start.arguments, owner(start.secret, 0))
        task.queue, task.message = op.queue, start.actor_message
        task.direct = Direct(route.licence, start.flow, start.channel, now, start.streak, route.counted)
        node = CallRecord("queued", None, None, now, None, None, 1)
        node.task = id
        graph = self._before + pack(start.arguments) + self._after
        fields = (HEADER, running_header(now), GRAPH, graph, _ONLY_NODE, pack(node))
        queued = QueuedTask(id, start.priority if route.priority is None else route.priority, pack(task))
        return Launch(route.licence, fields, start.flow, self._subqueue, queued, start.streak > 0)


def ending(task: Task, direct: Direct, report: AboutTask, now: float, has_spoken: bool) -> Ending:
    """What the machine would make of a plain success.

    Any other last report only closes the run's record, which saves its scheduler a step. So does a success that must
    follow what the attempt has already sent to the inbox, or that has notes for its node.
    """
    if type(report) is not Done or has_spoken or report.notes:
        return Ending("", names.run_record(task.run))
    created, flow, value = direct.created, direct.flow, report.value
    started = max(now - report.seconds, created)
    return Ending(
        direct.licence,
        names.run_record(task.run),
        succeeded_fields(created, started, now, value),
        now,
        names.runs_index(flow, "running"),
        names.runs_index(flow, "succeeded"),
        direct.channel,
        pack(Outcome(task.run, "succeeded", value)) if direct.channel else b"",
        pack(EndedDirectly(task.run, flow, task.action, created, started, now)) if direct.counted else b"",
    )
