"""`App`: the declarations, with the ways to connect to them."""

import inspect
import os
import traceback
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from headrace.app_client import AppClient, Destinations
from headrace.client import Client
from headrace.decorator_types import DeclareAction, DeclareBatch, DeclareFlow
from headrace.failure_hooks import add_hook
from headrace.startable import Action, Flow
from headrace.store.connection import Connection
from headrace.store.lazy_connection import LazyConnection
from headrace.store.outages import current_attempt
from headrace.store.transactions import Transactions
from headrace_broker.store import Store
from headrace_core.deploys import Judgement
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.options import simple_name
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.declarations.settings import history_url
from headrace_core.flow.declarations.task_queue_hints import spelled

if TYPE_CHECKING:
    from headrace.aio.client import AsyncClient

FailureHook = TypeVar("FailureHook", bound=Callable[..., object])

EMBEDDED_URL = "sqlite:///.headrace/store.db"


@spelled(task="Declare it with `@app.action`.", send_task="Use `app.client.start(name, ...)`.")
class App(Registry):
    """An application: its actions, flows and schedules, and the settings that they share.

    Make one at the top of a module, and declare functions with `@app.action` and `@app.flow`. Schedulers and workers
    import that module to find them.
    """

    _action_class = Action
    _flow_class = Flow
    _destinations_class = Destinations
    action: DeclareAction  # type: ignore[assignment]
    """Declare an action: a function, plain or async, that workers run.

    Write `@app.action`, or `@app.action(**options)` with any of the `ActionOptions`. It returns an `Action`.
    """
    declare: DeclareAction  # type: ignore[assignment]
    """Declare an action by its signature alone, with the same options as `action`.

    Give it its code with `@action.implement`, in a module that only the workers need to import.
    """
    batch: DeclareBatch  # type: ignore[assignment]
    """Declare an action whose function takes many callers' items in one list, and returns a list of their results.

    Each caller passes one item and gets that item's result. An exception in an item's place fails that item alone.
    Write `@app.batch`, or `@app.batch(**options)` with any of the `BatchOptions` and `ActionOptions`.
    """
    flow: DeclareFlow  # type: ignore[assignment]
    """Declare a flow: a function, plain or async, that calls actions, and whose runs survive restarts.

    Write `@app.flow`, or `@app.flow(**options)` with any of the `FlowOptions`. It returns a `Flow`.
    """
    transactions: Transactions | None = None
    """If a framework sets this, a start inside one of its transactions is sent on commit."""
    configured_url: str | None = None
    """The store that a framework's settings name. `HEADRACE_URL` overrides it."""

    def _start_empty(self) -> None:
        super()._start_empty()
        self.destinations = self._destinations_class(self, self._connect_client)
        self._client = AppClient(self.destinations)
        self._shared_by_import = _is_importing()
        self._connected = False

    def _scheduled(self, name: str) -> None:
        """Schedulers get their schedules by importing the app, so one that is added later stays in this process."""
        in_action = current_attempt() is not None
        if (in_action or self._shared_by_import or self._connected) and not (self.has_scheduler or _is_importing()):
            message = (
                f"app.schedule({name!r}) has no effect unless this process goes on to run a scheduler. Declare it "
                "where the app is imported, or use app.client.schedules.set(...) to make a schedule at run time."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def _load(self) -> None:
        """Called once the command line has found the app, for a framework to import the rest of its code."""

    def _check_store(self, store: Store) -> None:
        """Called when a client or a service has opened a store, for a framework to refuse it."""

    def _work_on(self, url: str) -> None:
        """Called in each process of a worker or a scheduler, for a framework to begin any work of its own."""

    def _findings(self) -> list[tuple[Literal["ok", "warning", "problem"], str, str]]:
        """For `doctor`: the level, name and detail of each check that a framework makes of its own setup."""
        return []

    def _misfit(self, flow: str, arguments: Callable[[], Mapping[str, Any]]) -> Judgement:
        """For `check`: whether a run still fits the code that its arguments name, if its flow is a framework's."""
        return None

    def _store_url(self, url: str | None, default: str | None = None) -> str:
        return store_url(url, self.configured_url or default)

    def _connect_client(self) -> Client:
        """For `app.client`, whose first start may be one that waits for a commit."""
        if not self.transactions:
            return self.connect()
        self._connected = True
        connect = partial(Connection.open, self._store_url(None), self.name, self, history=self.history)
        return Client(LazyConnection(self, connect))

    @property
    def client(self) -> Client:
        """The client that `flow.start` and `action.start` use. You needn't open or close it.

        It connects to `HEADRACE_URL` on first use, and is safe after a fork. In a worker it uses the worker's store.
        While a test engine or `app.serve()` is open, it uses the newest of those.
        """
        return self._client

    def on_failure(self, hook: FailureHook) -> FailureHook:
        """Have a worker call `hook(failure, arguments, final)`, plain or async, after each failure.

        `arguments` are those of the failed action, or else of the run, by name. `final` is false if the node will be
        attempted again. A hook that has a parameter called `run_id` gets the run's id too.
        """
        add_hook(self, hook)
        return hook

    def connect(self, url: str | None = None) -> Client:
        """Connect to a fleet of schedulers and workers that run elsewhere.

        Args:
            url: The fleet's store. By default `HEADRACE_URL`.
        """
        self._connected = True
        return Client(Connection.open(self._store_url(url), self.name, self, history=self.history))

    def serve(self, url: str | None = None, *, threads: int = 8, allow_volatile: bool = False) -> Client:
        """Run a scheduler and a worker in this process, and return a client. Closing the client stops them.

        There is no supervisor here, so an action that crashes or holds the interpreter takes the services with it.

        Args:
            url: The store. By default `HEADRACE_URL` or, if that isn't set, a SQLite file in `.headrace/`.
            threads: How many plain actions may run at once.
            allow_volatile: Accept a Redis that may lose runs.
        """
        from headrace.in_process import serve

        url = self._store_url(url, EMBEDDED_URL)
        client = self.connect(url)
        self.destinations.use(client)
        serve(self, client.connection, url.startswith("sqlite:"), threads, allow_volatile)
        return client

    def aconnect(self, url: str | None = None) -> "AsyncClient":
        """As `connect`, for asyncio: `async with app.aconnect(url) as client`."""
        from headrace.aio.client import AsyncClient

        return AsyncClient(partial(self.connect, self._store_url(url)), self.transactions)

    def aserve(self, url: str | None = None, *, threads: int = 8, allow_volatile: bool = False) -> "AsyncClient":
        """As `serve`, for asyncio: `async with app.aserve() as client`."""
        from headrace.aio.client import AsyncClient

        return AsyncClient(partial(self.serve, url, threads=threads, allow_volatile=allow_volatile), self.transactions)


def connect(url: str | None = None, *, app: str, blobs: str | None = None, history: str | None = None) -> Client:
    """Connect to an app's fleet without importing the app's code.

    Give flows by name. Values of classes that this process hasn't loaded come back as dicts.

    Args:
        url: The fleet's store. By default `HEADRACE_URL`.
        app: The app's name.
        blobs: The app's `blobs` URL, if it has one.
        history: The URL of the app's history database. By default `HEADRACE_HISTORY`.
    """
    return Client(Connection.open(store_url(url), simple_name("app", app), None, blobs, history_url(history)))


def aconnect(
    url: str | None = None, *, app: str, blobs: str | None = None, history: str | None = None
) -> "AsyncClient":
    """As `connect`, for asyncio: `async with hr.aconnect(url, app="shop") as client`."""
    from headrace.aio.client import AsyncClient

    return AsyncClient(partial(connect, store_url(url), app=app, blobs=blobs, history=history))


def _is_importing() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    # Text given to `exec`, as by a process that runs tests, is top-level code too, but has no `__spec__`.
    scopes = (frame.f_globals for frame in frames if frame.f_code.co_name == "<module>")
    return any("__spec__" in scope and scope.get("__name__") != "__main__" for scope in scopes)


def store_url(url: str | None, default: str | None = None) -> str:
    if found := url or os.environ.get("HEADRACE_URL") or default:
        if found == EMBEDDED_URL and not (ignore := Path(".headrace/.gitignore")).exists():
            with suppress(OSError):  # opening the store will say what is wrong with the folder
                ignore.parent.mkdir(exist_ok=True)
                ignore.write_text("*\n")
        return found
    raise HeadraceError(
        "invalid_url",
        "No store was named. Pass a URL such as redis://localhost:6379, or set HEADRACE_URL "
        '(in Django, HEADRACE["URL"]). '
        "To run everything in this process, use app.serve().",
    )
