"""Turning a flow and its arguments into runs that the store holds."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from headrace.starts.admission import Admission
from headrace.starts.options import DERIVED, Options
from headrace.starts.remote_flow import RemoteFlow
from headrace.starts.sender import BlobRefs, Sender
from headrace.starts.upload import Upload
from headrace.store.connection import Connection
from headrace.store.listener import Promise
from headrace_broker.fleet import live_members
from headrace_core import names, tracing
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.body.planned import Planned, refuse
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.durable_queue import DurableQueue
from headrace_core.flow.declarations.flow import Flow, Runnable
from headrace_core.flow.graph import Call, Child, Next, subject
from headrace_core.flow.planning.build import build, reference_only
from headrace_core.identity import derived_run_id, keyed_run_id, needs_run_id, payload_digest, with_workspace
from headrace_core.messages import Submission
from headrace_core.records import FlowAdvert
from headrace_core.values import blobs_in

if TYPE_CHECKING:
    from headrace_core.values.arguments.parameters import Payload

NO_KEY = object()

Startable = Runnable | DurableQueue[Any, Any] | str
Arguments = tuple[tuple[Any, ...], Mapping[str, Any]]

_ADVERT_SECONDS = 5.0


class Starter:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.sender = Sender(connection)
        self._admission = Admission(connection)
        self._adverts: dict[str, FlowAdvert] | None = None
        """Of the live schedulers, or `None` if there are none."""
        self._read_at = -_ADVERT_SECONDS
        self._remote: dict[str, RemoteFlow] = {}

    def start(
        self, target: Startable, calls: Iterable[Arguments], options: Options, key: object = NO_KEY
    ) -> list[Promise]:
        """All are checked before any is sent. Each run is then whole or absent."""
        promises = []
        for promise in self.sender.send(*self.admit(target, calls, options, key)):
            if isinstance(promise, HeadraceError):
                raise promise
            promises.append(promise)
        return promises

    def admit(
        self, target: Startable, calls: Iterable[Arguments], options: Options, key: object
    ) -> tuple[list[Submission], BlobRefs]:
        """All that comes before sending, which is done in the caller's context."""
        self._connection.check_open()
        self._admission.check()
        submissions, blob_refs = self.prepare(self.resolve(target), calls, options, key)
        if len(submissions) > 1 and isinstance(options.run_id, str):
            raise checks.invalid("run_id", options.run_id, "hr.DERIVED or absent for start_many", "run_id_conflict")
        for submission in submissions if tracing.is_on() else ():
            submission.trace = tracing.begin(submission.flow, submission.run)
        return submissions, blob_refs

    def resolve(self, target: Startable) -> Runnable | RemoteFlow:
        app = self._connection.app
        if isinstance(target, DurableQueue):
            target = target.action
        if not isinstance(target, Flow | Action | str):
            message = f"{target!r} is not a flow. Pass the @app.flow or @app.action itself, and then its arguments."
            raise HeadraceError("unknown_flow", message)
        name = target if isinstance(target, str) else target.name
        if not isinstance(target, str) and app and target.app is not app:
            raise HeadraceError("unknown_flow", f"{name!r} belongs to {target.app!r}, and this client to {app!r}.")
        if declared := app and app.find(name):
            if not self._connection.serving:
                self._advert(name)
            return declared
        advert = self._advert(name)
        if name not in self._remote or (advert and self._remote[name].advert != advert):
            self._remote[name] = RemoteFlow(checks.label("flow", name, "unknown_flow"), advert)
        return self._remote[name]

    def prepare(
        self, flow: Runnable | RemoteFlow, calls: Iterable[Arguments], options: Options, key: object = NO_KEY
    ) -> tuple[list[Submission], BlobRefs]:
        connection, remote = self._connection, isinstance(flow, RemoteFlow)
        signature = flow if isinstance(flow, RemoteFlow) else flow.signature
        upload = Upload(connection, options.workspace) if options.workspace else None
        named = options.run_id is not None or key is not NO_KEY or flow.key_function is not None
        submissions = []
        blob_refs: defaultdict[str, set[str]] = defaultdict(set)
        for args, kwargs in calls:
            arguments = signature.bind(args, kwargs)
            (data, *_), planned = connection.codec.arguments(arguments, Planned, self._keep)
            if planned:
                refuse(planned[0], "given to a client", "In a body, start another run with `flow.child(...)`.")
            signature.check(arguments)
            chosen, digest = self._identity(flow, arguments, options, key) if named else (None, "")
            submission = Submission(
                chosen or _fresh_id(options.priority > 0),
                os.urandom(16),
                flow.name,
                data,
                priority=options.priority,
                payload=digest,
                untyped=remote,
                delay=options.delay,
                deadline=options.deadline,
                approval=options.approval,
                tags=options.tags,
            )
            if connection.serving and not isinstance(flow, RemoteFlow):
                self._check_implemented(flow, data)
            if upload:
                submission.workspace, files = upload.for_run(None if isinstance(flow, RemoteFlow) else flow, data)
                if chosen:
                    submission.payload = with_workspace(submission.payload, submission.workspace)
                if options.run_id is DERIVED and key is NO_KEY:
                    submission.run = with_workspace(submission.run, submission.workspace)
                blob_refs[names.run_record(submission.run)].update(files)
            if references := blobs_in(data + submission.workspace):
                blob_refs[names.run_record(submission.run)].update(digest for digest, _ in references)
            submissions.append(submission)
        return submissions, blob_refs

    def _keep(self, data: bytes) -> bytes:
        return self._connection.patiently(self._connection.blobs.keep, data)

    def _identity(
        self, flow: Runnable | RemoteFlow, arguments: dict[str, Any], options: Options, key: object
    ) -> tuple[str | None, str]:
        """The run's id, and the digest by which a second start is joined or refused."""
        codec, id = self._connection.codec, options.run_id
        if id is DERIVED and key is NO_KEY:
            payload = _payload(flow, arguments)
            id = derived_run_id(flow.name, payload.chosen, payload.codec)
            return id, payload_digest(payload.whole, payload.given, payload.codec)
        if not isinstance(id, str):
            if (keyed := self._keyed_id(flow, arguments, key)) is None:
                return None, ""
            id = keyed
        try:
            payload = _payload(flow, arguments)
        except HeadraceError:  # With the id settled, the worst that can come of this is `run_id_conflict`.
            return id, payload_digest(arguments, arguments, codec)
        return id, payload_digest(payload.whole, payload.given, payload.codec)

    def _keyed_id(self, flow: Runnable | RemoteFlow, arguments: dict[str, Any], key: object) -> str | None:
        if isinstance(flow, RemoteFlow):
            if key is NO_KEY:
                raise needs_run_id(flow.name)
            flow.check_key(key)
        elif key is NO_KEY:
            return flow.app.keyed_run_id(flow, arguments)
        return keyed_run_id(flow.name, key, self._connection.codec)

    def _advert(self, name: str) -> FlowAdvert | None:
        unknown = self._adverts is not None and name not in self._adverts
        if unknown or time.monotonic() > self._read_at + _ADVERT_SECONDS:
            members = self._connection.patiently(live_members, self._connection.store).values()
            schedulers = [advert.flows for advert in members if advert.role == "scheduler"]
            self._adverts = {name: flow for flows in schedulers for name, flow in flows.items()} if schedulers else None
            self._read_at = time.monotonic()
        if self._adverts is not None and name not in self._adverts:
            known = ", ".join(sorted(self._adverts)[:20]) or "none"
            message = f"No running scheduler has a flow called {name!r}. Deploy it first. They have: {known}."
            raise HeadraceError("unknown_flow", message)
        return self._adverts[name] if self._adverts else None

    def _check_implemented(self, flow: Runnable, arguments: bytes) -> None:
        """A fleet's run waits for a worker. Here none is coming, unless one is connected already."""
        missing = self._connection.unimplemented()
        if not missing:
            return
        for name in _called(self._connection, flow, arguments, {flow.name}):
            if action := missing.get(name):
                subqueues = (
                    subqueue
                    for advert in live_members(self._connection.store).values()
                    for subqueue in advert.subqueues
                )
                if not any(names.action_of(subqueue) == name for subqueue in subqueues):
                    _ = action.fn  # raises `unresolved_action`


def _payload(flow: Runnable | RemoteFlow, arguments: dict[str, Any]) -> "Payload":
    return (flow if isinstance(flow, RemoteFlow) else flow.signature.sameness).payload(arguments)


def _fresh_id(urgent: bool) -> str:
    """It begins with the time, so that a store's indexes grow at one end, even within one large `start_many`."""
    moment = (time.time_ns() // 1_000_000 % 2**40).to_bytes(5)
    while names.is_express(id := (moment + os.urandom(8)).hex()) != urgent:
        pass
    return id


def _called(connection: Connection, flow: Runnable, arguments: bytes, seen: set[str]) -> Iterator[str]:
    """The actions and queues in a plan, and in one plan of each flow that it starts with arguments known by now."""
    try:
        nodes = build(flow, connection.decode(arguments), reference_only).graph.nodes
    except Exception:  # the run will fail with this, and say why
        return
    for node in nodes:
        if isinstance(node.op, Call | Child | Next):
            yield (name := subject(node.op))
            if connection.app and name in connection.app.flows and name not in seen and not node.uses:
                seen.add(name)
                yield from _called(connection, connection.app.flows[name], node.parts[0], seen)
