"""An app's declarations. It holds no connection, and nothing about it is process-wide."""

from collections.abc import Callable
from datetime import tzinfo
from types import UnionType
from typing import Any, Literal, TypeVar, Unpack, _SpecialForm, cast, overload

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.batching import Batching
from headrace_core.flow.declarations.durable_queue import DurableQueue
from headrace_core.flow.declarations.flow import Flow, Runnable
from headrace_core.flow.declarations.options import ActionOptions, FlowOptions, QueueOptions
from headrace_core.flow.declarations.schedule import Keywords, Schedule
from headrace_core.flow.declarations.settings import AppSettings
from headrace_core.flow.declarations.task_queue_hints import refuse_django_task
from headrace_core.flow.locations import declaring

R = TypeVar("R")
T = TypeVar("T")
Hook = TypeVar("Hook", bound=Callable[[], object])

_ItemKey = Callable[[T], object] | bool | None
_NoClass = UnionType | _SpecialForm | None
"""A payload such as a union or a `Literal`. `Any` here would excuse a key function that doesn't fit a class."""


class Registry(AppSettings):
    """`App` gives the decorators `action`, `declare`, `batch` and `flow` their precise types and their docstrings."""

    # `App` puts subclasses here that can start themselves.
    _action_class: type[Action[..., Any]] = Action
    _flow_class: type[Flow[..., Any]] = Flow
    default_timezone = "UTC"
    """The zone of a schedule that names none. A framework sets it from its own settings."""

    def _start_empty(self) -> None:
        self.actions: dict[str, Action[..., Any]] = {}
        self.flows: dict[str, Flow[..., Any]] = {}
        self.schedules: dict[str, Schedule] = {}
        self.has_scheduler = False
        """Whether this process has run a scheduler for the app."""
        self.failure_hooks: list[str] = []
        """The names of the actions that call them."""
        self.start_hooks: list[Callable[[], object]] = []
        self.stop_hooks: list[Callable[[], object]] = []

    @declaring
    def action(self, fn: Any = None, /, **options: Unpack[ActionOptions]) -> Any:
        if fn is None:
            return lambda fn: self.action(fn, **options)
        return self.register(self._action_class(self, fn, options, implemented=True))

    @declaring
    def declare(self, fn: Any = None, /, **options: Unpack[ActionOptions]) -> Any:
        if fn is None:
            return lambda fn: self.declare(fn, **options)
        return self.register(self._action_class(self, fn, options, implemented=False))

    @declaring
    def flow(self, fn: Any = None, /, **options: Unpack[FlowOptions]) -> Any:
        if fn is None:
            return lambda fn: self.flow(fn, **options)
        return self.register(self._flow_class(self, fn, options))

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
        """Declare a `DurableQueue`.

        Args:
            name: The queue's name.
            payload: The type of an item.
            result: The type of an item's result.
            **options: Those of an action. An `idempotency_key` function is given the item.
        """
        queue: DurableQueue[Any, Any] = DurableQueue(
            self, payload, result, cast(ActionOptions, options | {"name": name})
        )
        self.register(queue.action)
        return queue

    @declaring
    def batch(
        self,
        fn: Any = None,
        /,
        *,
        size: int = 100,
        wait: checks.Duration = 0.1,
        key: Callable[[Any], object] | None = None,
        **options: Unpack[ActionOptions],
    ) -> Any:
        if fn is None:
            return lambda fn: self.batch(fn, size=size, wait=wait, key=key, **options)
        return self.register(
            self._action_class(self, fn, options, implemented=True, batching=Batching(size, wait, key))
        )

    @declaring
    def schedule(
        self,
        name: str,
        flow: Runnable,
        *,
        cron: str | None = None,
        every: checks.Duration | None = None,
        timezone: str | tzinfo | None = None,
        kwargs: Keywords = None,
        overlap: Literal["skip", "allow"] = "skip",
    ) -> None:
        """Start a flow at set times, which are called ticks. Call this while the app is being imported.

        After downtime, only the latest missed tick fires. To make a schedule at run time, use `client.schedules.set`.

        Args:
            name: The schedule's name.
            flow: The flow or action to start.
            cron: A cron line, such as "30 2 * * *". Give this or `every`.
            every: An interval, of a whole number of seconds.
            timezone: The zone in which `cron` is read: an IANA name or any `tzinfo`. By default UTC, or in a Django
                project its `TIME_ZONE`.
            kwargs: The flow's arguments, or a function from the tick's time to them.
            overlap: "skip" drops a tick while the schedule's last run is unfinished. "allow" starts it.
        """
        refuse_django_task(flow)
        if self.find(getattr(flow, "name", "")) is not flow:
            raise checks.invalid("flow", flow, f"a flow or an action of app {self.name!r}")
        if name in self.schedules:
            raise HeadraceError("duplicate_implementation", f"There is a schedule called {name!r} already. Rename one.")
        zone = self.default_timezone if timezone is None else timezone
        self.schedules[name] = Schedule(name, flow, cron, every, zone, kwargs, overlap)
        self._scheduled(name)

    def _scheduled(self, name: str) -> None:
        """Where a subclass warns of a schedule that no scheduler will see."""

    def codec(self, type: type[T], encode: Callable[[T], Any], decode: Callable[[Any], T]) -> None:
        """Let actions and flows take and return values of another class.

        Args:
            type: The class. Its subclasses aren't covered.
            encode: Turns an instance into any supported value, which must keep all that an action could observe.
            decode: Turns that value back into an instance.
        """
        self.values.register(type, encode, decode)

    def on_worker_start(self, hook: Hook) -> Hook:
        """A decorator that runs `hook`, plain or async, once in each worker process before it takes any task."""
        self.start_hooks.append(checks.function("hook", hook))
        return hook

    def on_worker_stop(self, hook: Hook) -> Hook:
        """A decorator that runs `hook`, plain or async, once in each worker process after its last task."""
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

    def _stands_for(self, action: str) -> list[str] | None:
        """For an action that only stands for other code, such as Django's tasks: what this process has of that."""
        return None

    def _repeat_seconds(self) -> float:
        """How long ago a start may have been stored that an outbox will still send again.

        Only its run's record keeps it from running twice, so retention goes by a clock that is this much behind.
        """
        return 0.0

    def runnables(self) -> list[Runnable]:
        return [*self.flows.values(), *self.actions.values()]

    def prepare(self) -> None:
        """Resolve all annotations, so that the codec knows every class that they name."""
        for declared in self.runnables():
            _ = declared.signature.hints
