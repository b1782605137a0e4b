"""An app's declarations and settings. It holds no connection, and nothing about it is process-wide."""

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import timedelta
from types import UnionType
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, Unpack, _SpecialForm, cast, overload
from zoneinfo import ZoneInfo

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.body.builder import Builder
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.durable_queue import DurableQueue
from headrace_core.flow.declarations.flow import Flow, Runnable
from headrace_core.flow.declarations.options import ActionOptions, FlowOptions, QueueOptions, simple_name
from headrace_core.flow.declarations.schedule import Keywords, Schedule
from headrace_core.flow.locations import declaring
from headrace_core.identity import keyed_run_id
from headrace_core.values import Codec, canonical

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
Hook = TypeVar("Hook", bound=Callable[[], object])

_ItemKey = Callable[[T], object] | bool | None
_NoClass = UnionType | _SpecialForm | None
"""A payload such as a union or a `Literal`. `Any` here would excuse a key function that doesn't fit a class."""


class ActionDecorator(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, R]], /) -> Action[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /) -> Action[P, R]: ...


class _Actions:
    """Gives `action` and `declare` one set of overloads."""

    def __init__(self, app: "Registry", *, implemented: bool) -> None:
        self._app = app
        self._implemented = implemented

    @overload
    def __call__(
        self, fn: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[ActionOptions]
    ) -> Action[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /, **options: Unpack[ActionOptions]) -> Action[P, R]: ...
    @overload
    def __call__(self, /, **options: Unpack[ActionOptions]) -> ActionDecorator: ...
    @declaring
    def __call__(self, fn: Any = None, /, **options: Unpack[ActionOptions]) -> Any:
        if fn is None:
            return lambda fn: self(fn, **options)
        return self._app.register(Action(self._app, fn, options, implemented=self._implemented))


class Registry:
    @declaring
    def __init__(
        self,
        name: str,
        *,
        environment: Mapping[str, object] | None = None,
        middleware: Sequence[Any] = (),
        retention: checks.Duration = timedelta(days=7),
        blobs: str | None = None,
        cache_bytes: int = 256 * 2**20,
        store_bytes: int | None = None,
        max_agents: int = 32,
    ) -> None:
        """
        Args:
            name: The namespace in the store.
            environment: What else cached results depend on, such as a compiler's version.
            middleware: Dramatiq's, run around each attempt.
            retention: How long a finished run stays.
            blobs: An fsspec URL for files and for values over 64 KiB. By default they go in the store.
            cache_bytes: Beyond this, the least recently used results are dropped.
            store_bytes: While the whole store uses more than this, the oldest finished runs go before their time.
            max_agents: How many `kind="agent"` nodes may be queued or running at once, across the fleet.
        """
        self.name = simple_name("name", name)
        self.values = Codec()
        if not isinstance(environment, Mapping | None):
            raise checks.invalid("environment", environment, 'a dict, such as {"cc": version}')
        self.environment = dict(environment or {})
        canonical(self.environment, "`environment`")
        if not isinstance(middleware, Iterable):
            raise checks.invalid("middleware", middleware, "a list of Dramatiq middleware")
        self.middleware = tuple(middleware)
        self.retention = checks.seconds("retention", retention)
        self.blobs = blobs
        self.cache_bytes = checks.count("cache_bytes", cache_bytes)
        self.store_bytes = checks.optional_count("store_bytes", store_bytes)
        self.max_agents = checks.count("max_agents", max_agents)
        self.actions: dict[str, Action[..., Any]] = {}
        self.flows: dict[str, Flow[..., Any]] = {}
        self.schedules: dict[str, Schedule] = {}
        self.start_hooks: list[Callable[[], object]] = []
        self.stop_hooks: list[Callable[[], object]] = []
        self.action = _Actions(self, implemented=True)
        """Declare a function, plain or async, as an action."""
        self.declare = _Actions(self, implemented=False)
        """Declare an action by its signature alone. Only workers need its `@action.implement`."""

    @overload
    def flow(self, fn: Callable[P, R], /, **options: Unpack[FlowOptions]) -> Flow[P, R]: ...
    @overload
    def flow(self, /, **options: Unpack[FlowOptions]) -> Callable[[Callable[P, R]], Flow[P, R]]: ...
    @declaring
    def flow(self, fn: Any = None, /, **options: Unpack[FlowOptions]) -> Any:
        if fn is None:
            return lambda fn: self.flow(fn, **options)
        return self.register(Flow(self, fn, options))

    @overload
    def queue(
        self,
        name: str,
        payload: type[T],
        result: type[R],
        *,
        idempotency_key: _ItemKey[T] = ...,
        **options: Unpack[QueueOptions],
    ) -> DurableQueue[T, R]: ...
    @overload
    def queue(
        self,
        name: str,
        payload: type[T],
        result: Any = ...,
        *,
        idempotency_key: _ItemKey[T] = ...,
        **options: Unpack[QueueOptions],
    ) -> DurableQueue[T, Any]: ...
    @overload
    def queue(
        self,
        name: str,
        payload: _NoClass = ...,
        result: Any = ...,
        *,
        idempotency_key: _ItemKey[Any] = ...,
        **options: Unpack[QueueOptions],
    ) -> DurableQueue[Any, Any]: ...
    @overload
    def queue(
        self,
        name: str,
        payload: Any,
        result: Any = ...,
        *,
        idempotency_key: bool | None = ...,
        **options: Unpack[QueueOptions],
    ) -> DurableQueue[Any, Any]: ...
    @declaring
    def queue(self, name: str, payload: Any = Any, result: Any = Any, **options: Any) -> DurableQueue[Any, Any]:
        """Declare a queue of `payload` items. It takes an action's options; `idempotency_key` is given the item."""
        queue: DurableQueue[Any, Any] = DurableQueue(
            self, payload, result, cast(ActionOptions, options | {"name": name})
        )
        self.register(queue.action)
        return queue

    @declaring
    def schedule(
        self,
        name: str,
        flow: Runnable,
        *,
        cron: str,
        timezone: str | ZoneInfo = "UTC",
        kwargs: Keywords = None,
        overlap: Literal["skip", "allow"] = "skip",
    ) -> None:
        """Start a flow at each tick of a cron line. After downtime, only the latest missed tick fires.

        `kwargs` may be a function of the tick's time. With "skip", a tick is dropped while the last run is unfinished.
        """
        if self.find(getattr(flow, "name", "")) is not flow:
            raise checks.invalid("flow", flow, f"a flow or an action of app {self.name!r}")
        if name in self.schedules:
            raise HeadraceError("duplicate_implementation", f"There is a schedule called {name!r} already. Rename one.")
        self.schedules[name] = Schedule(name, flow, cron, timezone, kwargs, overlap)

    def codec(self, type: type[T], encode: Callable[[T], Any], decode: Callable[[Any], T]) -> None:
        """Let values of `type` travel, as whatever supported value `encode` gives."""
        self.values.register(type, encode, decode)

    def on_worker_start(self, hook: Hook) -> Hook:
        """Run a function, plain or async, in each worker process before it takes any task."""
        self.start_hooks.append(checks.function("hook", hook))
        return hook

    def on_worker_stop(self, hook: Hook) -> Hook:
        """Run a function, plain or async, in each worker process after its last task."""
        self.stop_hooks.append(checks.function("hook", hook))
        return hook

    def register(self, declared: Runnable) -> Runnable:
        if self.find(declared.name):
            raise HeadraceError(
                "duplicate_implementation",
                f"App {self.name!r} already has a flow, action or queue called {declared.name!r}. "
                "Rename one, or give it `name=`.",
            )
        if isinstance(declared, Flow):
            self.flows[declared.name] = declared
        else:
            self.actions[declared.name] = declared
        return declared

    def find(self, name: str) -> Runnable | None:
        return self.flows.get(name) or self.actions.get(name)

    def runnables(self) -> list[Runnable]:
        return [*self.flows.values(), *self.actions.values()]

    def prepare(self) -> None:
        """Resolve all annotations, so that the codec knows every class that they name."""
        for declared in self.runnables():
            _ = declared.signature.hints

    def keyed_run_id(self, declared: Runnable, arguments: dict[str, Any]) -> str | None:
        """The run id that a flow's or a queue's idempotency key gives, if it has one."""
        if declared.key_function is None or (isinstance(declared, Action) and not declared.keys_runs):
            return None
        signature = declared.signature
        # An int that is given for a float must make the key that the float would.
        widened = {name: signature.sameness.normal(name, each) for name, each in arguments.items() if type(each) is int}
        return keyed_run_id(declared.name, signature.call(declared.key_function, arguments | widened), self.values)

    def check_building(self, builder: Builder, name: str) -> None:
        if builder.codec is not self.values:
            message = f"{name!r} belongs to app {self.name!r}, and the flow that calls it to another. Use one App."
            raise HeadraceError("unresolved_action", message)

    def __fingerprint__(self) -> object:
        return self.name

    def __repr__(self) -> str:
        return f"<app {self.name}>"
