"""Turning a flow and its arguments into runs that the store holds."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from msgspec import structs

from headrace.errors import actor_is_not_started
from headrace.starts.admission import Admission
from headrace.starts.adverts import FlowAdverts
from headrace.starts.entropy import random_bytes
from headrace.starts.held import HeldArguments, HeldStarts, OnStored, not_committed, raise_refusal
from headrace.starts.in_action import ActionStarts, action_starts
from headrace.starts.large_arguments import LargeArguments
from headrace.starts.options import DERIVED, Options
from headrace.starts.remote_flow import RemoteFlow
from headrace.starts.run_ids import NO_KEY, chosen_id, digest_of, fresh_id
from headrace.starts.sender import BlobRefs, Sender
from headrace.starts.spreading import BesideLocks, fresh_ids
from headrace.starts.unimplemented import check_implemented
from headrace.starts.upload import Upload
from headrace.store.connection import Connection
from headrace.store.outages import current_attempt
from headrace.store.promises import Promise
from headrace_core import names, tracing
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.body.planned import Planned, refuse
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.durable_queue import DurableQueue
from headrace_core.flow.declarations.flow import Flow, Runnable
from headrace_core.flow.declarations.task_queue_hints import refuse_django_task
from headrace_core.identity import with_workspace
from headrace_core.messages import Submission
from headrace_core.values import blobs_in

FlowOrName = Runnable | DurableQueue[Any, Any] | str
Arguments = tuple[tuple[Any, ...], Mapping[str, Any]]
_DECLARED = (Action, Flow)


class Starter:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.sender = Sender(connection)
        self._fresh_id: Callable[[bool], str] = self._first_id
        self._beside_locks = BesideLocks(connection)
        self._admission = Admission(connection)
        self._adverts = FlowAdverts(connection)
        self._remote: dict[str, RemoteFlow] = {}

    def start(
        self,
        target: FlowOrName,
        calls: Iterable[Arguments],
        options: Options,
        key: object = NO_KEY,
        stored: OnStored | None = None,
    ) -> list[Promise]:
        """Check every call before sending any. If sending fails midway, each run is either stored whole or absent."""
        if not (block := self._connection.block_in_hook()):
            return self.dispatch(*self.admit(target, calls, options, key), stored)
        with block:
            promises = self.dispatch(*self.admit(target, calls, options, key), stored)
        raise_refusal(promises)
        return promises

    def start_one(self, target: FlowOrName, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options) -> Promise:
        """As `start`, with a short way for the usual call. Threads take turns at this, so each step of it counts."""
        if isinstance(target, _DECLARED) and self._needs_only_an_id(target, options):
            arguments = target.signature.bind(args, kwargs)
            if (data := self._connection.codec.scalars(arguments)) is not None:
                self._admission.check()
                target.signature.check(arguments)
                new = structs.replace(options.blank_submission)
                new.secret, new.flow, new.arguments = random_bytes(16), target.name, data
                new.run = self._fresh_id(options.is_express)
                if isinstance(promise := self.sender.send_one(new, self.other_id), HeadraceError):
                    raise promise
                return promise
        return self.start(target, [(args, kwargs)], options)[0]

    def _needs_only_an_id(self, flow: Runnable, options: Options) -> bool:
        """Whether nothing in the flow, the options or the caller's context has a say in its start."""
        connection = self._connection
        if options.run_id is not None or options.workspace or flow.key_function or self._beside_locks.ids_for(flow):
            return False
        if connection.serving or connection.transactions or current_attempt() or tracing.is_on():
            return False
        return flow.app is connection.app and flow.app.find(flow.name) is flow

    def dispatch(
        self, submissions: list[Submission], blob_refs: BlobRefs, stored: OnStored | None = None
    ) -> list[Promise]:
        """Send starts that have been admitted: now, or when the caller's transaction commits."""
        if (transactions := self._connection.transactions) and transactions.is_open():
            return HeldStarts(self._connection, submissions, blob_refs, self._send_held, stored).hold(transactions)
        promises = []
        try:
            for promise in self.sender.send(submissions, blob_refs, self.other_id):
                if isinstance(promise, HeadraceError):
                    raise promise
                promises.append(promise)
                if stored:
                    stored(promise.id)
        except BaseException:
            withdraw(submissions)
            raise
        return promises

    def _send_held(self, submissions: list[Submission], blob_refs: BlobRefs) -> Iterator[Promise | HeadraceError]:
        self._admission.check()
        return self.sender.send(submissions, blob_refs)

    def other_id(self, start: Submission) -> str:
        """For a start that its shard has refused. An id stays if it was chosen or derived, or a trace has it."""
        if start.payload or start.trace or start.message:
            return start.run
        return self._fresh_id(names.is_express(start.run))

    def _first_id(self, express: bool) -> str:
        """Until the store is open its shards aren't known, so the id's hash chooses among them."""
        if not self._connection.has_store:
            return fresh_id(express)
        self._fresh_id = fresh_ids(self._connection)
        return self._fresh_id(express)

    def refuse_in_transaction(self) -> None:
        """For a caller that would wait for its run at once."""
        if self._connection.open_transactions():
            raise not_committed("The run that `execute` would wait for")

    def admit(
        self, target: FlowOrName, calls: Iterable[Arguments], options: Options, key: object
    ) -> tuple[list[Submission], BlobRefs]:
        """Check and encode the calls. It must run in the caller's context, which holds its trace and its attempt."""
        starts = action_starts()
        self._connection.check_open()
        if not self._connection.open_transactions():
            self._admission.check()
        submissions, blob_refs = self.prepare(self.resolve(target), calls, options, key, starts)
        if len(submissions) > 1 and isinstance(options.run_id, str):
            raise checks.invalid("run_id", options.run_id, "hr.DERIVED or absent for start_many", "run_id_conflict")
        for submission in submissions if tracing.is_on() else ():
            submission.trace = tracing.begin(submission.flow, submission.run)
        return submissions, blob_refs

    def template(
        self, flow: Runnable | RemoteFlow, kwargs: Mapping[str, Any], options: Options
    ) -> tuple[Submission, list[str]]:
        """The submission that a schedule copies for each tick, and its blobs. Ticks have ids of their own, not keys."""
        (submission,), blob_refs = self.prepare(flow, [((), kwargs)], replace(options, run_id="tick"))
        submission.payload, submission.author = "", None
        return submission, sorted(set().union(*blob_refs.values()))

    def resolve(self, target: FlowOrName) -> Runnable | RemoteFlow:
        app = self._connection.app
        if isinstance(target, _DECLARED):
            name = target.name
            if target.app is not app and app:
                raise HeadraceError("unknown_flow", f"{name!r} belongs to {target.app!r}, and this client to {app!r}.")
        elif isinstance(target, DurableQueue):
            return self.resolve(target.action)
        elif isinstance(target, str):
            name = target
        else:
            _refuse_target(target)
        if declared := app and app.find(name):
            return declared  # If the schedulers have older code, its run waits for one that has the flow.
        advert = self._adverts.of(name)
        if name not in self._remote or (advert and self._remote[name].advert != advert):
            self._remote[name] = RemoteFlow(checks.label("flow", name, "unknown_flow"), advert)
        return self._remote[name]

    def prepare(
        self,
        flow: Runnable | RemoteFlow,
        calls: Iterable[Arguments],
        options: Options,
        key: object = NO_KEY,
        starts: ActionStarts | None = None,
    ) -> tuple[list[Submission], BlobRefs]:
        """Each call's submission, and the blobs that they need."""
        connection, codec = self._connection, self._connection.codec
        declared, signature = (None, flow) if isinstance(flow, RemoteFlow) else (flow, flow.signature)
        named = options.run_id is not None or key is not NO_KEY or flow.key_function is not None
        beside_lock = None if options.is_express else self._beside_locks.ids_for(flow)
        upload = Upload(connection, options.workspace) if options.workspace else None
        large: LargeArguments | None = None
        submissions: list[Submission] = []
        blob_refs: dict[str, set[str]] = {}
        try:
            for args, kwargs in calls:
                arguments = signature.bind(args, kwargs)
                digests: list[str] = []
                if (data := codec.scalars(arguments)) is None:
                    large = large or self._large_arguments(are_read=bool(upload or connection.serving))
                    data, digests = self._encode(arguments, large)
                signature.check(arguments)
                new = structs.replace(options.blank_submission)
                new.secret, new.flow, new.arguments, new.untyped = random_bytes(16), flow.name, data, declared is None
                if named:
                    new.run, new.payload = chosen_id(flow, arguments, options, key, codec)
                if large and large.unstored and (upload or connection.serving):
                    large.store()  # Both may plan the run, which reads its arguments.
                if connection.serving and declared:
                    check_implemented(connection, declared, data)
                if upload:
                    digests += _add_workspace(new, upload, declared, options.run_id is DERIVED and key is NO_KEY)
                if starts and starts.key_holders:
                    new.made_under = starts.key_holders
                if starts and not new.run and starts.identifies(flow):
                    new.payload = with_workspace(digest_of(flow, options.compared or arguments, codec), new.workspace)
                    new.run = starts.next_id(flow.name + options.distinction, new.payload)
                    if isinstance(flow, RemoteFlow) and not flow.advert and connection.runs.origins([new.run])[0]:
                        # Only a scheduler knows whether the job wants a run for each attempt.
                        new.repeats, new.run = new.run, self._fresh_id(options.is_express)
                        starts.counted_as[new.run] = new.repeats
                new.run = new.run or (beside_lock and beside_lock(data)) or self._fresh_id(options.is_express)
                submissions.append(new)
                if digests:
                    blob_refs.setdefault(names.run_record(new.run), set()).update(digests)
            if large and large.unstored:
                large.store()
        except BaseException:
            withdraw(submissions)
            raise
        return submissions, blob_refs

    def _large_arguments(self, are_read: bool) -> LargeArguments:
        """Those that are read back before the start is sent can't wait for a commit."""
        transactions = None if are_read else self._connection.open_transactions()
        return HeldArguments(self._connection, transactions) if transactions else LargeArguments(self._connection)

    def _encode(self, arguments: dict[str, Any], large: LargeArguments) -> tuple[bytes, list[str]]:
        """Arguments that aren't all small scalars, and the digests of the blobs that they need."""
        (data, *_), planned = self._connection.codec.arguments(arguments, Planned, large.keep)
        if planned:
            refuse(planned[0], "given to a client", "In a body, start another run with `flow.child(...)`.")
        return data, [digest for digest, _ in blobs_in(data)]


def _add_workspace(start: Submission, upload: Upload, flow: Runnable | None, has_derived_id: bool) -> list[str]:
    """Upload a run's files, which count as part of its payload. Gives the digests of the blobs that they need."""
    start.workspace, files = upload.for_run(flow, start.arguments)
    start.payload = start.payload and with_workspace(start.payload, start.workspace)
    if has_derived_id:
        start.run = with_workspace(start.run, start.workspace)
    return [*files, *(digest for digest, _ in blobs_in(start.workspace))]


def _refuse_target(target: object) -> NoReturn:
    refuse_django_task(target)
    if actor := getattr(target, "actor_name", None):
        raise actor_is_not_started(actor)
    message = (
        f"{target!r} is not a flow. Pass the @app.flow or @app.action itself, and then its arguments. "
        "Options go on the client, as in `client.with_options(...)`."
    )
    raise HeadraceError("unknown_flow", message)


def withdraw(submissions: Iterable[Submission]) -> None:
    """Undo the counting of starts that have raised inside an action. It must run in the caller's context."""
    if starts := action_starts():
        starts.give_back(submission.run for submission in submissions)
