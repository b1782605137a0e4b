"""Runs bodies, `apply` functions and key functions. Whatever they do fails only their own run.

Several threads may be here at once, though only rarely for one run.
"""

import json
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, cast
from zlib import crc32

from msgspec import Struct, structs

from headrace_broker import direct
from headrace_core import oversight
from headrace_core.current_run import HANG_SECONDS
from headrace_core.deploys import CLASS_CHANGES
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import failure, failure_of
from headrace_core.flow.awaiting.interpreter import Setting
from headrace_core.flow.body.planned import describe
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.flow import Runnable
from headrace_core.flow.declarations.keying import needs_own_run
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.graph import Apply, Body, Graph, Receive, Wait
from headrace_core.flow.message_types import early_objection, objection, opening
from headrace_core.flow.planning.build import Built, build, build_without_files, reference_only, workspace_required
from headrace_core.flow.planning.pinning import (
    BUILT_AGAIN,
    Pinner,
    keep_identities,
    pin_functions,
    whole_plan,
    with_format_1_identities,
)
from headrace_core.flow.turns import is_sealed, prefix
from headrace_core.identity import idempotency_key, needs_run_id, payload_digest, run_key
from headrace_core.messages import KeyRule, Message
from headrace_core.packing import pack, unstow
from headrace_core.plan import Glob
from headrace_core.records import Header
from headrace_core.values import MISSING, Checker, Codec, Keep, items_of, project
from headrace_core.values.checking.schema_growth import has_only_grown
from headrace_core.workspace import Changes, Workspace, unpack_files
from headrace_scheduler.jobs.bodies import Player
from headrace_scheduler.machine import instructions
from headrace_scheduler.machine.instructions import Drift, Job, NodeError, Planning, Round, Script
from headrace_scheduler.machine.kinds.call import batch_runs
from headrace_scheduler.machine.opening import open_round
from headrace_scheduler.machine.run import Run

Loader = Callable[[str, bytes], bytes]
"""Gives the contents of a blob. It is also given the value that refers to the blob, which may refer to more."""

STUCK = failure(
    "user_code_stuck",
    f"A body, an `apply` function or a key function ran for over {HANG_SECONDS:g} s, or kept killing the scheduler. "
    "They must be quick and pure: move the work into an action.",
)
_PLANS_OTHERWISE = "planned this node differently: it read different data, or it has been edited"
"""A function's identity covers its code and the values that it captured, so the two causes look alike."""
_OPEN_AHEAD = 2500
"""A plan with more nodes than this gets its cells here, which keeps that work off the stepping thread too."""


class Interruption(BaseException):
    """Raised through the user's code by whoever runs it, and never the code's own failure."""


class UserCode:
    def __init__(self, app: Registry) -> None:
        self.app = app
        self.stuck: set[str] = set()
        """Runs whose code must not be entered again."""
        self.projected: tuple[bytes, object] | None = None
        """The result that was last read from, and its decoded value. A fan reads one result many times."""
        self.pinner = Pinner(app.values)
        self.replay_mistakes: dict[str, Drift] | None = None
        """Set by the test engine, to have every turn of an async body replayed. It has the runs that differed."""

    def forget(self) -> None:
        """Let go of what is only kept to speed up a series of jobs."""
        self.projected = None
        self.pinner.taken.clear()

    def lone_graph(self, run: Run) -> Graph | None:
        """The graph of a run that is one call, or `None` if it needs planning. It decodes no arguments."""
        action, origin = self.app.find(run.flow), run.origin
        if origin.batch:
            return batch_runs.graph_of(origin.batch)
        if origin.actor_message:
            return direct.lone_graph(run.flow, direct.actor_call(origin), run.arguments)
        may_ask = origin.approval or origin.oversight
        if not isinstance(action, Action) or origin.untyped or may_ask or action.usage.files:
            return None
        usage = action.usage
        op = structs.replace(usage.op, queue=origin.queue) if origin.queue else usage.op
        return direct.lone_graph(action.name, op, run.arguments, usage.priority)

    def key_hold(self, name: str) -> float:
        flow = self.app.flows.get(name)
        return (flow and flow.keep_key_after_failure) or 0

    def key_rule(self, name: str) -> KeyRule | None:
        flow = self.app.find(name)
        return flow.keying.rule if flow and flow.keying else None

    def perform(self, job: Job, load: Loader) -> Any:
        method, code = _METHODS[type(job.instruction)]
        if self.stuck and job.round.origin.run in self.stuck:
            raise NodeError(STUCK)
        performer = _Performer(self, self.app, self.app.values, job.round, load)
        try:
            try:
                return method(performer, job.instruction)
            except Drift as drift:
                drift.unplannable = not performer.can_plan()
                raise
        except (NodeError, Drift, Interruption):
            raise
        except BaseException as error:
            if is_outage(error):
                raise
            raise NodeError(failure_of(error, code)) from None


class _Performer(Struct):
    """One method for each instruction."""

    _code: UserCode
    _app: Registry
    _codec: Codec
    _round: Round
    _load: Loader

    def plan(self, _: instructions.Plan) -> Planning:
        round, flow, contents = self._round, self._find(self._round.flow), []
        if round.number:
            self._check_rounds()
            if flow.keying and flow.name != round.origin.flow:
                raise needs_own_run(flow.name)

        def keep(data: bytes) -> bytes:
            contents.append(data)
            return reference_only(data)

        graph, code = self._build(flow, keep)
        # An async flow asks once it has made its first addition.
        asks = round.needs_approval or (round.overseen and not is_sealed(graph.nodes))
        asks = asks and type(graph.nodes[0].op) is not Body
        if asks:
            pin_functions(graph, code, self._codec)
        if code and round.graph.nodes:
            keep_identities(graph, code, round.graph, self._codec)
        digest = whole_plan(round.flow, graph, self._files(), edition=round.edition).digest if asks else ""
        opened = None
        if len(graph.nodes) > _OPEN_AHEAD and not round.graph.nodes:
            open_round(opened := Run(round.origin, Header("running", 0)), graph)
        deadline = None if isinstance(flow, Action) else flow.deadline
        return Planning(graph, pack(graph), deadline, code, contents, digest, opened)

    def can_plan(self) -> bool:
        if self._app.find(self._round.flow) is None:
            return False
        self._build_again()
        return not self._round.build_error

    def resume(self, asked: instructions.Resume) -> instructions.Resumed:
        round, player = self._round, self._player(asked.script)
        if (mistakes := self._code.replay_mistakes) is None:
            return player.resume(asked.cues, round.graph)
        return player.resume_twice(asked.cues, round.graph, mistakes, round.origin.run)

    def replay(self, asked: instructions.Replay) -> object:
        return self._player(asked.script).functions()

    def find_differences(self, asked: instructions.FindDifferences) -> list[int | None]:
        return [self._first_difference(script, needed) for script, needed in asked.scripts]

    def _first_difference(self, script: Script, needed: tuple[tuple[int, int], ...]) -> int | None:
        try:
            self._player(script).functions()
        except Drift as drift:
            return drift.turn
        for node, turn in needed:
            try:
                self.find_code(instructions.FindCode(node))
            except Drift:
                return turn
        return None

    def digest(self, asked: instructions.Digest) -> str:
        graph = prefix(self._round.graph, asked.size)
        return whole_plan(self._round.flow, graph, self._files(), edition=asked.edition).digest

    def find_code(self, asked: instructions.FindCode | instructions.Apply) -> Any:
        graph = self._round.graph
        node = graph.nodes[asked.node]
        if isinstance(node.op, Wait | Receive):
            return self._checker(node.op.schema, node.id)
        fn = self._captured(cast(Apply, node.op).code, node.id)
        if graph.pins and node.id in graph.pins and (departure := self._code.pinner.departure(fn, graph.pins[node.id])):
            raise Drift(departure)
        return fn

    def apply(self, asked: instructions.Apply) -> bytes:
        op, fn = cast(Apply, self._round.graph.nodes[asked.node].op), self.find_code(asked)
        values = self._decode(asked.arguments)
        result = fn(*values[:-1], **values[-1]) if op.keywords else fn(*values)
        return self._codec.encode(result, f"the result of {op.name}")

    def project(self, asked: instructions.Project) -> list[bytes]:
        values = []
        for value, encoded_path, optional, source in asked.reads:
            if (whole := self._code.projected) is None or whole[0] is not value:
                whole = self._code.projected = value, self._decode(value)
            path = self._decode(encoded_path)
            if (found := project(whole[1], path)) is MISSING and not optional:
                message = f"`{describe(source, path)}` leads nowhere: the result has no such field or item."
                raise NodeError(failure("missing_dependency", message, path=describe(source, path)))
            values.append(self._codec.encode(found))
        return values

    def split(self, asked: instructions.Split) -> list[bytes]:
        whole = self._decode(asked.value)
        if (items := items_of(whole)) is None:
            raise HeadraceError("invalid_payload", f"hr.each needs a list, and got a {type(whole).__name__}.")
        encoded = [self._codec.encode(item) for item in items]
        return sorted(encoded) if isinstance(whole, set | frozenset) else encoded

    def decode(self, asked: instructions.Decode) -> Any:
        return self._decode(asked.value)

    def truth(self, asked: instructions.Truth) -> bool:
        return bool(self._decode(asked.value))

    def read_signal(self, asked: instructions.ReadSignal) -> bytes:
        return self._codec.encode(self._as_waited_for(asked.node, asked.value))

    def check_first_message(self, _: instructions.CheckFirstMessage) -> str:
        message = cast(Message, self._round.origin.message)
        flow = self._find(self._round.flow)
        arguments = self._decode(self._round.arguments)
        built = opening(flow, flow.signature.coerce(arguments) if self._round.origin.untyped else arguments)
        return objection(flow, built, message.name, self._decode(message.value))

    def check_early(self, asked: instructions.CheckEarly) -> str | None:
        flow = self._find(self._round.flow)
        return early_objection(flow, asked.name, self._decode(asked.value), is_signal=asked.is_signal)

    def same_signal(self, asked: instructions.SameSignal) -> bool:
        first, second = ({"value": self._as_waited_for(asked.node, value)} for value in asked.values)
        return payload_digest(first, first, self._codec) == payload_digest(second, second, self._codec)

    def read_result(self, asked: instructions.ReadResult) -> bytes:
        if not (action := self._app.actions.get(asked.action)):
            return asked.value
        result = action.signature.result.coerce(self._decode(asked.value), f"the result of {asked.action}")
        return self._codec.encode(result)

    def idempotency_key(self, asked: instructions.IdempotencyKey) -> str:
        if not (action := self._app.actions.get(asked.action)) or not action.key_function:
            raise Drift
        action.signature.check_names(arguments := self._decode(asked.arguments))
        return idempotency_key(action.signature.call(action.key_function, arguments), self._codec)

    def limit_key(self, asked: instructions.LimitKey) -> str:
        action = self._app.actions.get(asked.action)
        functions = [limit.key for limit in action.limits if limit.name == asked.limit] if action else []
        if not action or not functions or not (function := functions[0]):
            raise Drift
        action.signature.check_names(arguments := self._decode(asked.arguments))
        if batch := self._round.origin.batch:  # all its items have the same key
            arguments = {name: items[0] for name, items in arguments.items()}
        try:
            # Any value may be a limit's key, even one that would be too vague for an idempotency key.
            return idempotency_key(action.signature.call(function, arguments) or [], self._codec)
        except Exception as error:
            if not batch:
                raise
            kind = type(error).__name__
        # Every caller gets this failure, so it must not quote the item, even through a chained exception.
        message = f"The key function of the limit {asked.limit!r} raised a {kind} for an item of the batch."
        raise HeadraceError("uncanonical_idempotency_key", message)

    def batch_key(self, asked: instructions.BatchKey) -> str:
        action = self._app.actions.get(asked.action)
        if not (action and action.batching and action.batching.key):
            raise Drift
        return run_key(action.name, action.batching.key(*self._decode(asked.arguments).values()), self._codec)

    def child_identity(self, asked: instructions.ChildIdentity) -> tuple[str, str]:
        flow, arguments = self._find(asked.flow), self._decode(asked.arguments)
        if (id := self._app.keyed_run_id(flow, arguments)) is None:
            raise Drift
        payload = flow.signature.sameness.payload(arguments)
        return id, payload_digest(payload.whole, payload.given, payload.codec)

    def tick_arguments(self, asked: instructions.TickArguments) -> dict[int, bytes]:
        schedule = self._app.schedules[asked.schedule]
        return {tick: self._codec.encode(schedule.arguments(tick)) for tick in asked.ticks}

    def _as_waited_for(self, index: int | None, data: bytes) -> Any:
        """Decode a value, and read it as the type of a wait, if there is one that has a type."""
        node = None if index is None else self._round.graph.nodes[index]
        if node is None or not (op := cast("Wait | Receive", node.op)).schema:
            return self._decode(data)
        return self._checker(op.schema, node.id).coerce(self._decode(data), f"the value for {op.name!r}")

    def run_key(self, _: instructions.RunKey) -> str:
        flow, round = self._find(self._round.flow), self._round
        if not flow.keying:
            raise Drift
        arguments = self._decode(round.arguments)
        if round.origin.untyped:
            arguments = flow.signature.coerce(arguments)
        else:  # a child's planned arguments must not displace a run before they are found to be wrong
            flow.signature.check(arguments)
        return flow.keying.key_for(arguments, round.origin.workspace, round.origin.tenant)

    def _find(self, name: str) -> Runnable:
        if (flow := self._app.find(name)) is None:
            raise Drift
        return flow

    def _check_rounds(self) -> None:
        for name in (self._round.origin.flow, self._round.flow):
            flow = self._app.flows.get(name)
            if flow and flow.max_rounds is not None and self._round.number >= flow.max_rounds:
                message = f"Flow {name!r} has had its {flow.max_rounds} rounds. Raise `max_rounds`, or fix its way out."
                raise NodeError(failure("max_rounds_exceeded", message))

    def _build(self, flow: Runnable, keep: Keep, *, again: bool = False) -> Built:
        round, origin = self._round, self._round.origin
        arguments = self._decode(round.arguments)
        if origin.untyped and not round.number:
            arguments = flow.signature.coerce(arguments)
            if not origin.payload and self._app.keyed_run_id(flow, arguments):
                raise needs_run_id(flow.name)
        elif origin.parent or round.number or not arguments.keys() <= flow.signature.parameters.keys():
            flow.signature.check(arguments)
        if not origin.workspace and not round.changes:
            return (build if origin.parent else build_without_files)(
                flow, arguments, keep, rebuilding=again, queue=origin.queue
            )
        files = self._files()
        workspace = cache(lambda: Workspace(files))
        return build(
            flow, arguments, keep, lambda glob: list(workspace().select([glob])), rebuilding=again, queue=origin.queue
        )

    def _player(self, script: Script) -> Player:
        return Player(script, script.loaded, self._app.flows, self._setting, self._decode, self._load)

    def _setting(self) -> Setting:
        round, origin, flow = self._round, self._round.origin, self._find(self._round.flow)
        files, has_none = self._files(), not (origin.workspace or round.changes or origin.parent)
        workspace = cache(lambda: Workspace(files))

        def glob(wanted: Glob) -> list[str]:
            if has_none:
                raise workspace_required(flow.name, wanted)
            return list(workspace().select([wanted]))

        pinned, salt = oversight.covers_additions(origin), crc32(origin.secret) << 20
        return Setting(
            round.flow, self._codec, self._app.flows, flow.placement, glob, pinned, salt, origin.queue, not has_none
        )

    def _files(self) -> Changes:
        """The workspace that the round began with."""
        uploaded, changed = self._round.origin.workspace, self._round.changes

        def load(digest: str) -> bytes:
            return self._load(digest, uploaded + changed)

        return unpack_files(unstow(uploaded, load)) | unpack_files(unstow(changed, load))

    def _checker(self, schema: str, node: str) -> Any:
        """A wait's type may grow while it waits, unless people approve the run: their digest covers its schema."""
        code, origin = self._all_captured(node), self._round.origin
        if node in code.get(schema, ()):
            return code[schema][node]
        if not (origin.approval or origin.oversight):
            for identity, by_node in code.items():
                if isinstance(by_node.get(node), Checker) and has_only_grown(json.loads(schema), json.loads(identity)):
                    return by_node[node]
        return self._captured(schema, node)

    def _captured(self, identity: str, node: str) -> Any:
        round, found = self._round, self._all_captured(node).get(identity, {})
        if node in found:
            return found[node]
        if round.scripts.get(node):
            raise Drift(BUILT_AGAIN + _PLANS_OTHERWISE)
        if len(found) != 1:
            raise Drift(BUILT_AGAIN + (f"raised {round.build_error}" if round.build_error else _PLANS_OTHERWISE))
        return next(iter(found.values()))

    def _all_captured(self, node: str) -> dict[str, dict[str, Any]]:
        """What a node's body captured can't be stored, so after a restart the body is built again to find it."""
        if script := self._round.scripts.get(node):
            return self._player(script).functions()
        return self._build_again()

    def _build_again(self) -> dict[str, dict[str, Any]]:
        round = self._round
        if round.code is None:
            try:
                built = self._build(self._find(round.flow), reference_only, again=True)
                round.code = with_format_1_identities(built.code)
            except Exception as error:
                if is_outage(error) or isinstance(error, Drift):
                    raise
                round.code, round.build_error = {}, _cause(error)
        return round.code

    def _decode(self, data: bytes) -> Any:
        return self._codec.decode(data, lambda digest: self._load(digest, data))


def _cause(error: Exception) -> str:
    """Most messages may quote the run's values. Those about a stored class don't, and they say how to mend it."""
    code: str = getattr(error, "code", type(error).__name__)
    return f"{code}: {error.message}" if isinstance(error, HeadraceError) and code in CLASS_CHANGES else code


class _Method(NamedTuple):
    perform: Callable[[_Performer, Any], Any]
    code: str = "invalid_payload"
    """Of the failure, if the user's function raises."""


_METHODS: dict[type, _Method] = {
    instructions.Plan: _Method(_Performer.plan, code="flow_failed"),
    instructions.Resume: _Method(_Performer.resume, code="flow_failed"),
    instructions.FindDifferences: _Method(_Performer.find_differences, code="flow_failed"),
    instructions.Replay: _Method(_Performer.replay, code="flow_failed"),
    instructions.Digest: _Method(_Performer.digest),
    instructions.Apply: _Method(_Performer.apply, code="apply_failed"),
    instructions.FindCode: _Method(_Performer.find_code),
    instructions.Project: _Method(_Performer.project),
    instructions.Split: _Method(_Performer.split),
    instructions.Decode: _Method(_Performer.decode),
    instructions.Truth: _Method(_Performer.truth),
    instructions.ReadSignal: _Method(_Performer.read_signal, code="invalid_signal"),
    instructions.CheckFirstMessage: _Method(_Performer.check_first_message),
    instructions.CheckEarly: _Method(_Performer.check_early),
    instructions.SameSignal: _Method(_Performer.same_signal, code="invalid_signal"),
    instructions.ReadResult: _Method(_Performer.read_result),
    instructions.IdempotencyKey: _Method(_Performer.idempotency_key, code="uncanonical_idempotency_key"),
    instructions.LimitKey: _Method(_Performer.limit_key, code="uncanonical_idempotency_key"),
    instructions.BatchKey: _Method(_Performer.batch_key, code="action_failed"),
    instructions.RunKey: _Method(_Performer.run_key, code="flow_failed"),
    instructions.ChildIdentity: _Method(_Performer.child_identity, code="uncanonical_idempotency_key"),
    instructions.TickArguments: _Method(_Performer.tick_arguments),
}
