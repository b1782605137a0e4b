"""A handle on one run."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, cast, overload

from headrace import sending
from headrace.errors import expired
from headrace.runs.download import download
from headrace.runs.events import Event, read_events
from headrace.runs.masked import MaskedRun
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import NodeStatus, Status
from headrace.runs.stream import Questions, Revision, StreamItem, StreamReader
from headrace.runs.unknown_outcomes import check_children_settled
from headrace.runs.why import explain
from headrace.sending import Error, as_failure
from headrace.starts.held import HeldPromise
from headrace.starts.in_action import action_starts, counted_message
from headrace.store.connection import Connection
from headrace.store.promises import Promise
from headrace_broker.batch import Batch
from headrace_broker.shards.store import await_relays
from headrace_core import names
from headrace_core.errors import Failure, HeadraceError
from headrace_core.failures import failure
from headrace_core.flow import checks
from headrace_core.flow.declarations.task_queue_hints import spelled
from headrace_core.messages import Approve, Author, Cancel, Pause, Request, Rerun, Settle, signed
from headrace_core.plan import Plan
from headrace_core.records import HALT
from headrace_core.values.wire import without_positional

R = TypeVar("R")

_UNSET: Any = object()


@spelled(get="Use `result()`.", ready="Use `done()`.", revoke="Use `cancel()`.", state="Use `status().state`.")
class Run(Generic[R]):
    """A handle on one run, with which to wait for it, look at it and steer it.

    The methods that steer return a verdict:

    - "accepted": the request took effect.
    - "duplicate": it had been done already.
    - "closed": it came too late.
    - "queued": no scheduler answered. The store holds the request, and the next scheduler acts on it.
    """

    __slots__ = ("_author", "_own_connection", "_promise")

    def __init__(self, connection: Connection, promise: Promise, author: Author | None = None) -> None:
        self._author = author
        self._own_connection = connection
        self._promise = promise

    @property
    def id(self) -> str:
        """The run's id, for `client.get` and the command line.

        Under `unique` or `debounce` it may change once, to that of the run that serves this start. Both ids work.
        """
        return self._promise.run

    @property
    def _connection(self) -> Connection:
        if type(self._promise) is HeldPromise:
            self._promise.check_sent()
        return self._own_connection

    def result(self, timeout: checks.Duration | None = None) -> R:
        """Wait for the run to end, and return its result.

        Args:
            timeout: How long to wait. By default there is no limit.

        Raises:
            RunFailed: The run failed.
            RunCancelled: The run was cancelled.
            ResultTimeout: `timeout` passed. The run goes on.
        """
        return cast(R, self._connection.results([promise_of(self, self._connection)], checked_timeout(timeout))[0])

    def done(self) -> bool:
        """Say whether the run has ended, without waiting for it."""
        promise = promise_of(self, self._connection)
        if promise.notice is None:
            self._connection.patiently(self._connection.listener.catch_up, [promise])
        return self._connection.settled(promise) is not None

    def status(self) -> Status:
        """Read the run's state, what it waits for, and why it failed."""
        snapshot = Snapshot(self._connection, self.id)
        return replace(snapshot.status(), unread=snapshot.unread(self._connection.decode))

    def arguments(self) -> dict[str, Any]:
        """Return the arguments that the run was started with, by name."""
        snapshot = Snapshot(self._connection, self.id)
        if snapshot.header and snapshot.header.expired:
            raise expired(self.id, "arguments")
        return without_positional(self._connection.decode(snapshot.origin.arguments))

    def node_result(self, node: str) -> Any:
        """Return the result of `node`, a node of the current round that has succeeded."""
        row = Snapshot(self._connection, self.id).row(node)
        if row.state != "succeeded":
            raise HeadraceError("no_result", f"{row.id} has no result: it is {row.state}. See run.why({node!r}).")
        return self._connection.decode(row.value)

    @overload
    def stream(
        self, after: int | None = None, *, questions: Literal[False] = False, revisions: Literal[False] = False
    ) -> Iterator[StreamItem]: ...
    @overload
    def stream(
        self, after: int | None = None, *, questions: bool, revisions: Literal[False] = False
    ) -> Iterator[StreamItem | Questions]: ...
    @overload
    def stream(
        self, after: int | None = None, *, questions: Literal[False] = False, revisions: Literal[True]
    ) -> Iterator[StreamItem | Revision]: ...
    @overload
    def stream(
        self, after: int | None = None, *, questions: bool = False, revisions: bool
    ) -> Iterator[StreamItem | Revision | Questions]: ...
    def stream(
        self, after: int | None = None, *, questions: bool = False, revisions: bool = False
    ) -> Iterator[StreamItem | Revision | Questions]:
        """Yield what the run emits, waiting for more until the run ends, however it ends.

        Args:
            after: The `offset` of the last item that was read. By default it begins with the oldest that is kept.
            questions: Also yield `Questions`: once it has caught up, and then whenever they change.
            revisions: Also yield a `Revision` wherever a retry or a replan has changed which items stand.
        """
        return StreamReader(self._connection, self.id, after, revisions=revisions).follow(questions)

    def nodes(self, round: int | None = None) -> list[NodeStatus]:
        """List the nodes of the current round, in plan order.

        Args:
            round: An earlier round, from 1. Only a history database keeps those.
        """
        return Snapshot(self._connection, self.id, round=round).nodes()

    def plan(self) -> Plan | None:
        """Return the plan of the current round, or `None` if no scheduler has made it yet."""
        return MaskedRun.of(self._connection, self.id).plan()

    def why(self, node: str) -> list[str]:
        """Explain, in sentences, why `node` ran, was served from the cache or didn't run."""
        return explain(self._connection, self.id, node)

    def events(self) -> list[Event]:
        """List who started, answered, approved, settled and steered the run, oldest first, in all its rounds."""
        return read_events(self._connection, self.id)

    def failures(self) -> list[Event]:
        """List how the run had failed before each retry. With a history database, it lists each failed attempt too."""
        return read_events(self._connection, self.id, failures=True)

    def token(self, name: str) -> str:
        """Return the address of the current round's wait called `name`, for `client.complete`."""
        return Snapshot(self._connection, self.id).token(checks.label("name", name, "invalid_signal"))

    def signal(self, name: str, value: object = None) -> str:
        """Settle the wait called `name` with `value`, now or when the run reaches it. The first signal wins.

        A later one is "duplicate" if it has the same value. Otherwise its verdict is a `Closed`, which says what won.
        """
        name = checks.label("name", name, "invalid_signal")
        return sending.signal(self._connection, self.id, name, "", value, None, self._author)

    def send(self, name: str, value: object = None, id: str | None = None) -> str:
        """Put `value` in the run's mailbox under `name`, for `hr.receive`.

        A second message with the same `id` is a "duplicate", so a send that has an id is safe to repeat. Inside an
        action, a send without an id happens once, however often the action is attempted.
        """
        connection = self._connection
        if id is not None:
            action_starts()  # This keeps the attempt's result out of the cache.
            return sending.send(connection, self.id, name, value, id, self._author)
        with counted_message(self._promise.id, name, value, connection.codec) as counted:
            verdict = sending.send(connection, self.id, name, value, counted or None, self._author)
        return "accepted" if verdict == "duplicate" else verdict  # An earlier attempt has sent it.

    def approve(self, digest: str) -> str:
        """Let the plan that has this `digest` begin or, in an async flow, the calls that wait for approval."""
        return self._decide(digest, None)

    def reject(self, digest: str, reason: str = "") -> str:
        """Refuse the plan that has this `digest`, optionally with a `reason`.

        An async flow gets the failure `rejected` at its await. A planned flow fails with it.
        """
        why = failure("rejected", f"The plan was rejected: {reason}" if reason else "The plan was rejected.")
        return self._decide(digest, why)

    def cancel(self) -> str:
        """Stop the run and its children, and undo their compensable calls.

        Once this has returned, none of the run's irreversible attempts will start.
        """
        batch = Batch()
        batch.puts[names.run_record(self.id)][HALT] = b"1"
        try:
            verdict = self._request(lambda channel, id: Cancel(self.id, channel, id), batch)
            if verdict == "queued" and (server := self._connection.runs.serving(self.id)) != self.id:
                Run(self._connection, self._connection.listener.promise(server), self._author).cancel()
            return verdict
        except HeadraceError as error:
            if error.code != "store_unavailable":
                raise
            message = f"Run {self.id} may still be going, so cancel it again. {error.message}"
            raise HeadraceError("cancel_request_failed", message) from None

    def pause(self) -> str:
        """Start nothing new until `resume`. Running attempts finish, and timers and signals still count."""
        return self._request(lambda channel, id: Pause(self.id, channel, id, True))

    def resume(self) -> str:
        """Let a paused run go on."""
        return self._request(lambda channel, id: Pause(self.id, channel, id, False))

    def retry(self, replan: bool = False) -> str:
        """Continue a failed run from what failed, with fresh retry budgets.

        Every finished node keeps its result, cached or not. If its code or files have changed, start a new run.

        Args:
            replan: Use the plan that today's code makes, and keep the finished nodes that still match it.
        """
        check_children_settled(self._connection, self.id)
        self._connection.patiently(await_relays, self._connection.store)  # A run that has ended may have had its key.
        verdict = self._request(lambda channel, id: Rerun(self.id, channel, id, bool(replan)))
        self._connection.reread(promise_of(self, self._connection))
        return verdict

    def settle(self, node: str, result: object = _UNSET, *, error: Error | None = None) -> str:
        """Record what happened in a node that failed with `outcome_unknown`. Then call `retry`.

        Until that retry, settling the node again corrects the record.

        Args:
            node: The node's id.
            result: What the action would have returned, if it took effect.
            error: An exception or a text, if it didn't.
        """
        if (result is _UNSET) == (error is None):
            raise HeadraceError("not_settleable", "Give the node's result, or error= if it did not take effect.")
        full = Snapshot(self._connection, self.id).row(node).id
        cause = None if error is None else replace(as_failure(error, "action_failed"), node=full)
        value = None if result is _UNSET else result
        return sending.request_with_value(
            self._connection,
            self.id,
            value,
            lambda data, channel, id: signed(Settle(self.id, channel, id, full, data, cause), self._author),
        )

    def download(self, folder: str | PathLike[str]) -> list[str]:
        """Write the files that the run has produced into `folder`, and return the paths that changed."""
        return download(self._connection, Snapshot(self._connection, self.id), Path(folder))

    def _decide(self, digest: str, rejection: Failure | None) -> str:
        digest = checks.label("digest", digest, "digest_mismatch")
        sent = sending.time_of_answer(self._connection, self.id)
        return self._request(lambda channel, id: Approve(self.id, channel, id, digest, rejection, sent))

    def _request(self, make: Callable[[str, str], Request], batch: Batch | None = None) -> str:
        return self._connection.request(lambda channel, id: signed(make(channel, id), self._author), batch)

    def __repr__(self) -> str:
        return f"<run {self.id}>"


def promise_of(run: Run[Any], connection: Connection) -> Promise:
    return promises_of([run], connection)[0]


def promises_of(runs: Iterable[Run[Any]], connection: Connection) -> list[Promise]:
    """The runs' promises on this connection. A handle's own may belong to another client, or to a parent process."""
    listener, promises = connection.listener, []
    for run in runs:
        if type(own := run._promise) is HeldPromise:
            own.check_sent()
        promises.append(own if listener.promises.get(own.id) is own else listener.promise(run.id))
    return promises


def checked_timeout(timeout: checks.Duration | None) -> float | None:
    return None if timeout is None else checks.seconds("timeout", timeout, zero=True)
