"""`app.client`, which needs no passing around: each of its calls goes to the store that suits the caller."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING
from weakref import ref

from headrace.client import Client
from headrace.starts.options import Options
from headrace.starts.starter import Starter
from headrace.store.connection import Connection
from headrace.store.outages import current_attempt
from headrace_broker.history.reading import History
from headrace_broker.store import Store
from headrace_core.errors import HeadraceError
from headrace_core.flow.body.builder import current_builder
from headrace_core.flow.declarations.registry import Registry

if TYPE_CHECKING:
    from headrace.aio.client import AsyncClient


class Destination:
    """One store that `app.client` may use, with a client that is made on first use."""

    def __init__(self, app: Registry, connect: Callable[[], Client], *, simulated: bool = False) -> None:
        self._connect = connect
        self._transactions = getattr(app, "transactions", None)
        self.simulated = simulated
        self._clients: list[Client] = []

    def client(self) -> Client:
        """Threads that race here may each connect, and the first wins. A lock could be left held by a fork."""
        if not self._clients:
            self._clients.append(made := self._connect())
            if made is not self._clients[0]:
                made.close()
        return self._clients[0]

    @cached_property
    def async_client(self) -> "AsyncClient":
        from headrace.aio.client import AsyncClient, InlineClient

        return (InlineClient if self.simulated else AsyncClient)(self.client, self._transactions)

    def close(self) -> None:
        for client in self._clients:
            client.close()


class Destinations:
    """Chooses the store that one app's client uses. The first that applies wins:

    1. Inside one of the app's actions, the store of the worker that runs it.
    2. The newest engine, `app.serve()` or worker of this process that is still open.
    3. The fleet at `HEADRACE_URL`.
    """

    def __init__(self, app: Registry, connect: Callable[[], Client]) -> None:
        self._app = app
        self._connect = connect
        self._fleet = Destination(app, connect)
        self._for_actions: dict[Store, Destination] = {}
        self._hosted: list[ref[Destination]] = []
        """Oldest first. Tests often leave their engines open, so only `_newest` is a strong reference."""
        self._newest: Destination | None = None

    def current(self, fleet: Destination | None = None) -> Destination:
        """`fleet` takes the place of the one at `HEADRACE_URL`."""
        if (attempt := current_attempt()) and (host := attempt.host) and host.app is self._app:
            return self._engine_of(host.store) or self._of_actions(host.store)
        return self._newest or fleet or self._fleet

    def use(self, client: Client, *, simulated: bool = False) -> None:
        """Go through an engine or an `app.serve()` client until that is closed."""
        connection, destination = client.connection, Destination(self._app, lambda: client, simulated=simulated)
        connection.resources.callback(self._forget, destination, connection.store)
        self._hosted = [*(each for each in self._hosted if each()), ref(destination)]
        self._newest = destination

    def use_store(self, store: Store) -> None:
        """In a worker's own process, its hooks and its actions' threads use its store too."""
        self._newest = self._of_actions(store)
        self._hosted.append(ref(self._newest))

    def disconnect(self) -> None:
        fleet, self._fleet = self._fleet, Destination(self._app, self._connect)
        fleet.close()

    def _engine_of(self, store: Store) -> Destination | None:
        engines = (each for hosted in self._hosted if (each := hosted()) and each.simulated)
        return next((each for each in engines if each.client().connection.store is store), None)

    def _of_actions(self, store: Store) -> Destination:
        """Actions get a connection of their own, because they go on for a while after `app.serve()` is closed."""
        return self._for_actions.get(store) or self._for_actions.setdefault(
            store, Destination(self._app, partial(self._borrow, store))
        )

    def _borrow(self, store: Store) -> Client:
        url = self._app.history
        connection = Connection(store, self._app, history=History(url, self._app.name, store) if url else None)
        connection.blobs.settling = True  # A full store takes an attempt's large arguments, as it does its result.
        return Client(connection)

    def _forget(self, destination: Destination, store: Store) -> None:
        others = [other for each in self._hosted if (other := each()) and other is not destination]
        self._hosted, self._newest = [*map(ref, others)], others[-1] if others else None
        if borrowed := self._for_actions.pop(store, None):
            borrowed.close()


class AppClient(Client):
    """It has no connection of its own, so it and its `with_options` copies can be kept in globals."""

    def __init__(self, destinations: Destinations) -> None:
        self._destinations = destinations
        self._options = Options()

    @property
    def connection(self) -> Connection:  # type: ignore[override]
        return self._current().connection

    @property
    def starter(self) -> Starter:  # type: ignore[override]
        return self._current().starter

    def close(self) -> None:
        """Drop the connection to `HEADRACE_URL`. The next call makes a new one."""
        self._destinations.disconnect()

    def _current(self) -> Client:
        refuse_in_body("app.client", "Call an action, or give a flow a run of its own with `flow.child(...)`.")
        return self._destinations.current().client()


def refuse_in_body(what: str, fix: str) -> None:
    if current_builder.get() is not None:
        message = f"`{what}` can't be used in a flow's body, which may be run more than once. {fix}"
        raise HeadraceError("start_in_body", message)
