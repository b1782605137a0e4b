"""An action: a function that workers run, and the rules that it runs under."""

import dataclasses
import inspect
from collections.abc import Callable, Coroutine, Mapping
from copy import deepcopy
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, cast, overload

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.body import fans
from headrace_core.flow.body.builder import Builder, active_builder, current_builder
from headrace_core.flow.declarations.batching import Batching, ItemSignature, call_with_one, check_batchable
from headrace_core.flow.declarations.declared import Declared
from headrace_core.flow.declarations.keying import declared_keying
from headrace_core.flow.declarations.options import (
    ActionOptions,
    CallOptions,
    check_names,
    declared_files,
    explicit_id,
    refused_starts,
    simple_name,
    stated_priority,
    stated_retention,
)
from headrace_core.flow.declarations.policies import Cache, Limit, NoEffect, Retry
from headrace_core.flow.declarations.settings import AppSettings
from headrace_core.flow.graph import AGENTS, DEFAULT_QUEUE, Call, Child, Files, Graph, LimitSpec
from headrace_core.flow.kinds.call import Usage, record_call
from headrace_core.flow.kinds.flow_calls import record_flow_call
from headrace_core.flow.locations import declaring
from headrace_core.flow.signature import Signature
from headrace_core.lazy_annotations import signature_of
from headrace_core.plan.model.drafts import TIERS

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


class Action(Declared, Generic[P, R]):
    """In a flow's body, calling it records a node. Anywhere else, it calls the function."""

    placement: str | None = None
    keep_going = False

    def __init__(
        self,
        app: AppSettings,
        fn: Callable[..., Any],
        options: ActionOptions,
        *,
        implemented: bool,
        batching: Batching | None = None,
    ) -> None:
        check_names(options, ActionOptions)
        self._declare(app, fn, options.get("name"))
        self.batching = batching
        if batching:
            self.signature = ItemSignature(self.name, fn, app.values)
        self.declaration = fn
        self.implementation = fn if implemented else None
        self.compensation: Callable[..., Any] | None = None
        self.merger: Callable[..., Any] | None = None
        self.concurrency: int | None = None
        """For the worker of a `DurableQueue`: how many items one process takes at once."""
        self.keys_runs = False
        """For a `DurableQueue`: its idempotency key names the item's run too."""
        self.retention = stated_retention(options)
        self.retry = options.get("retry")
        self.cache = _cache(options.get("cache", False))
        self.limits = _limits(options.get("limit"), self.signature)
        key = options.get("idempotency_key")
        self.key_function = self.signature.adapted("idempotency_key", key) if key and key is not True else None
        self.keying = declared_keying(options, self.signature)
        self._options = options
        self.usage = self._usage(options)

    @property
    def fn(self) -> Callable[P, Any]:
        """The plain function."""
        if self.implementation is None:
            raise HeadraceError(
                "unresolved_action",
                f"Action {self.name!r} is declared, but not implemented in this process. "
                f"Import the module that has its @{self.name}.implement.",
            )
        return self.implementation

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        builder = current_builder.get()
        if builder is None:
            return cast(R, self._call_now(args, kwargs))
        planned: R
        if not kwargs and (copy := builder.copiers.get(self)) and (planned := copy(args)) is not None:
            return planned
        planned = self.record(builder, self.usage, self.signature.bind(args, kwargs))
        if builder.scope.counts.get(self.name) == fans.FEWEST:
            fans.offer_copier(builder, self, self.signature)
        return planned

    def acall(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        """Call the action, in a form that type checkers let you await.

        In a flow's body it adds a node. Anywhere else it calls the plain function, and awaits that if it is async.
        """
        if current_builder.get() is None:
            return self._call_here(args, kwargs)
        return cast("Coroutine[Any, Any, R]", self(*args, **kwargs))

    async def _call_here(self, args: Any, kwargs: Any) -> R:
        result = self._call_now(args, kwargs)
        if inspect.isasyncgen(result):
            result = [deepcopy(value) async for value in result]
        elif inspect.isgenerator(result):
            result = [deepcopy(value) for value in result]
        return cast(R, await result if inspect.iscoroutine(result) else result)

    @declaring
    def options(self, **options: Unpack[CallOptions]) -> Callable[P, R]:
        """Return the action with other `CallOptions`, for calls in a flow's body: `fetch.options(timeout=5)(url)`."""
        check_names(options, CallOptions)
        usage = self._usage({**self._options, **options})

        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            builder = active_builder(f"{self.name}.options(...)")
            return cast(R, self.record(builder, usage, self.signature.bind(args, kwargs)))

        vars(call).update(refused_starts(self.name))
        return call

    @overload
    def implement(self, fn: Callable[P, Coroutine[Any, Any, R]]) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def implement(self, fn: Callable[P, R]) -> Callable[P, R]: ...
    @declaring
    def implement(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """A decorator that makes `fn` the code of a declared action. It must have the declared parameters."""
        self._only_once(self.implementation, "an implementation")
        declared = list(self.signature.parameters)
        given = list(signature_of(checks.function("fn", fn)).parameters)
        if given != declared:
            raise checks.invalid(f"{self.name}.implement", given, f"a function of the declared {declared}")
        self.implementation = fn
        return fn

    @declaring
    def undo(self, fn: F) -> F:
        """A decorator that makes `fn` the undo of this compensable action, to be run if the flow fails or is cancelled.

        `fn` takes the action's result, or `None` if that is unknown. It then takes the action's arguments: either those
        that it names, or all of them in order.
        """
        if self.usage.op.tier != "compensable":
            raise checks.invalid("tier", self.usage.op.tier, f"'compensable' for {self.name} to have an undo")
        self._only_once(self.compensation, "an undo")
        self.compensation = self.signature.adapted(f"{self.name}.undo", fn, "result")
        return fn

    @declaring
    def merge(self, fn: F) -> F:
        """A decorator that makes `fn` the merge function for `runtime="stop-merge"`.

        `fn` takes `(path, base, first, second)`, where the three versions are bytes or `None`, and returns the merged
        contents.
        """
        self._only_once(self.merger, "a merge function")
        self.merger = checks.function("fn", fn)
        return fn

    def record(self, builder: Builder, usage: Usage, arguments: dict[str, Any]) -> Any:
        if builder.codec is not self.signature.codec:
            self.app.check_building(builder, self.name)
        if self.keying:
            return self._record_shared(builder, usage, arguments)
        return record_call(builder, self.signature, usage, arguments)

    def run_body(self, builder: Builder, arguments: dict[str, Any]) -> Any:
        """An action that is started by itself is a flow of one node."""
        return record_call(builder, self.signature, self.usage, arguments)

    def look_ahead(self, graph: Graph, arguments: dict[str, Any], glob: object) -> dict[str, dict[str, Any]]:
        """An action has no async body, so there is nothing to append."""
        return {}

    def __fingerprint__(self) -> object:
        """An action that calls this one runs its plain function."""
        return self.implementation, self.usage.op.version

    def _fingerprint_in_flow(self) -> object:
        """A body puts its options in the plan, and leaves its function to the workers."""
        return self.usage

    def __repr__(self) -> str:
        return f"<action {self.name}>"

    def _call_now(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.batching:
            return call_with_one(self.signature, self.fn, *self.signature.bind(args, kwargs).values())
        return self.fn(*args, **kwargs)

    def _record_shared(self, builder: Builder, usage: Usage, arguments: dict[str, Any]) -> Any:
        """Under `unique` or `debounce` a call is a start like any other, so its node is a child run."""
        if usage.op.tier == "compensable" or usage.op != self.usage.op:
            what = "undo it" if usage.op == self.usage.op else "give it another queue, retry or timeout"
            raise HeadraceError(
                "shared_run_requires_boundary",
                f"Action {self.name!r} has `unique` or `debounce`, so other callers share its run, and this flow "
                f"can't {what}. Put the option on a flow that calls the action, and use that flow's `child`.",
            )
        op = Child(self.name, keyed=False)
        return record_flow_call(builder, op, self.signature, arguments, usage.id, usage.priority, usage.files)

    def _usage(self, options: Mapping[str, Any]) -> Usage:
        retry, kind = options.get("retry"), checks.choice("kind", options.get("kind", "step"), ("step", "agent"))
        if retry is not None and not isinstance(retry, Retry):
            raise checks.invalid("retry", retry, "an hr.Retry, such as hr.Retry(attempts=3)")
        if retry and retry.delay and retry.delay is not (self.retry and self.retry.delay):
            raise checks.invalid("delay", retry.delay, "declared on the action: workers don't see a call's functions")
        limits = [limit.packed() for limit in self.limits]
        op = Call(
            action=self.name,
            tier=checks.choice("tier", options.get("tier", "sealed"), TIERS),
            queue=simple_name("queue", options.get("queue", DEFAULT_QUEUE)),
            retry=retry.packed() if retry else None,
            timeout=checks.optional_seconds("timeout", options.get("timeout")),
            cache=self.cache.packed() if self.cache else None,
            key="arguments" if self.key_function else "node" if options.get("idempotency_key") else "none",
            limits=(*limits, LimitSpec(AGENTS, self.app.max_agents)) if kind == "agent" else tuple(limits),
            kind=kind,
            version=str(options.get("version", "")),
            capabilities=tuple(sorted(set(checks.labels("capabilities", options.get("capabilities", ()))))),
            nondeterministic=bool(options.get("nondeterministic")),
            batch=self.batching.packed(self.signature) if self.batching else None,
        )
        files = declared_files(options)
        if op.batch:
            check_batchable(op, files, options)
        self._check_tier(op, files)
        return Usage(op, "queue" in options, stated_priority(options), files, explicit_id(options))

    def _check_tier(self, op: Call, files: Files | None) -> None:
        if op.cache and op.tier != "sealed":
            raise HeadraceError(
                "non_content_material",
                f"Action {self.name!r} is {op.tier}, so it changes the world and can't be served from a cache. "
                "Remove `cache`, or make it sealed.",
            )
        if op.retry and not op.repeatable and op.retry.on != checks.error_names("on", NoEffect):
            raise HeadraceError(
                "irreversible_retry_requires_idempotency_key",
                f"Action {self.name!r} is irreversible, so a retry could do it twice. Declare `idempotency_key` and "
                "hand hr.context().idempotency_key to the system that it changes. Or raise hr.NoEffect where you know "
                "that nothing has happened, and retry only that, with hr.Retry(on=hr.NoEffect).",
            )
        if files and files.conflict == "lane" and op.tier == "irreversible":
            raise checks.invalid("conflict", "lane", "'serialize' or 'fail' for an irreversible action")

    def _only_once(self, existing: object, what: str) -> None:
        if existing is not None:
            raise HeadraceError(
                "duplicate_implementation",
                f"Action {self.name!r} already has {what}. Remove one; in a test, use engine.override.",
            )


def _cache(option: object) -> Cache | None:
    if isinstance(option, Cache):
        return option
    if option is not None and not isinstance(option, bool):
        raise checks.invalid("cache", option, "True, False or an hr.Cache")
    return Cache() if option else None


def _limits(option: Any, signature: Signature) -> tuple[Limit, ...]:
    """Sorted by name. If every action takes its limits in that order, no two can deadlock over them."""
    limits = [] if option is None else option if isinstance(option, list | tuple) else [option]
    if not all(isinstance(limit, Limit) for limit in limits):
        raise checks.invalid("limit", option, "an hr.Limit, or a list of them")
    names = [limit.name for limit in limits]
    if len(set(names)) < len(names):  # A limit's semaphore and its key function are both found by its name.
        raise checks.invalid("limit", names, "limits with different names. One can have both `concurrency` and `rate`")
    limits = [dataclasses.replace(each, key=each.key and signature.adapted("key", each.key)) for each in limits]
    return tuple(sorted(limits, key=lambda limit: limit.name))
