"""The sync client."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from datetime import datetime
from itertools import islice
from typing import Any, ParamSpec, Self, TypeVar, Unpack, overload

from headrace import queue_pauses, sending
from headrace.bulk import Filters, Verb, Verdicts, search_to_steer, steer_matching
from headrace.errors import not_found
from headrace.run import Run, checked_timeout, promises_of
from headrace.runs.search import Found, Search
from headrace.schedules import Schedules
from headrace.sending import Error, as_failure
from headrace.starts import keyed_sends
from headrace.starts.options import Options, StartOptions
from headrace.starts.starter import Starter
from headrace.store.connection import Connection
from headrace.store.promises import Promise
from headrace_core.errors import Failure, HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.declarations.durable_queue import DurableQueue
from headrace_core.flow.declarations.options import simple_name
from headrace_core.identity import read_token
from headrace_core.messages import RunState

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class Client:
    """Starts, finds and steers the runs of one app. Get one from `app.client`, `app.connect()` or `app.serve()`.

    It is a context manager. It is safe to share between threads, and to keep using after a fork. Wherever a method
    takes a `flow`, give it a flow, an action or the name of either.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.starter = Starter(connection)
        self._options = Options()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. A fleet's runs go on, and those under `app.serve()` wait until it is served again."""
        self.connection.close()

    def with_options(self, **options: Unpack[StartOptions]) -> Self:
        """Return a client on the same connection, whose starts use these `StartOptions`.

        `by` and `note` also go with its steering, and with that of the runs that it returns.
        """
        other = copy(self)
        other._options = self._options.updated(options)
        return other

    @property
    def schedules(self) -> Schedules:
        """The methods that make, list and steer schedules."""
        return Schedules(lambda: self.connection, lambda: self.starter, self._options)

    @overload
    def start(self, flow: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Run[R]: ...
    @overload
    def start(self, flow: str, /, *args: Any, **kwargs: Any) -> Run[Any]: ...
    def start(self, flow: Any, /, *args: Any, **kwargs: Any) -> Run[Any]:
        """Check the arguments, start a run of `flow`, and return its handle once the store holds it.

        It waits for no scheduler or worker. An action starts as a flow of one node.
        """
        return self._handle(self.starter.start_one(flow, args, kwargs, self._options))

    @overload
    def execute(self, flow: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def execute(self, flow: str, /, *args: Any, **kwargs: Any) -> Any: ...
    def execute(self, flow: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Start a run of `flow`, wait for it, and return its result. It raises what `Run.result` does."""
        self.starter.refuse_in_transaction()
        if self.connection.outbox:  # In a commit hook the start may be kept, which only a handle can wait for.
            return self.start(flow, *args, **kwargs).result()
        return self.connection.results([self.starter.start_one(flow, args, kwargs, self._options)], None)[0]

    @overload
    def ensure(self, key: object, flow: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Run[R]: ...
    @overload
    def ensure(self, key: object, flow: str, /, *args: Any, **kwargs: Any) -> Run[Any]: ...
    def ensure(self, key: object, flow: Any, /, *args: Any, **kwargs: Any) -> Run[Any]:
        """Start the run of `flow` for `key`, or join that run if it exists. Use it for a start that may be repeated.

        The key's type counts, so `7` and `"7"` are two keys. The same key with other arguments raises
        `run_id_conflict`. These keys are apart from those of `send` and `find`.
        """
        return self._handle(self.starter.start(flow, [(args, kwargs)], self._options, key)[0])

    @overload
    def start_many(self, flow: Callable[..., R], payloads: Iterable[Mapping[str, Any]]) -> list[Run[R]]: ...
    @overload
    def start_many(self, flow: str, payloads: Iterable[Mapping[str, Any]]) -> list[Run[Any]]: ...
    def start_many(self, flow: Any, payloads: Iterable[Mapping[str, Any]]) -> list[Run[Any]]:
        """Start a run of `flow` for each of `payloads`, a dict of keyword arguments, in a few round trips.

        If any payload is refused, no run starts.
        """
        promises = self.starter.start(flow, (((), _keywords(each)) for each in payloads), self._options)
        return [self._handle(promise) for promise in promises]

    @overload
    def send(self, key: object, flow: Callable[..., R], name: str, value: object, /, **arguments: Any) -> Run[R]: ...
    @overload
    def send(self, key: object, flow: str, name: str, value: object, /, **arguments: Any) -> Run[Any]: ...
    def send(self, key: object, flow: Any, name: str, value: object, /, **arguments: Any) -> Run[Any]:
        """Send a message to the unfinished run of `flow` for `key`, and return the run that has the message.

        If the key has no such run, one is started in the same atomic step. Inside an action, a send happens once,
        however often the action is attempted.

        Args:
            key: What the run is for, such as a conversation's id.
            flow: The flow that receives.
            name: The name that the flow gives to `hr.receive`.
            value: The message.
            **arguments: The flow's arguments, for a run that has to be started.
        """
        promise = keyed_sends.send(self.connection, self.starter, self._options, (key, flow, name), value, arguments)
        return self._handle(promise)

    def offer(self, queue: DurableQueue[T, R] | str, item: T) -> Run[R]:
        """Put `item` on `queue`, and return the item's run. Offers with one idempotency key share one run."""
        return self._handle(self.starter.start(queue, [((), {"item": item})], self._options)[0])

    def results(self, runs: Iterable[Run[R]], timeout: checks.Duration | None = None) -> list[R]:
        """Wait for all of `runs`, and return their results in order.

        The first of them that has failed raises, as in `Run.result`. `timeout` is for all of them together.
        """
        return self.connection.results(promises_of(runs, self.connection), checked_timeout(timeout))

    def get(self, run_id: str) -> Run[Any]:
        """Return the handle of the run whose id is `run_id`, or raise `run_not_found`."""
        if self.connection.runs.origins([checks.label("run_id", run_id, "run_not_found")]) == [None]:
            raise not_found(run_id)
        return self._handle(self.connection.listener.promise(self.connection.runs.serving(run_id)))

    @overload
    def find(self, key: object, flow: Callable[..., R]) -> Run[R] | None: ...
    @overload
    def find(self, key: object, flow: str) -> Run[Any] | None: ...
    def find(self, key: object, flow: Any) -> Run[Any] | None:
        """Return the unfinished run of `flow` that `send` has started for `key`, or `None`. It changes nothing.

        A send that no scheduler has seen yet counts, and its handle follows the run that gets the message. So does a
        run that has failed with an unknown outcome, for as long as it keeps the key. If no scheduler answers and too
        many runs are queued to tell, it raises `no_scheduler`.
        """
        connection = self.connection
        run = keyed_sends.find(connection, self.starter.resolve(flow).name, key)
        return self._handle(connection.listener.promise(run)) if run else None

    def runs(
        self,
        flow: Any = None,
        state: RunState | None = None,
        tag: str | None = None,
        limit: int | None = None,
        *,
        tenant: str | None = None,
        text: str | int | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        error: str | type[BaseException] | None = None,
    ) -> Found[Run[Any]]:
        """List the runs that match all the given filters, newest first.

        If the search couldn't cover every run, it warns, and the list's `stopped_early` says why.

        Args:
            flow: A flow, an action, a queue or a name.
            state: One of the values of `Status.state`.
            tag: A tag that the run was started with.
            limit: The most runs to return.
            tenant: The tenant that the run is for.
            text: Part of an id, a tag or an argument.
            since: The earliest time at which the run ended or, if it is unfinished, started. It needs a zone.
            until: The latest such time.
            error: An exception's class, a failure's code, or part of a failure's message.
        """
        search = Search.of(flow, state, tag, tenant, text, since, until, error)
        runs = islice(search.runs(self.connection), checks.optional_count("limit", limit))
        found = Found(self._handle(self.connection.listener.promise(run.id)) for run in runs)
        if search.stopped_early:
            found.stopped_early = search.stopped_early
            warnings.warn(search.stopped_early, RuntimeWarning, stacklevel=2)
        return found

    def cancel_all(
        self,
        flow: Any = None,
        state: RunState | None = None,
        tag: str | None = None,
        tenant: str | None = None,
        **filters: Unpack[Filters],
    ) -> Verdicts:
        """Cancel the unfinished runs that match `flow`, `state`, `tag` and `tenant`, and return their verdicts by id.

        `filters` are the other keywords of `runs`: `text`, `since`, `until` and `error`.

        It takes hold at once: workers start no more of their tasks, however long it takes to ask each run. A run that
        refuses has a `Refused` as its verdict, and doesn't hold up the others.
        """
        return self._steer_all("cancel", search_to_steer(flow, state, tag, tenant, filters))

    def pause_all(
        self,
        flow: Any = None,
        state: RunState | None = None,
        tag: str | None = None,
        tenant: str | None = None,
        **filters: Unpack[Filters],
    ) -> Verdicts:
        """As `cancel_all`, but it pauses the runs."""
        return self._steer_all("pause", search_to_steer(flow, state, tag, tenant, filters))

    def resume_all(
        self,
        flow: Any = None,
        state: RunState | None = None,
        tag: str | None = None,
        tenant: str | None = None,
        **filters: Unpack[Filters],
    ) -> Verdicts:
        """As `cancel_all`, but it resumes the runs."""
        return self._steer_all("resume", search_to_steer(flow, state, tag, tenant, filters))

    def retry_all(
        self,
        flow: Any = None,
        state: RunState | None = None,
        tag: str | None = None,
        tenant: str | None = None,
        replan: bool = False,
        **filters: Unpack[Filters],
    ) -> Verdicts:
        """Retry the runs that match `flow`, `state`, `tag` and `tenant`, and return their verdicts by id.

        Without `state`, it takes the runs that have failed, and with `replan` those that have drifted too. `filters`
        are as in `cancel_all`, and `replan` as in `Run.retry`. A run that refuses has a `Refused` as its verdict, and
        doesn't hold up the others.
        """
        return self._steer_all("retry", search_to_steer(flow, state, tag, tenant, filters), bool(replan))

    def pause_queue(self, queue: str) -> str:
        """Let no worker take a task of `queue`, and return a verdict. Starts are accepted, and running attempts end."""
        return queue_pauses.pause(self.connection, simple_name("queue", queue), self._options.author)

    def resume_queue(self, queue: str) -> str:
        """Let workers take the tasks of `queue` again, and return a verdict."""
        return queue_pauses.resume(self.connection, simple_name("queue", queue), self._options.author)

    def _steer_all(self, verb: Verb, search: Search, replan: bool = False) -> Verdicts:
        verdicts = steer_matching(self.connection, verb, search, replan, self._options.author)
        if verdicts.stopped_early:
            warnings.warn(verdicts.stopped_early, RuntimeWarning, stacklevel=3)
        return verdicts

    def complete(self, token: str, value: object = None, *, name: str | None = None) -> str:
        """Settle a wait or answer a question by its token, and return a verdict as `Run.signal` does.

        Args:
            token: The wait's address, from `hr.token`, `Run.token` or `Waiting.token`.
            value: What the wait returns to its flow.
            name: If it is given, the token must belong to the wait of this name.
        """
        return self._settle(token, name, value, None)

    def fail(self, token: str, error: Error, *, name: str | None = None) -> str:
        """As `complete`, but the wait fails with `error`, an exception or a text. The flow can catch that failure."""
        return self._settle(token, name, None, as_failure(error, "wait_failed"))

    def _handle(self, promise: Promise) -> Run[Any]:
        return Run(self.connection, promise, self._options.author)

    def _settle(self, token: str, name: str | None, value: object, cause: Failure | None) -> str:
        run = read_token(token).run
        (origin,) = self.connection.runs.origins([run])
        read_token(token, origin.secret if origin else os.urandom(16))
        return sending.signal(self.connection, run, name or "", token, value, cause, self._options.author)


def _keywords(payload: object) -> Mapping[str, Any]:
    if type(payload) is not dict and not isinstance(payload, Mapping):
        message = f"start_many takes a dict of keyword arguments for each run, and got a {type(payload).__name__}."
        raise HeadraceError("invalid_payload", message)
    return payload
