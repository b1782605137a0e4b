"""Flows and actions as users get them: core's declarations, with the means to start themselves."""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Generic, NoReturn, ParamSpec, Protocol, TypeVar, Unpack, cast

from headrace.app_client import Destinations, refuse_in_body
from headrace.run import Run
from headrace.starts.options import Options, StartOptions
from headrace_core.flow.declarations import action, flow

if TYPE_CHECKING:
    from headrace.aio.client import AsyncRun

P = ParamSpec("P")
R = TypeVar("R")

_NO_OPTIONS = Options()


class _HasDestinations(Protocol):
    destinations: Destinations


class Startable(Generic[P, R]):
    """Starts runs of one flow or action through `app.client`."""

    def start(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """Start a run with these arguments, and return its handle once the store holds it.

        Inside an action, the start happens once however often that action is attempted. In a flow's body it is refused.
        """
        declared, options = self._what_to_start()
        client = _destinations(declared, "start").current().client()
        return Run(client.connection, client.starter.start_one(declared, args, kwargs, options), options.author)

    def astart(self, /, *args: P.args, **kwargs: P.kwargs) -> "Coroutine[Any, Any, AsyncRun[R]]":
        """As `start`, to be awaited."""
        # This is no `async def`, so that a planned body, which can't await, is refused all the same.
        declared, options = self._what_to_start()
        return _destinations(declared, "astart").current().async_client._start(declared, (args, kwargs), options)

    def with_options(self, **options: Unpack[StartOptions]) -> "Startable[P, R]":
        """Choose `StartOptions` for the runs that you start, as in `job.with_options(delay=60).start(...)`."""
        declared, earlier = self._what_to_start()
        return _WithOptions(declared, earlier.updated(options))

    def _what_to_start(self) -> tuple[flow.Runnable, Options]:
        return cast(flow.Runnable, self), _NO_OPTIONS


class _WithOptions(Startable[P, R]):
    def __init__(self, declared: flow.Runnable, options: Options) -> None:
        self._declared = declared
        self._options = options

    def _what_to_start(self) -> tuple[flow.Runnable, Options]:
        return self._declared, self._options

    def __call__(self, *_: object, **__: object) -> NoReturn:
        name = self._declared.name
        message = (
            f"`{name}.with_options(...)` can't be called. Add `.start(...)` to start a run. "
            f"In a flow's body, write `{name}.options(...)(...)`."
        )
        raise TypeError(message)

    def __fingerprint__(self) -> object:
        return self._declared.name

    def __repr__(self) -> str:
        return f"<{self._declared.name} with options>"


class Action(action.Action[P, R], Startable[P, R]):
    """A function that workers run, as `@app.action` gives it.

    In a flow's body, calling it adds a node to the run's plan. Anywhere else, calling it calls the plain function, and
    `start` runs it as a job.
    """


class Flow(flow.Flow[P, R], Startable[P, R]):
    """A function that calls actions, as `@app.flow` gives it.

    `start` makes a run of it. In another flow's body, calling it adds its nodes to that flow's plan.
    """


def _destinations(declared: flow.Runnable, method: str) -> Destinations:
    name = declared.name
    fix = f"Use `{name}.child(...)`." if isinstance(declared, Flow) else f"Call `{name}(...)`, or use a flow's `child`."
    refuse_in_body(f"{name}.{method}", fix)
    return cast(_HasDestinations, declared.app).destinations
