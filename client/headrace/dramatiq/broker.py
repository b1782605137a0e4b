"""The Dramatiq broker. Each message is a run of one node, under its actor's name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

import dramatiq
from dramatiq import Actor, GenericActor, Message, MessageProxy, Middleware
from dramatiq.common import q_name
from dramatiq.results import ResultBackend, Results

from headrace.app import App
from headrace.app_client import Destination, refuse_in_body
from headrace.bulk import UNFINISHED, steer_runs
from headrace.dramatiq.calls import ActorOptions, intercept_calls, priority_of
from headrace.dramatiq.compositions import intercept_compositions
from headrace.dramatiq.consumer import Consumer, IdleConsumer
from headrace.dramatiq.in_action import SendingBroker, explain_failures, is_in_action, send_once
from headrace.dramatiq.message_ids import intercept_new_messages
from headrace.dramatiq.results import adapt
from headrace.dramatiq.sending import EngineSender, MessageSender
from headrace.dramatiq.under_test import Simulation, on_virtual_clock, raise_first_failure
from headrace.store.connection import Connection
from headrace.store.reader import PAGE
from headrace_broker.opening import is_same_store
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.records import HALT
from headrace_core.values.display.masking import without_credentials
from headrace_worker.actors.broker import Send, raise_for_dramatiq

if TYPE_CHECKING:
    import redis


@contextmanager
def _outages_for_dramatiq() -> Iterator[None]:
    try:
        yield
    except HeadraceError as error:
        raise_for_dramatiq(error)


class Broker(SendingBroker):
    """A Dramatiq broker that makes each message a run of an app. Give it to `dramatiq.set_broker`."""

    fail_fast_default = True
    """In a test engine, the `fail_fast` of a `join` that doesn't give one."""

    def __init__(
        self,
        app: App,
        url: str | None = None,
        *,
        middleware: Sequence[Middleware] | None = None,
        dead_message_ttl: float | None = None,
        heartbeat_timeout: float = 60_000,
    ) -> None:
        """
        Args:
            app: The app whose workers run the actors, and whose dashboard shows their messages.
            url: The store. By default it is the one that `app.client` uses. As for that client, a test engine, an
                `app.serve()` or a worker in this process takes its place.
            middleware: In place of Dramatiq's default list.
            dead_message_ttl: How many milliseconds a dead letter stays. By default it is the app's `retention`.
            heartbeat_timeout: How many milliseconds Dramatiq's own worker keeps its messages while it is alive
                but frozen. The default is that of Dramatiq's Redis broker, and the least is 6,000.
        """
        if not isinstance(app, App):
            raise checks.invalid("app", app, 'an App, as in Broker(headrace.App("shop"))')
        self.app = app
        self.dead_message_ttl = _milliseconds("dead_message_ttl", dead_message_ttl)
        self.heartbeat_timeout = _milliseconds("heartbeat_timeout", heartbeat_timeout)
        self._at_url = Destination(app, partial(app.connect, url)) if url else None
        self._url = url
        self._sender: MessageSender | None = None
        self._sent_to: set[str] = set()
        self._note_sent: Send | None = None
        super().__init__(app.middleware, middleware)
        intercept_calls(Actor)  # These two cover other brokers' actors too, which are refused.
        intercept_calls(GenericActor)
        intercept_new_messages()
        intercept_compositions()
        app.broker = self
        app.configured_url = app.configured_url or url

    def add_middleware(self, middleware: Middleware, **place: Any) -> None:
        super().add_middleware(middleware, **place)
        if isinstance(middleware, Results) and middleware.backend:
            self._note_sent = adapt(middleware, self, lambda: self._connection)
            explain_failures(middleware.backend, lambda: self._connection)

    def enqueue(self, message: Message[Any] | MessageProxy, *, delay: int | None = None) -> Message[Any]:
        """Store a message. If an earlier attempt of the calling action has sent it, this gives that attempt's."""
        if is_in_action() and isinstance(message, Message):
            with _outages_for_dramatiq():
                return send_once(self, message, delay)
        return self._enqueue(message, delay)

    def _enqueue(
        self, message: Message[Any] | MessageProxy, delay: int | None, chosen_run: str = "", is_announced: bool = False
    ) -> Message[Any]:
        sent = super()._enqueue(message, delay, chosen_run, is_announced)
        if self._note_sent:
            self._note_sent(sent)
        return sent

    def declare_actor(self, actor: Actor[..., Any]) -> None:
        intercept_calls(type(actor))
        if isinstance(actor.fn, GenericActor):
            intercept_calls(type(actor.fn))
        actor.options = ActorOptions(actor.options)
        super().declare_actor(actor)

    def consume(self, queue_name: str, prefetch: int = 1, timeout: int = 5000) -> dramatiq.Consumer:
        if queue_name != q_name(queue_name):
            return IdleConsumer(timeout / 1000)
        patience = (self.heartbeat_timeout or 0) / 1000
        return Consumer(self, self._connection, self.app.name, queue_name, prefetch, timeout / 1000, patience)

    @_outages_for_dramatiq()
    def do_qsize(self, queue_name: str) -> int:
        """Count the messages of the queue `queue_name` that are waiting, delayed or running. It reads each of them."""
        return len(set(self._unfinished(queue_name)))

    @_outages_for_dramatiq()
    def join(
        self, queue_name: str, *, interval: int = 100, timeout: int | None = None, fail_fast: bool | None = None
    ) -> None:
        """Wait until the queue `queue_name` has no message that is waiting, delayed or running.

        `timeout` is in milliseconds. `interval` is accepted as on Dramatiq's Redis broker, but nothing polls here.

        In a test engine, it then raises the exception of the queue's first dead letter, unless `fail_fast` is false.
        """
        if (engine := self._engine) is None and fail_fast:
            raise TypeError(_needs_engine("join(fail_fast=True)"))
        connection, empty_looks = self._connection, 0
        deadline = connection.clock() + timeout / 1000 if timeout else None
        while empty_looks < 2:  # One look can miss a message that moves between two indexes.
            if (run := next(self._unfinished(queue_name), None)) is None:
                empty_looks += 1
                continue
            if deadline is not None and connection.clock() >= deadline:
                raise dramatiq.QueueJoinTimeout(queue_name)  # type: ignore[no-untyped-call]
            empty_looks, promise = 0, connection.listener.promise(run)
            connection.reread(promise)
            connection.wait(promise, None if deadline is None else deadline - connection.clock())
        if engine and (self.fail_fast_default if fail_fast is None else fail_fast):
            raise_first_failure(engine, queue_name)

    @_outages_for_dramatiq()
    def flush(self, queue_name: str) -> None:
        """Cancel the messages of the queue `queue_name`, delayed ones too. Its dead letters stay."""
        for _ in range(2):
            steer_runs(self._connection, "cancel", list(self._unfinished(queue_name)))

    def flush_all(self) -> None:
        """Flush every queue that has been declared. A test engine's `dead_letters` is emptied too."""
        for queue_name in list(self.queues):
            self.flush(queue_name)
        if engine := self._engine:
            engine.dead_letters.clear()

    @property
    def dead_letters(self) -> list[MessageProxy]:
        """In a test engine, the messages that have failed for good, oldest first."""
        if (engine := self._engine) is None:  # Not a `HeadraceError`, so that `hasattr` and `inspect` work.
            raise AttributeError(_needs_engine("dead_letters"), name=None)
        return list(engine.dead_letters.values())

    @cached_property
    def client(self) -> "redis.Redis":
        """A redis-py client of the server at `url`, or else at `HEADRACE_URL`. It connects on first use."""
        from headrace.dramatiq.redis_client import client_for  # redis-py is slow to import.

        try:
            client = client_for(self.app._store_url(self._url))
        except HeadraceError as error:
            raise AttributeError(f"`client` needs the URL of a Redis. {error.message}", name=None) from None
        if client is None:
            message = (
                "`client` needs a store on one Redis, not SQLite or a cluster. Make a client or a backend yourself."
            )
            raise AttributeError(message, name=None)
        return client

    def get_results_backend(self) -> ResultBackend:
        backend = super().get_results_backend()
        return on_virtual_clock(backend, engine) if (engine := self._engine) else backend

    def _check_serving(self, url: str) -> None:
        """Refuse to let a service use another store than the one that messages are sent to."""
        if self._url and not is_same_store(url, self._url, self.app.name):
            message = (
                f"The Dramatiq broker sends to {without_credentials(self._url)}, but this service would serve "
                f"{without_credentials(url)}, so no message would run. Give both the same URL, or take the URL out of "
                "Broker(...), so that HEADRACE_URL applies to both."
            )
            raise HeadraceError("invalid_url", message)

    def close(self) -> None:
        """Close the connection to `url`. The next use connects again."""
        if at_url := self._at_url:
            self._at_url = Destination(self.app, partial(self.app.connect, self._url))
            at_url.close()

    @property
    def _destination(self) -> Destination:
        """What this process serves comes before `url`, or its messages would go where its own workers don't look."""
        return self.app.destinations.current(self._at_url)

    @property
    def _connection(self) -> Connection:
        return self._destination.client().connection

    @property
    def _engine(self) -> Simulation | None:
        return cast(Simulation, self._connection) if self._destination.simulated else None

    def _new_run(self, actor_name: str) -> tuple[str, Send]:
        refuse_in_body("send", "Call the actor instead, as you would an action.")
        destination, sender = self._destination, self._sender
        connection = destination.client().connection
        if sender is None or sender.connection is not connection:
            kind = EngineSender if destination.simulated else MessageSender
            sender = self._sender = kind(connection, self.actors, simulated=destination.simulated)
        self._sent_to.add(actor_name)
        return sender.fresh_id(priority_of(self.actors.get(actor_name)) > 0), sender.send

    def _unfinished(self, queue_name: str) -> Iterator[str]:
        """The runs of a queue's messages. Its own actors are read first, but any actor's message may name it."""
        connection, queue = self._connection, q_name(queue_name)
        own = {name for name, actor in list(self.actors.items()) if actor.queue_name == queue}
        started = (flow for flow in connection.runs.flows() if not self.app.find(flow))
        for flows in (own, {*started, *self.actors, *self._sent_to} - own):
            runs = (run for _, run in connection.runs.newest(list(flows), UNFINISHED, None)) if flows else iter(())
            while page := list(islice(runs, PAGE)):
                halts = connection.patiently(connection.store.read, [*map(names.run_record, page)], HALT)
                for origin, halt in zip(connection.runs.origins(page), halts, strict=True):
                    if origin and origin.actor_message and origin.queue == queue and not halt:
                        yield origin.run


def _needs_engine(what: str) -> str:
    return f'`{what}` needs an open test engine. In a store, find dead letters with `client.runs(state="failed")`.'


def _milliseconds(option: str, value: float | None) -> float | None:
    if value is not None and not (type(value) in (int, float) and 0 <= value <= checks.MAX_SECONDS * 1000):
        raise checks.invalid(option, value, "a number of milliseconds: zero or more, and under 1,000 years")
    return value
