"""Runs bodies, `apply` functions and key functions for the machine. Whatever they do fails only their own run."""

from collections.abc import Callable
from copy import copy
from functools import cache
from typing import Any, TypeVar, cast

from headrace_broker.blobs import Blobs
from headrace_core.current_run import HANG_SECONDS, CurrentRun
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import failure, failure_of
from headrace_core.flow.body.builder import OverBudget
from headrace_core.flow.body.planned import describe
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.flow import Runnable
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.declarations.schedule import Schedule
from headrace_core.flow.graph import Apply, Call, Child, Graph, GraphNode, Use, Wait
from headrace_core.flow.planning.build import Built, build, build_without_files, reference_only
from headrace_core.flow.planning.pinning import Pinner, keep_identities, pin_functions, with_format_1_identities
from headrace_core.identity import idempotency_key, needs_run_id, payload_digest
from headrace_core.packing import pack
from headrace_core.plan import MAX_NODES
from headrace_core.values import MISSING, Keep, project
from headrace_core.workspace import Workspace, unstow_files
from headrace_scheduler.machine.rounds import needs_approval, prepare
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Drift, NodeError, Planning
from headrace_scheduler.planner import Planner
from headrace_scheduler.watchdog import Hung

T = TypeVar("T")

_INLINE_NODES = 2500
"""A plan of this size takes some 15 ms. A larger one goes to the planner's thread."""
_TRUTHS = {pack(True): True, pack(False): False, pack(None): False}
_STUCK = failure(
    "user_code_stuck",
    f"A body, an `apply` function or a key function ran for over {HANG_SECONDS:g} s, or kept killing the scheduler. "
    "They must be quick and pure: move the work into an action.",
)


class UserCode:
    """The machine's `Host`. Each call into the user's code shows on the beacon, so that a hang has a culprit."""

    def __init__(self, app: Registry, blobs: Blobs, beacon: CurrentRun) -> None:
        self._app = app
        self._codec = app.values
        self._beacon = beacon
        self._blobs = blobs
        self.planner: Planner | None = None
        """Without one, even large plans are made in the calling thread."""
        self.load = blobs.load
        self.present = blobs.present
        self.short_of_room = False
        self.stuck: set[str] = set()
        """Runs whose code must not be entered again."""
        self._projected: tuple[bytes, object] | None = None
        self._pinner = Pinner(app.values)

    def forget(self) -> None:
        """Call after each step, to let go of the value that `project` has kept decoded, and of pinned functions."""
        self._projected = None
        self._pinner.taken.clear()

    def plan(self, run: Run, *, wait: bool) -> Planning | None:
        flow, planner = self._find(run.flow), self.planner
        if isinstance(flow, Action) and not run.origin.untyped and not flow.usage.files:
            # The submission's arguments are the node's as they stand, so nothing need be decoded.
            node = GraphNode("root." + flow.name, flow.usage.op, (run.arguments,), (), (), flow.usage.priority)
            return Planning(Graph([node], 0))
        if run.header.round:
            self._check_rounds(run)
        if planner and run.owner in planner:
            return planner.collect(run.owner, wait)
        try:
            return self._plan(run, flow, MAX_NODES if wait or not planner else _INLINE_NODES, self._beacon)
        except OverBudget:
            origin, header = run.origin, copy(run.header)
            cast(Planner, planner).begin(
                run.owner,
                lambda beacon: prepare(origin, header, self._plan(run, flow, MAX_NODES, beacon), self.keep, self.load),
            )
            return None

    def keep(self, data: bytes) -> bytes:
        """A full store takes no blobs but still takes commits, so then the value stays inline and its run can end."""
        try:
            return self._blobs.keep(data)
        except HeadraceError as error:
            if error.code != "store_full":
                raise
            return data

    def apply(self, run: Run, node: GraphNode, op: Apply, arguments: bytes) -> bytes:
        fn = self._code(run, op.code, node.id)
        approved = run.graph.pins[node.id] if run.graph.pins else None

        def call() -> bytes:
            if approved and (departure := self._pinner.departure(fn, approved)):
                raise Drift(departure)
            values = self._decode(arguments)
            result = fn(*values[:-1], **values[-1]) if op.keywords else fn(*values)
            return self._codec.encode(result, f"the result of {op.name}")

        return self._guarded(run.id, "apply_failed", call)

    def project(self, run: Run, value: bytes, use: Use, source: str) -> bytes:
        def read() -> bytes:
            if self._projected is None or self._projected[0] is not value:  # a fan reads one result many times
                self._projected = value, self._decode(value)
            path = self._decode(use.path)
            found = project(self._projected[1], path)
            if found is MISSING and not use.optional:
                message = f"`{describe(source, path)}` leads nowhere: the result has no such field or item."
                raise NodeError(failure("missing_dependency", message, path=describe(source, path)))
            return self._codec.encode(found)

        return self._guarded(run.id, "invalid_payload", read)

    def split(self, run: Run, value: bytes) -> list[bytes]:
        def items() -> list[bytes]:
            whole = self._decode(value)
            if not isinstance(whole, list | tuple | set | frozenset):
                raise HeadraceError("invalid_payload", f"hr.each needs a list, and got a {type(whole).__name__}.")
            encoded = [self._codec.encode(item) for item in whole]
            return encoded if isinstance(whole, list | tuple) else sorted(encoded)

        return self._guarded(run.id, "invalid_payload", items)

    def decode(self, run: Run, value: bytes) -> Any:
        return self._guarded(run.id, "invalid_payload", self._decode, value)

    def truth(self, run: Run, value: bytes) -> bool:
        if len(value) == 1 and value in _TRUTHS:
            return _TRUTHS[value]
        return self._guarded(run.id, "invalid_payload", lambda: bool(self._decode(value)))

    def coerce(self, run: Run, node: GraphNode, op: Wait, value: bytes) -> bytes:
        checker, where = self._code(run, op.schema, node.id), f"the value for {op.name!r}"
        return self._guarded(
            run.id, "invalid_signal", lambda: self._codec.encode(checker.coerce(self._decode(value), where))
        )

    def checked_result(self, run: Run, action: str, value: bytes) -> bytes:
        if not (declared := self._app.actions.get(action)):
            return value
        coerce, where = declared.signature.result.coerce, f"the result of {action}"
        return self._guarded(run.id, "invalid_payload", lambda: self._codec.encode(coerce(self._decode(value), where)))

    def idempotency_key(self, run: Run, op: Call, arguments: bytes) -> str:
        action = self._app.actions.get(op.action)
        return self._key(run, action, action.key_function if action else None, arguments)

    def pool_key(self, run: Run, op: Call, pool: str, arguments: bytes) -> str:
        action = self._app.actions.get(op.action)
        functions = [limit.key for limit in action.limits if limit.name == pool] if action else []
        if not functions or not (function := functions[0]):
            raise Drift
        # Any value may pick a pool, even one that would be too vague for an idempotency key.
        return self._key(run, action, lambda *args, **kwargs: function(*args, **kwargs) or [], arguments)

    def child_identity(self, run: Run, op: Child, arguments: bytes) -> tuple[str, str]:
        flow = self._find(op.flow)

        def identify() -> tuple[str, str]:
            decoded = self._decode(arguments)
            if (id := self._app.keyed_run_id(flow, decoded)) is None:
                raise Drift
            payload = flow.signature.sameness.payload(decoded)
            return id, payload_digest(payload.whole, payload.given, payload.codec)

        return self._guarded(run.id, "uncanonical_idempotency_key", identify)

    def tick_arguments(self, run: str, schedule: Schedule, tick: float) -> bytes:
        return self._guarded(run, "invalid_payload", lambda: self._codec.encode(schedule.arguments(tick)))

    def _key(self, run: Run, action: Runnable | None, function: Callable[..., object] | None, arguments: bytes) -> str:
        if action is None or function is None:
            raise Drift
        return self._guarded(
            run.id,
            "uncanonical_idempotency_key",
            lambda: idempotency_key(action.signature.call(function, self._decode(arguments)), self._codec),
        )

    def _find(self, name: str) -> Runnable:
        if (flow := self._app.find(name)) is None:
            raise Drift
        return flow

    def _check_rounds(self, run: Run) -> None:
        for name in (run.origin.flow, run.flow):
            flow = self._app.flows.get(name)
            if flow and flow.max_rounds is not None and run.header.round >= flow.max_rounds:
                message = f"Flow {name!r} has had its {flow.max_rounds} rounds. Raise `max_rounds`, or fix its way out."
                raise NodeError(failure("max_rounds_exceeded", message))

    def _plan(self, run: Run, flow: Runnable, budget: int, beacon: CurrentRun) -> Planning:
        kept: list[bytes] = []

        def keep(data: bytes) -> bytes:
            kept.append(self.keep(data))
            return kept[-1]

        graph, code = self._guarded(run.id, "flow_failed", self._build, run, flow, keep, budget, beacon=beacon)
        if needs_approval(run):
            self._guarded(run.id, "flow_failed", pin_functions, graph, code, self._codec, beacon=beacon)
        if code and run.graph.nodes:
            self._guarded(run.id, "flow_failed", keep_identities, graph, code, run.graph, self._codec, beacon=beacon)
        return Planning(graph, None if isinstance(flow, Action) else flow.deadline, code, kept)

    def _build(self, run: Run, flow: Runnable, keep: Keep, budget: int = MAX_NODES, again: bool = False) -> Built:
        arguments = self._decode(run.arguments)
        if run.origin.untyped and not run.header.round:
            arguments = flow.signature.coerce(arguments)
            if not run.origin.payload and self._app.keyed_run_id(flow, arguments):
                raise needs_run_id(flow.name)
        elif run.origin.parent or run.header.round:
            flow.signature.check(arguments)
        if not run.origin.workspace and not run.header.changes:
            return (build if run.origin.parent else build_without_files)(
                flow, arguments, keep, budget=budget, rebuilding=again
            )

        @cache
        def files() -> Workspace:
            return Workspace(
                unstow_files(run.origin.workspace, self.load) | unstow_files(run.header.changes, self.load)
            )

        return build(flow, arguments, keep, lambda glob: list(files().select([glob])), budget, rebuilding=again)

    def _code(self, run: Run, identity: str, node: str) -> Any:
        """What a body captured can't be stored, so after a restart the body is built again to find it."""
        if run.code is None:
            try:
                built = self._guarded(
                    run.id, "", self._build, run, self._find(run.flow), reference_only, MAX_NODES, True
                )
                run.code = self._guarded(run.id, "", with_format_1_identities, built.code)
            except NodeError as error:
                if error.failure is _STUCK:
                    raise
                run.code = {}
        found = run.code.get(identity, {})
        if node not in found and len(found) != 1:
            raise Drift
        return found[node] if node in found else next(iter(found.values()))

    def _decode(self, data: bytes) -> Any:
        return self._codec.decode(data, self.load)

    def _guarded(
        self, run: str, code: str, fn: Callable[..., T], *arguments: object, beacon: CurrentRun | None = None
    ) -> T:
        if run in self.stuck:
            raise NodeError(_STUCK)
        beacon = beacon or self._beacon
        beacon.enter(run)
        try:
            return fn(*arguments)
        except (NodeError, Drift, OverBudget):
            raise
        except Hung:
            raise NodeError(_STUCK) from None
        except BaseException as error:
            if is_outage(error):
                raise
            raise NodeError(failure_of(error, code)) from None
        finally:
            beacon.leave()
