"""The asyncio client. It calls the sync client in a thread, except to wait for a result, which needs no thread."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from copy import copy
from datetime import date, datetime
from functools import partial, wraps
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar, Unpack, cast, overload

from headrace.aio.batcher import Batcher, Start
from headrace.aio.streams import pages
from headrace.client import Client
from headrace.errors import ResultTimeout, closed
from headrace.run import Run, checked_timeout, promises_of
from headrace.runs.search import Found
from headrace.runs.stream import Questions, Revision, StreamItem, StreamReader
from headrace.schedules import Schedules
from headrace.starts.options import Options, StartOptions
from headrace.starts.run_ids import NO_KEY
from headrace.starts.starter import Arguments, FlowOrName
from headrace.store.connection import Connection
from headrace.store.promises import Promise
from headrace.store.transactions import Transactions
from headrace_core.flow.checks import Duration
from headrace_core.flow.declarations.durable_queue import DurableQueue
from headrace_core.messages import Outcome, RunState
from headrace_core.values import blobs_in

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_THREADS = 16


def _in_thread(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """Turn a method of `Client` or `Run` into a coroutine that calls it in a thread."""

    @wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return cast(T, await self._call(method, *args, **kwargs))

    return call


class AsyncRun(Generic[R]):
    """A `Run` for asyncio. It has the same methods, as coroutines."""

    def __init__(self, client: "AsyncClient", run: Run[R]) -> None:
        self._client = client
        self._sync = run

    @property
    def id(self) -> str:
        """As `Run.id`."""
        return self._sync.id

    async def result(self, timeout: Duration | None = None) -> R:
        """As `Run.result`. Waiting takes no thread, and cancelling the task leaves the run alone."""
        return (await self._client.results([self], timeout))[0]

    @overload
    def stream(
        self, after: int | None = None, *, questions: Literal[False] = False, revisions: Literal[False] = False
    ) -> AsyncIterator[StreamItem]: ...
    @overload
    def stream(
        self, after: int | None = None, *, questions: bool, revisions: Literal[False] = False
    ) -> AsyncIterator[StreamItem | Questions]: ...
    @overload
    def stream(
        self, after: int | None = None, *, questions: Literal[False] = False, revisions: Literal[True]
    ) -> AsyncIterator[StreamItem | Revision]: ...
    @overload
    def stream(
        self, after: int | None = None, *, questions: bool = False, revisions: bool
    ) -> AsyncIterator[StreamItem | Revision | Questions]: ...
    async def stream(
        self, after: int | None = None, *, questions: bool = False, revisions: bool = False
    ) -> AsyncIterator[StreamItem | Revision | Questions]:
        """As `Run.stream`, for `async for`."""
        reader = await self._client._run(
            lambda: StreamReader(self._sync._connection, self.id, after, revisions=revisions)
        )
        async for page in pages(reader, self._client._run):
            for item in page:
                yield item
            if questions and not page and reader.may_have_new_questions:
                for now_open in await self._client._run(reader.new_questions):
                    yield now_open
        for now_open in reader.new_questions() if questions else ():  # It has ended, so this reads nothing.
            yield now_open

    done = _in_thread(Run.done)
    arguments = _in_thread(Run.arguments)
    node_result = _in_thread(Run.node_result)
    status = _in_thread(Run.status)
    nodes = _in_thread(Run.nodes)
    plan = _in_thread(Run.plan)
    events = _in_thread(Run.events)
    failures = _in_thread(Run.failures)
    why = _in_thread(Run.why)
    token = _in_thread(Run.token)
    signal = _in_thread(Run.signal)
    send = _in_thread(Run.send)
    approve = _in_thread(Run.approve)
    reject = _in_thread(Run.reject)
    cancel = _in_thread(Run.cancel)
    pause = _in_thread(Run.pause)
    resume = _in_thread(Run.resume)
    retry = _in_thread(Run.retry)
    settle = _in_thread(Run.settle)
    download = _in_thread(Run.download)

    def _call(self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> Awaitable[T]:
        return self._client._run(method, self._sync, *args, **kwargs)

    def __repr__(self) -> str:
        return repr(self._sync)


class AsyncSchedules:
    """`Schedules` for asyncio. It has the same methods, as coroutines."""

    def __init__(self, client: "AsyncClient") -> None:
        self._client = client

    async def trigger(self, name: str) -> AsyncRun[Any]:
        """As `Schedules.trigger`."""
        return AsyncRun(self._client, await self._call(Schedules.trigger, name))

    async def backfill(
        self, name: str, start: datetime | date, end: datetime | date, *, repeat: bool = False
    ) -> list[AsyncRun[Any]]:
        """As `Schedules.backfill`."""
        runs = await self._call(Schedules.backfill, name, start, end, repeat=repeat)
        return [AsyncRun(self._client, run) for run in runs]

    plan_backfill = _in_thread(Schedules.plan_backfill)
    set = _in_thread(Schedules.set)
    pause = _in_thread(Schedules.pause)
    resume = _in_thread(Schedules.resume)
    delete = _in_thread(Schedules.delete)
    get = _in_thread(Schedules.get)
    list = _in_thread(Schedules.list)
    count = _in_thread(Schedules.count)

    def _call(self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> Awaitable[T]:
        return self._client._as_caller(lambda: method(self._client._sync.schedules, *args, **kwargs))


class _Shared:
    """What an async client shares with its `with_options` copies."""

    def __init__(self, connect: Callable[[], Client]) -> None:
        self._connect = connect
        self._client: Client | None = None
        self.closed = False
        self._begin()

    def _begin(self) -> None:
        """Make what can't be used after a fork."""
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(_THREADS, "headrace-client")
        self._local = threading.local()

    @property
    def threads(self) -> ThreadPoolExecutor:
        if self._pid != os.getpid():
            self._begin()
        return self._threads

    @property
    def batcher(self) -> Batcher:
        """The running loop's batcher. One client may be used by several loops, at once or one after another."""
        loop, batcher = asyncio.get_running_loop(), getattr(self._local, "batcher", None)
        if batcher is None or batcher.loop is not loop:
            batcher = self._local.batcher = Batcher(loop, self.threads, self.client)
        return cast(Batcher, batcher)

    @property
    def connection(self) -> Connection | None:
        return self._client.connection if self._client else None

    def client(self) -> Client:
        with self._lock:
            if self.closed:
                raise closed()
            if self._client is None:
                self._client = self._connect()
            return self._client

    def close(self) -> None:
        threads = self.threads
        with self._lock:
            self.closed = True
            if self._client:
                self._client.close()
        threads.shutdown(wait=False)


class AsyncClient:
    """A `Client` for asyncio. It has the same methods, and all but `with_options` are coroutines.

    Get one from `app.aconnect()` or `app.aserve()`. It connects in `async with`, when awaited, or on its first call.
    """

    def __init__(self, connect: Callable[[], Client], transactions: Transactions | None = None) -> None:
        self._shared = _Shared(connect)
        self._transactions = transactions
        self._options = Options()

    @property
    def _sync(self) -> Client:
        """The sync client, with these options. Getting it may block to connect, so don't do that on the event loop."""
        client = copy(self._shared.client())
        client._options = self._options
        return client

    async def __aenter__(self) -> Self:
        await self._run(lambda: self._sync.connection.listener)
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """As `Client.close`."""
        await asyncio.to_thread(self._shared.close)

    def with_options(self, **options: Unpack[StartOptions]) -> Self:
        """As `Client.with_options`."""
        other = copy(self)
        other._options = self._options.updated(options)
        return other

    @property
    def schedules(self) -> AsyncSchedules:
        """As `Client.schedules`."""
        return AsyncSchedules(self)

    @overload
    async def start(self, flow: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> AsyncRun[R]: ...
    @overload
    async def start(self, flow: str, /, *args: Any, **kwargs: Any) -> AsyncRun[Any]: ...
    async def start(self, flow: Any, /, *args: Any, **kwargs: Any) -> AsyncRun[Any]:
        """As `Client.start`."""
        return await self._start(flow, (args, kwargs), self._options)

    @overload
    async def execute(self, flow: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def execute(self, flow: str, /, *args: Any, **kwargs: Any) -> Any: ...
    async def execute(self, flow: Any, /, *args: Any, **kwargs: Any) -> Any:
        """As `Client.execute`."""
        if self._transactions:
            await self._as_caller(lambda: self._sync.starter.refuse_in_transaction())
        return await (await self.start(flow, *args, **kwargs)).result()

    @overload
    async def ensure(self, key: object, flow: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> AsyncRun[R]: ...
    @overload
    async def ensure(self, key: object, flow: str, /, *args: Any, **kwargs: Any) -> AsyncRun[Any]: ...
    async def ensure(self, key: object, flow: Any, /, *args: Any, **kwargs: Any) -> AsyncRun[Any]:
        """As `Client.ensure`."""
        return await self._start(flow, (args, kwargs), self._options, key)

    @overload
    async def start_many(self, flow: Callable[..., R], payloads: Iterable[Mapping[str, Any]]) -> list[AsyncRun[R]]: ...
    @overload
    async def start_many(self, flow: str, payloads: Iterable[Mapping[str, Any]]) -> list[AsyncRun[Any]]: ...
    async def start_many(self, flow: Any, payloads: Iterable[Mapping[str, Any]]) -> list[AsyncRun[Any]]:
        """As `Client.start_many`."""
        return [AsyncRun(self, run) for run in await self._as_caller(lambda: self._sync.start_many(flow, payloads))]

    @overload
    async def send(
        self, key: object, flow: Callable[..., R], name: str, value: object, /, **arguments: Any
    ) -> AsyncRun[R]: ...
    @overload
    async def send(self, key: object, flow: str, name: str, value: object, /, **arguments: Any) -> AsyncRun[Any]: ...
    async def send(self, key: object, flow: Any, name: str, value: object, /, **arguments: Any) -> AsyncRun[Any]:
        """As `Client.send`."""
        return AsyncRun(self, await self._as_caller(lambda: self._sync.send(key, flow, name, value, **arguments)))

    async def offer(self, queue: DurableQueue[T, R] | str, item: T) -> AsyncRun[R]:
        """As `Client.offer`."""
        return await self._start(queue, ((), {"item": item}), self._options)

    async def get(self, run_id: str) -> AsyncRun[Any]:
        """As `Client.get`."""
        return AsyncRun(self, await self._call(Client.get, run_id))

    @overload
    async def find(self, key: object, flow: Callable[..., R]) -> AsyncRun[R] | None: ...
    @overload
    async def find(self, key: object, flow: str) -> AsyncRun[Any] | None: ...
    async def find(self, key: object, flow: Any) -> AsyncRun[Any] | None:
        """As `Client.find`."""
        run = await self._run(lambda: self._sync.find(key, flow))
        return AsyncRun(self, run) if run else None

    async def runs(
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
    ) -> Found[AsyncRun[Any]]:
        """As `Client.runs`."""
        runs = await self._call(
            Client.runs, flow, state, tag, limit, tenant=tenant, text=text, since=since, until=until, error=error
        )
        found = Found(AsyncRun(self, run) for run in runs)
        found.stopped_early = runs.stopped_early
        return found

    cancel_all = _in_thread(Client.cancel_all)
    pause_all = _in_thread(Client.pause_all)
    resume_all = _in_thread(Client.resume_all)
    retry_all = _in_thread(Client.retry_all)
    pause_queue = _in_thread(Client.pause_queue)
    resume_queue = _in_thread(Client.resume_queue)
    complete = _in_thread(Client.complete)
    fail = _in_thread(Client.fail)

    async def results(self, runs: Iterable[AsyncRun[R]], timeout: Duration | None = None) -> list[R]:
        """As `Client.results`."""
        handles, limit = [run._sync for run in runs], checked_timeout(timeout)
        deadline = None if limit is None else asyncio.get_running_loop().time() + limit
        connection = self._shared.connection or (await self)._sync.connection
        # The handle of a start that is in the outbox waits for that to send it.
        find, values = partial(promises_of, handles, connection), []
        promises = await self._run(find) if connection.outbox else find()
        for position, promise in enumerate(promises):
            while (outcome := await self._settled(connection, promise)) is None:
                if promise.epoch is not connection.listener.epoch:
                    await self._run(connection.refresh, promises[position:])
                await _arrival(connection, promise, deadline, self._shared.batcher)
            values.append(
                await self._run(connection.value, outcome) if blobs_in(outcome.value) else connection.value(outcome)
            )
        return values

    async def _start(
        self, flow: FlowOrName, arguments: Arguments, options: Options, key: object = NO_KEY
    ) -> AsyncRun[Any]:
        if self._transactions:
            return await self._start_alone(flow, arguments, options, key)
        promise = await self._shared.batcher.start(Start(flow, arguments, options, key))
        return AsyncRun(self, Run(cast(Connection, self._shared.connection), promise, options.author))

    async def _start_alone(
        self, flow: FlowOrName, arguments: Arguments, options: Options, key: object
    ) -> AsyncRun[Any]:
        promises = await self._as_caller(lambda: self._sync.starter.start(flow, [arguments], options, key))
        return AsyncRun(self, Run(cast(Connection, self._shared.connection), promises[0], options.author))

    def _as_caller(self, fn: Callable[[], T]) -> Awaitable[T]:
        """Call it in a thread that can see the caller's transaction, if the app's starts wait for those."""
        return self._transactions.in_callers_thread(fn) if self._transactions else self._run(fn)

    async def _settled(self, connection: Connection, promise: Promise) -> Outcome | None:
        notice = promise.notice
        if notice is None or (isinstance(notice, Outcome) and notice.state == "succeeded"):
            return notice
        return await self._run(connection.settled, promise)

    def _call(self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> Awaitable[T]:
        return self._run(lambda: method(self._sync, *args, **kwargs))

    def _run(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Awaitable[T]:
        if self._shared.closed:
            raise closed()
        call = partial(copy_context().run, fn, *args, **kwargs)
        return asyncio.get_running_loop().run_in_executor(self._shared.threads, call)


class InlineClient(AsyncClient):
    """For the test engine, which has one thread and moves only while it is being called."""

    async def results(self, runs: Iterable[AsyncRun[R]], timeout: Duration | None = None) -> list[R]:
        return await self._run(self._sync.results, [run._sync for run in runs], timeout)

    async def _start(
        self, flow: FlowOrName, arguments: Arguments, options: Options, key: object = NO_KEY
    ) -> AsyncRun[Any]:
        return await self._start_alone(flow, arguments, options, key)

    async def _run(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        call = partial(fn, *args, **kwargs)
        return await self._transactions.in_callers_thread(call) if self._transactions else call()


async def _arrival(connection: Connection, promise: Promise, deadline: float | None, batcher: Batcher) -> None:
    listener, loop = connection.listener, batcher.loop
    arrived = loop.create_future()
    wake = partial(batcher.answer, arrived)
    timer = None if deadline is None else loop.call_at(deadline, wake, ResultTimeout(promise.id))
    try:
        if listener.enlist(promise, wake):
            await arrived
    finally:
        listener.delist(promise, wake)
        if timer:
            timer.cancel()
