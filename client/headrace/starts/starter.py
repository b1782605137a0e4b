"""Turning a flow and its arguments into runs that the store holds."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from msgspec import structs

from headrace.errors import actor_is_not_started, refuse_django_task
from headrace.starts.admission import Admission
from headrace.starts.adverts import FlowAdverts
from headrace.starts.entropy import random_bytes
from headrace.starts.held import OnStored, hold, not_committed
from headrace.starts.in_action import ActionStarts, action_starts
from headrace.starts.large_arguments import LargeArguments
from headrace.starts.options import DERIVED, Options
from headrace.starts.remote_flow import RemoteFlow
from headrace.starts.run_ids import NO_KEY, chosen_id, digest_of
from headrace.starts.sender import Sender
from headrace.starts.shared_writes import BlobRefs
from headrace.starts.spreading import fresh_ids
from headrace.starts.unimplemented import check_implemented
from headrace.starts.upload import Upload
from headrace.store.connection import Connection
from headrace.store.promises import Promise
from headrace_core import names, tracing
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.body.planned import Planned, refuse
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.durable_queue import DurableQueue
from headrace_core.flow.declarations.flow import Flow, Runnable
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
        self._fresh_id = fresh_ids(connection.store)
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
        submissions, blob_refs = self.admit(target, calls, options, key)
        return self.dispatch(submissions, blob_refs, stored)

    def dispatch(
        self, submissions: list[Submission], blob_refs: BlobRefs, stored: OnStored | None = None
    ) -> list[Promise]:
        """Send starts that have been admitted: now, or when the caller's transaction commits."""
        if (transactions := self._connection.transactions) and transactions.is_open():
            send = partial(self.sender.send, submissions, blob_refs)
            return hold(transactions, [each.run for each in submissions], send, stored)
        promises = []
        try:
            for promise in self.sender.send(submissions, blob_refs):
                if isinstance(promise, HeadraceError):
                    raise promise
                promises.append(promise)
                if stored:
                    stored(promise.id)
        except BaseException:
            withdraw(submissions)
            raise
        return promises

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
        self._admission.check()
        submissions, blob_refs = self.prepare(self.resolve(target), calls, options, key, starts)
        if len(submissions) > 1 and isinstance(options.run_id, str):
            raise checks.invalid("run_id", options.run_id, "hr.DERIVED or absent for start_many", "run_id_conflict")
        for submission in submissions if tracing.is_on() else ():
            submission.trace = tracing.begin(submission.flow, submission.run)
        return submissions, blob_refs

    def template(self, target: FlowOrName, kwargs: Mapping[str, Any], options: Options) -> tuple[Submission, list[str]]:
        """The submission that a schedule copies for each tick, and its blobs. Ticks have ids of their own, not keys."""
        (submission,), blob_refs = self.prepare(self.resolve(target), [((), kwargs)], replace(options, run_id="tick"))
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
            if not self._connection.serving:
                self._adverts.of(name)
            return declared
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
        upload = Upload(self._connection, options.workspace) if options.workspace else None
        large = LargeArguments(self._connection)
        submissions: list[Submission] = []
        blob_refs: dict[str, set[str]] = {}
        try:
            for call in calls:
                submission, digests = self._submission(flow, call, options, key, upload, starts, large)
                submissions.append(submission)
                if digests:
                    blob_refs.setdefault(names.run_record(submission.run), set()).update(digests)
            if large.unstored:
                large.store()
        except BaseException:
            withdraw(submissions)
            raise
        return submissions, blob_refs

    def _submission(
        self,
        flow: Runnable | RemoteFlow,
        call: Arguments,
        options: Options,
        key: object,
        upload: Upload | None,
        starts: ActionStarts | None,
        large: LargeArguments,
    ) -> tuple[Submission, list[str]]:
        """One run's submission, and the digests of the blobs that it needs."""
        connection, codec = self._connection, self._connection.codec
        declared, signature = (None, flow) if isinstance(flow, RemoteFlow) else (flow, flow.signature)
        args, kwargs = call
        arguments = signature.bind(args, kwargs)
        digests: list[str] = []
        if (data := codec.scalars(arguments)) is None:
            (data, *_), planned = codec.arguments(arguments, Planned, large.keep)
            if planned:
                refuse(planned[0], "given to a client", "In a body, start another run with `flow.child(...)`.")
            digests += (digest for digest, _ in blobs_in(data))
        signature.check(arguments)
        named = options.run_id is not None or key is not NO_KEY or flow.key_function is not None
        id, payload = chosen_id(flow, arguments, options, key, codec) if named else ("", "")
        if large.unstored and (upload or connection.serving):  # Both may plan the run, which reads its arguments.
            large.store()
        if connection.serving and declared:
            check_implemented(connection, declared, data)
        workspace = b""
        if upload:
            workspace, files = upload.for_run(declared, data)
            digests += (*files, *(digest for digest, _ in blobs_in(workspace)))
            payload = payload and with_workspace(payload, workspace)
            if options.run_id is DERIVED and key is NO_KEY:
                id = with_workspace(id, workspace)
        if starts and not id and starts.identifies(flow):
            payload = digest_of(flow, arguments, codec)
            id = starts.next_id(flow.name, payload)
        submission = structs.replace(options.blank_submission)
        submission.run = id or self._fresh_id(options.priority > 0 or options.tenant is not None)
        submission.secret, submission.flow, submission.arguments = random_bytes(16), flow.name, data
        if payload or workspace or declared is None:
            submission.payload, submission.workspace, submission.untyped = payload, workspace, declared is None
        return submission, digests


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
