"""Dramatiq's pipelines and groups in an action, where an earlier attempt may have sent all of one, or a part.

A broker sees only the first message of a pipeline, and copies of a group's members one by one. Dramatiq has no hook for
the whole, so its methods are wrapped. Outside an action they do as they did.
"""

from collections import Counter
from collections.abc import Iterable
from copy import copy
from functools import cache, wraps
from typing import Any

from dramatiq import Message, group, pipeline
from dramatiq.middleware import GroupCallbacks
from dramatiq.rate_limits import Barrier

from headrace.dramatiq.identity import Fields, identity_of, pipeline_of
from headrace.dramatiq.in_action import SendingBroker, announced, is_in_action, note_stages, stand_for, stored_messages
from headrace.dramatiq.results import SENT_AS
from headrace.starts.in_action import counted_message
from headrace.store.reader import PAGE
from headrace_core.errors import HeadraceError
from headrace_worker.actors.broker import raise_for_dramatiq
from headrace_worker.actors.followers import BARRIER, CALLBACKS, run_after

_HELD_CALLBACKS = "_headrace_callbacks"
"""The attribute of a group that has its callbacks as messages. Dramatiq keeps only their dicts."""


@cache
def intercept_compositions() -> None:
    run_pipeline: Any = pipeline.run
    run_group: Any = group.run
    add_callback: Any = group.add_completion_callback

    @wraps(run_pipeline)
    def pipeline_run(self: Any, *, delay: int | None = None) -> Any:
        run_pipeline(self, delay=delay)
        if is_in_action():
            _take_ids(self.messages)
        return self

    @wraps(add_callback)
    def add_completion_callback(self: Any, message: Message[Any]) -> None:
        add_callback(self, message)
        vars(self).setdefault(_HELD_CALLBACKS, []).append(message)

    @wraps(run_group)
    def group_run(self: Any, *, delay: int | None = None) -> Any:
        broker = self.broker
        if not (self.completion_callbacks and is_in_action() and _is_all_ours(self)):
            return run_group(self, delay=delay)
        recorder = _Recorder(broker)
        run_group(recorder.in_place_of_broker(self), delay=delay)
        try:
            _send_group(broker, self, recorder.members, recorder.delays)
        except HeadraceError as error:
            raise_for_dramatiq(error)
        return self

    setattr(pipeline, "run", pipeline_run)  # noqa: B010
    setattr(group, "run", group_run)  # noqa: B010
    setattr(group, "add_completion_callback", add_completion_callback)  # noqa: B010


class _Recorder:
    """A broker that only notes what a group would send."""

    def __init__(self, broker: SendingBroker) -> None:
        self.middleware = broker.middleware
        self.members: list[Fields] = []
        self.delays: list[int | None] = []

    def in_place_of_broker(self, whole: Any) -> Any:
        whole = copy(whole)
        whole.children = [pipeline([c], broker=self) if isinstance(c, pipeline) else c for c in whole.children]
        whole.broker = self
        return whole

    def enqueue(self, message: Message[Any], *, delay: int | None = None) -> None:
        self.members.append(vars(message))
        self.delays.append(delay)


def _send_group(broker: SendingBroker, whole: Any, members: list[Fields], delays: list[int | None]) -> None:
    """Send the members that no attempt has sent.

    A barrier counts a fixed number of members, so the group is identified as a whole, though in any order.
    """
    connection, held = broker._connection, list(map(_messages_of, whole.children))
    ready = [announced(broker, member, delay) for member, delay in zip(members, delays, strict=True)]
    members = list(map(vars, ready))
    digests = [identity_of(member, without=(BARRIER, CALLBACKS)) for member in members]
    identity = [sorted(digests), list(map(identity_of, whole.completion_callbacks))]

    def send(place: int, run: str) -> None:
        broker._enqueue(ready[place], delays[place], run, is_announced=True)

    with counted_message("a group of actors", "run", identity, connection.codec, takes_id=False) as id:
        runs = _member_runs(id or _shared_options(members[0])[BARRIER], digests)  # A forked process counts nothing.
        for messages, run in zip(held, runs, strict=True):
            note_stages(vars(messages[0]), run)
        firsts = list(stored_messages(connection, runs))
        if is_new := not any(firsts):
            send(0, runs[0])
            # An attempt that was taken for dead may still be sending, and both must use one barrier.
            firsts[0] = next(stored_messages(connection, runs[:1]))
        unsent = [place for place in range(is_new, len(members)) if not firsts[place]]
        shared = _shared_options(next((vars(first) for first in firsts if first), members[0]))
        if shared[BARRIER] != _shared_options(members[0])[BARRIER]:
            if unsent:
                _restore_barrier(broker, shared[BARRIER], members, runs)
            for messages, first, run in zip(held, firsts, runs, strict=True):
                if first:
                    stand_for(broker, vars(messages[0]), vars(first), run)
                    _take_ids(messages)
            _stand_for_callbacks(broker, whole, shared)
        for place in unsent:
            pipeline_of(members[place])[-1]["options"].update(shared)
            send(place, runs[place])


def _member_runs(id: str, digests: list[str]) -> list[str]:
    equal: Counter[str] = Counter()
    runs = []
    for digest in digests:
        runs.append(run_after(f"{id} {digest}", equal[digest]))
        equal[digest] += 1
    return runs


def _shared_options(member: Fields) -> dict[str, Any]:
    options = pipeline_of(member)[-1]["options"]
    return {BARRIER: options[BARRIER], CALLBACKS: options[CALLBACKS]}


def _restore_barrier(broker: SendingBroker, barrier: str, members: list[Fields], runs: list[str]) -> None:
    """If it has expired between the attempts, every member would find it cleared. Otherwise this changes nothing."""
    last_runs = []
    for member, run in zip(members, runs, strict=True):
        for _ in pipeline_of(member)[1:]:
            run = run_after(run)
        last_runs.append(run)
    pages = (broker._connection.runs.heads(last_runs[at : at + PAGE]) for at in range(0, len(runs), PAGE))
    left = sum(not (head and head.header and head.header.state == "succeeded") for page in pages for head in page)
    hooks = next(each for each in broker.middleware if isinstance(each, GroupCallbacks))
    if left:
        Barrier(hooks.rate_limiter_backend, barrier, ttl=hooks.barrier_ttl).create(left)  # type: ignore[no-untyped-call]


def _stand_for_callbacks(broker: SendingBroker, whole: Any, shared: dict[str, Any]) -> None:
    for place, (own, first) in enumerate(zip(whole.completion_callbacks, shared[CALLBACKS], strict=True)):
        own["options"][SENT_AS] = first["message_id"]
        stand_for(broker, own, first, run_after(shared[BARRIER], place))
    _take_ids(vars(whole).get(_HELD_CALLBACKS, ()))


def _take_ids(messages: Iterable[Message[Any]]) -> None:
    for message in messages:
        vars(message)["message_id"] = message.options.pop(SENT_AS, message.message_id)


def _messages_of(child: Message[Any] | pipeline) -> list[Message[Any]]:
    return child.messages if isinstance(child, pipeline) else [child]


def _is_all_ours(whole: Any) -> bool:
    broker = whole.broker
    return isinstance(broker, SendingBroker) and all(getattr(c, "broker", broker) is broker for c in whole.children)
