"""`App`: the declarations, with the ways to connect to them."""

import inspect
import os
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from headrace.app_client import AppClient, Destinations
from headrace.client import Client
from headrace.failure_hooks import add_hook
from headrace.startable import Action, DeclareAction, DeclareBatch, DeclareFlow, Flow
from headrace.starts.in_action import current_attempt
from headrace.store.connection import Connection
from headrace.store.transactions import Transactions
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
    """Flows, actions and settings, under a name that is their namespace in the store."""

    _action_class = Action
    _flow_class = Flow
    action: DeclareAction  # type: ignore[assignment]
    declare: DeclareAction  # type: ignore[assignment]
    batch: DeclareBatch  # type: ignore[assignment]
    flow: DeclareFlow
    transactions: Transactions | None = None
    """If a framework sets this, a start inside one of its transactions is sent on commit."""
    configured_url: str | None = None
    """The store that a framework's settings name. `HEADRACE_URL` overrides it."""

    def _start_empty(self) -> None:
        super()._start_empty()
        self.destinations = Destinations(self, self.connect)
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

    @property
    def client(self) -> Client:
        """The client that `flow.start` uses. It connects to `HEADRACE_URL` on first use, and is safe after a fork.

        Inside an action it uses the worker's store. While an engine or `app.serve()` is open, it uses that.
        """
        return self._client

    def on_failure(self, hook: FailureHook) -> FailureHook:
        """Have a worker call `hook(failure, arguments, final)`, plain or async, after each failure.

        `final` is false if the node will be attempted again. A hook with a parameter `run_id` gets that too.
        """
        add_hook(self, hook)
        return hook

    def connect(self, url: str | None = None) -> Client:
        """A client of the fleet at `url`, or at `HEADRACE_URL`."""
        self._connected = True
        return Client(Connection.open(store_url(url, self.configured_url), self.name, self, history=self.history))

    def serve(self, url: str | None = None, *, threads: int = 8, allow_volatile: bool = False) -> Client:
        """A client, with a scheduler and a worker in this process. With no URL, on the store in `.headrace/`.

        There is no supervisor here: an action that crashes or holds the interpreter takes the services with it.
        """
        from headrace.in_process import serve

        url = store_url(url, self.configured_url or EMBEDDED_URL)
        client = self.connect(url)
        self.destinations.use(client)
        serve(self, client.connection, url.startswith("sqlite:"), threads, allow_volatile)
        return client

    def aconnect(self, url: str | None = None) -> "AsyncClient":
        from headrace.aio.client import AsyncClient

        return AsyncClient(partial(self.connect, store_url(url, self.configured_url)), self.transactions)

    def aserve(self, url: str | None = None, *, threads: int = 8, allow_volatile: bool = False) -> "AsyncClient":
        from headrace.aio.client import AsyncClient

        return AsyncClient(partial(self.serve, url, threads=threads, allow_volatile=allow_volatile), self.transactions)


def connect(url: str | None = None, *, app: str, blobs: str | None = None, history: str | None = None) -> Client:
    """A client without the app's code. Flows go by name, and classes that aren't loaded come back as dicts."""
    return Client(Connection.open(store_url(url), simple_name("app", app), None, blobs, history_url(history)))


def aconnect(
    url: str | None = None, *, app: str, blobs: str | None = None, history: str | None = None
) -> "AsyncClient":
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
