"""A flow: a function whose body is run to make a plan or, if it is async, to grow one."""

import inspect
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, cast

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.body.builder import Builder, active_builder
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.declared import Declared
from headrace_core.flow.declarations.keying import declared_keying, needs_own_run
from headrace_core.flow.declarations.options import (
    FlowCallOptions,
    FlowOptions,
    check_names,
    declared_files,
    explicit_id,
    refused_starts,
    simple_name,
    stated_priority,
    stated_retention,
)
from headrace_core.flow.declarations.settings import AppSettings
from headrace_core.flow.graph import AsyncCall, Body, Child, Graph, Next, Result
from headrace_core.flow.kinds.body import record_body
from headrace_core.flow.kinds.flow_calls import record_flow_call
from headrace_core.flow.planning.build import Find, graph_to_review
from headrace_core.flow.planning.pinning import whole_plan
from headrace_core.flow.watching.screening import Screening
from headrace_core.plan import Plan
from headrace_core.values.display.masking import Masker, secrets_in

P = ParamSpec("P")
R = TypeVar("R")


class FlowCall(Generic[P, R]):
    """The ways to call a flow from a body."""

    def __init__(self, flow: "Flow[P, R]", options: FlowCallOptions) -> None:
        check_names(options, FlowCallOptions)
        self._flow: Flow[P, R] = flow
        self._id = explicit_id(options)
        self._priority = stated_priority(options)
        self._files = declared_files(options)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Splice the flow's nodes into this plan. Those of an async flow join it as the run goes on."""
        flow = self._flow
        builder = self._builder()
        self._check_splice(builder)
        id, arguments = builder.new_id(flow.name, self._id), flow.signature.bind(args, kwargs)
        if flow.is_async:
            return cast(R, record_body(builder, id, AsyncCall(flow.name), flow.signature, arguments, self._priority))
        return cast(R, builder.splice(id, lambda: self._splice(builder, id, arguments)))

    def acall(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        """In an async body, call the flow in a form that type checkers let you await."""
        return cast("Coroutine[Any, Any, R]", self(*args, **kwargs))

    def _splice(self, builder: Builder, id: str, arguments: dict[str, Any]) -> R:
        flow, outer, inherited = self._flow, builder.scope, builder.priority
        try:
            builder.priority = inherited if self._priority is None else self._priority
            with builder.nested(id, outer.block, builder.predecessors()) as scope:
                value = flow.run_body(builder, arguments)
                for earlier in scope.waits if scope.sinks else ():
                    outer.sinks.pop(earlier, None)
                if not scope.sinks or scope.sinks.keys() <= builder.planned_in(value):
                    outer.sinks.update(scope.sinks)
                    builder.loose.update(scope.sinks)  # its own `in_order` gives them no place in the caller's order
                    return cast(R, value)
                # It has work that its result doesn't depend on, and whatever follows it must wait for that too.
                given, hands_over = builder.returned(value)
                last = tuple(scope.sinks)
        finally:
            builder.priority = inherited
        result = builder.step(f"{id}:result", Result(), given, flow.signature.hints["return"], after=last)
        result.__source__.hands_over, result.__source__.unchecked = hands_over, True
        return cast(R, result)

    def child(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """In a body, run the flow as a run of its own, and return its result."""
        flow = self._flow
        return cast(R, self._record(Child(flow.name, flow.key_function is not None), args, kwargs))

    def to(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Return this from a body to end the round, and to make this flow the run's next. The run keeps its id."""
        return cast(R, self._record(Next(self._flow.name), args, kwargs))

    def _record(self, op: Child | Next, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        builder, signature = self._builder(), self._flow.signature
        arguments = signature.bind(args, kwargs)
        return record_flow_call(builder, op, signature, arguments, self._id, self._priority, self._files)

    def _builder(self) -> Builder:
        builder = active_builder(f"Calling flow {self._flow.name!r}")
        self._flow.app.check_building(builder, self._flow.name)
        return builder

    def _check_splice(self, builder: Builder) -> None:
        flow = self._flow
        if flow.name in builder.flows:
            path = " -> ".join([*builder.flows, flow.name])
            raise HeadraceError(
                "recursion_requires_boundary",
                f"Flow {flow.name!r} splices itself in ({path}), so its plan would never end. "
                f"Loop with `return {flow.name}.to(...)`, or nest with `{flow.name}.child(...)`.",
            )
        if flow.placement not in (None, builder.placement):
            raise HeadraceError(
                "placement_requires_boundary",
                f"Flow {flow.name!r} is placed on queue {flow.placement!r}, but is spliced into a run on "
                f"{builder.placement!r}. Give it a run of its own with `{flow.name}.child(...)`.",
            )
        if flow.keying:
            raise needs_own_run(flow.name)
        if self._files:
            raise HeadraceError("invalid_declaration", f"Only `{flow.name}.options(...).child(...)` declares files.")


class Flow(Declared, FlowCall[P, R]):
    def __init__(self, app: AppSettings, fn: Callable[..., Any], options: FlowOptions) -> None:
        check_names(options, FlowOptions)
        super().__init__(self, {})
        self._declare(app, fn, options.get("name"))
        self.fn = fn
        self.is_async = inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(inspect.unwrap(fn))
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            message = f"Flow {self.name!r} yields, but must be a plain `def` or an `async def` that returns its result."
            raise HeadraceError("invalid_declaration", message)
        key, placement = options.get("idempotency_key"), options.get("placement")
        self.key_function = None if key is None else self.signature.adapted("idempotency_key", key)
        self.keys_runs = key is not None
        self.keying = declared_keying(options, self.signature)
        self.max_rounds = checks.optional_count("max_rounds", options.get("max_rounds"))
        self.deadline = checks.optional_seconds("deadline", options.get("deadline"))
        self.placement = None if placement is None else simple_name("placement", placement)
        self.retention = stated_retention(options)
        kept = options.get("keep_key_after_failure")
        self.keep_key_after_failure = checks.optional_seconds("keep_key_after_failure", kept)
        self.keep_going = bool(options.get("keep_going"))

    def options(self, **options: Unpack[FlowCallOptions]) -> FlowCall[P, R]:
        """Return the flow with `FlowCallOptions`, for one call in a body: `build.options(priority=5).child()`."""
        call: FlowCall[P, R] = FlowCall(self, options)
        vars(call).update(refused_starts(self.name))
        return call

    def plan(self, /, *args: P.args, **kwargs: P.kwargs) -> Plan:
        """Return the flow's plan for these arguments. No action runs, and no store is needed.

        The plan of an async flow goes as far as its first await.
        """
        arguments = self.signature.bind(args, kwargs)
        return whole_plan(self.name, graph_to_review(self, arguments), {}, Masker(lambda: secrets_in(arguments)))

    def run_body(self, builder: Builder, arguments: dict[str, Any]) -> Any:
        if self.is_async:
            return record_body(builder, "root:body", Body(self.name), self.signature, arguments)
        if self._screening.must_watch(arguments):
            builder.watch(self._screening.package)
        builder.flows.append(self.name)
        try:
            value = self.signature.call(self.fn, arguments)
        finally:
            builder.flows.pop()
        if value is None and not builder.loose:  # with a loose node, `unused_node` says more
            self.signature.check_returned_nothing()
        return value

    def look_ahead(self, graph: Graph, arguments: dict[str, Any], glob: Find | None) -> dict[str, dict[str, Any]]:
        if self.is_async:
            # These import asyncio, which is slow, and which most programs that declare flows have no use for.
            from headrace_core.flow.awaiting.first_addition import append_first
            from headrace_core.flow.awaiting.interpreter import Setting

            find = glob or (lambda _: [])
            setting = Setting(self.name, self.signature.codec, {self.name: self}, self.placement, find, pinned=True)
            return append_first(graph, arguments, setting)
        return {}

    @cached_property
    def _screening(self) -> Screening:
        return Screening(self.fn)

    def __fingerprint__(self) -> object:
        return self.name

    def _fingerprint_in_flow(self) -> object:
        return self.name, self.fn

    def __repr__(self) -> str:
        return f"<flow {self.name}>"


Runnable = Flow[..., Any] | Action[..., Any]
"""An action starts as a flow of one node."""
