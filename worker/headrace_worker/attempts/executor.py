"""Running one attempt, from its task to its report."""

import asyncio
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cached_property, partial
from hashlib import sha256
from inspect import isasyncgenfunction, iscoroutinefunction
from threading import get_native_id
from time import monotonic
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, TypeVar, cast

from headrace_broker.blobs import SMALL_BYTES, Blobs
from headrace_broker.bulk import can_share
from headrace_broker.store import CHUNK_BYTES
from headrace_core import names
from headrace_core.action_code import AppCode
from headrace_core.context import current_context
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.graph import DEFAULT_QUEUE
from headrace_core.logs import stamp_records
from headrace_core.messages import BatchDone, Checked, Done, Failed, Returned, Task
from headrace_core.records import Code
from headrace_core.records.nodes import NOT_KEPT
from headrace_core.values import INLINE_BYTES, blob_ref, blobs_in
from headrace_core.values.encoding.lone_bytes import Encoded, LoadValue, LoneBytes
from headrace_core.values.encoding.shapes import Shape
from headrace_core.workspace import Changes, stow_files, unstow_files
from headrace_worker.attempts import directory, django_connections
from headrace_worker.attempts.attempt import Admit, Attempt, Ending, Host, Offload, Progress, Wait
from headrace_worker.attempts.batches import BatchAttempt, decode_items, unwanted_items
from headrace_worker.attempts.emitter import emitter_for
from headrace_worker.attempts.failure_reports import FailureReports
from headrace_worker.attempts.generators import collect, collect_async
from headrace_worker.attempts.isolation import AttemptLoop, own_context
from headrace_worker.attempts.log_secrets import GivenSecrets
from headrace_worker.attempts.other_code import OtherCode, ran_nothing
from headrace_worker.attempts.surroundings import needs_surroundings, surroundings
from headrace_worker.attempts.thread_pools import follow_submissions
from headrace_worker.caching.observed.checking import check
from headrace_worker.caching.observed.inputs import location_of, watch
from headrace_worker.caching.verification import Verifier, start_verifying, stop_verifying, verifiers
from headrace_worker.files.merging import merge
from headrace_worker.files.workspaces import AttemptFolder

T = TypeVar("T")
Final = Done | Failed | Returned
_RESULT_OF = "the result of "

last_result: ContextVar[object] = ContextVar("headrace_result", default=None)
"""What an action returned in this thread or asyncio task. It is set only for an app that has middleware to show it."""


class Executor:
    """It neither claims nor sends final reports, so the test engine uses it too. Threads may share it."""

    def __init__(self, app: Registry, blobs: Blobs, member: str = "") -> None:
        """`member` holds the claims. Without one, what attempts emit goes nowhere."""
        app.prepare()
        watch(app.actions.values())
        stamp_records()
        follow_submissions()
        self._app = app
        self._blobs = blobs
        self._failures = FailureReports(app, blobs)
        self.other_code = OtherCode(app, blobs.store)
        self._emitter = emitter_for(blobs, app.values, member)
        self._host = Host(app, blobs.store, self._emitter.emit, GivenSecrets(blobs), member)
        self.dead_letters: dict[str, Any] | None = None
        """In the test engine, gathers the Dramatiq messages that have failed, by run."""
        self.overrides: dict[str, Callable[..., Any]] = {}
        """Fakes, by action. Their results are never cached."""
        self.shows_results = False
        """Whether there is middleware that needs `last_result`."""
        self.labels: set[str] = set()
        """The labels of the classes that its results depend on, but that their actions' fingerprints don't cover."""

    @cached_property
    def identities(self) -> AppCode:
        """Taken on first use, so read it once the start hooks have run."""
        return AppCode(self._app)

    @property
    def code(self) -> dict[str, Code]:
        """As it is now."""
        return {name: identity.now() for name, identity in self.identities.take_all().items()}

    @property
    def actions(self) -> list[Action[..., Any]]:
        """Those that this process can run."""
        return [each for each in self._app.actions.values() if each.implementation or each.name in self.overrides]

    def subqueues(self, queues: Collection[str] | None) -> list[str]:
        """`None` stands for every queue that an action or a flow declares."""
        of_actions = [subqueue for action in self.actions for subqueue in self.subqueues_of(action, queues)]
        return of_actions + self.subqueues_of_actors(queues)

    def subqueues_of_actors(self, queues: Collection[str] | None) -> list[str]:
        if not (broker := self._app.broker):
            return []
        return [names.subqueue(queue, names.ACTORS, "sealed") for queue in sorted(queues or broker.queues)]

    def subqueues_of(self, action: Action[..., Any], queues: Collection[str] | None) -> list[str]:
        op = action.usage.op
        if queues is None:
            queues = {op.queue, *(flow.placement or DEFAULT_QUEUE for flow in self._app.flows.values())}
        return [names.subqueue(queue, action.name, op.tier) for queue in sorted(set(queues))]

    def run(self, task: Task, on_progress: Callable[[Progress], None] | None = None) -> tuple[Final, set[str]]:
        """Run an attempt to its end in this thread. Gives its report, and the blobs that `task.owner` must keep."""
        attempt = Attempt(task)
        attempt.has_neighbours = False
        with directory.restored():
            report = own_context().run(self.perform, attempt, lambda _: True, _wait_alone)
        if on_progress and attempt.last_progress:
            on_progress(attempt.last_progress)
        return report, set(attempt.blob_refs)

    def perform(self, attempt: Attempt, admit: Admit, wait: Wait) -> Final:
        """Never raises. Call it in the attempt's `own_context`."""
        if not needs_surroundings(attempt):
            return self._perform(attempt, admit, wait)
        with surroundings(attempt, has_thread=True):
            return self._perform(attempt, admit, wait)

    async def perform_async(self, attempt: Attempt, admit: Admit, offload: Offload) -> Final:
        """`perform` for a task that `is_async`, in an asyncio task of its own."""
        if not needs_surroundings(attempt):
            return await self._perform_async(attempt, admit, offload)
        with surroundings(attempt, has_thread=False):
            return await self._perform_async(attempt, admit, offload)

    def _perform(self, attempt: Attempt, admit: Admit, wait: Wait) -> Final:
        task = attempt.task
        attempt.began = monotonic()
        token = current_context.set(attempt)
        call, returned = None, False
        try:
            if task.role == "check":
                return self._check(attempt)
            call = self._prepare(attempt)
            if task.marked or task.timeout:
                attempt.native_thread = get_native_id()
                if not admit(attempt):
                    return Returned(task.run, task.id)
            try:
                value = attempt.contained(partial(attempt.interruptibly, call) if task.timeout else call)
                if type(value) is GeneratorType:
                    call = partial(collect, attempt, value, self._app.actions[task.action].usage.op.tier == "sealed")
                    value = attempt.contained(partial(attempt.interruptibly, call) if task.timeout else call)
                elif type(value) is AsyncGeneratorType:
                    value = collect_async(attempt, value)
                if type(value) is CoroutineType:
                    attempt.on_loop = True
                    value = _result(wait(attempt.awaited(value)))
            finally:
                attempt.leave_action()
            returned = True
            return value if attempt.is_message else self._done(attempt, self._encode(attempt, value))
        except BaseException as error:
            failed = self._failures.of_attempt(attempt, error, returned=returned)
            if not returned and ran_nothing(task, failed.failure, error, was_called=call is not None):
                self.other_code.review(task, failed, error)
            return self._failures.masked(attempt, failed)
        finally:
            current_context.reset(token)
            if attempt.emitted_and_sent < attempt.emitted:
                self._emitter.finish(attempt)
            if task.fingerprint:
                stop_verifying(attempt)
            if attempt.folder:
                attempt.folder.remove()

    def is_async(self, task: Task) -> bool:
        action = self._app.actions.get(task.action)
        if action is None or task.role in ("merge", "check"):
            return False
        return is_async_def(action.compensation if task.role == "undo" else action.implementation)

    async def _perform_async(self, attempt: Attempt, admit: Admit, offload: Offload) -> Final:
        task = attempt.task
        attempt.began = monotonic()
        current_context.set(attempt)
        call, returned = None, False
        try:
            loads = task.files or task.batch or task.fingerprint or blobs_in(task.arguments + task.result)
            call = await offload(self._prepare, attempt) if loads else self._prepare(attempt)
            if task.marked or task.timeout:
                attempt.native_thread = get_native_id()
                if not await offload(admit, attempt):
                    return Returned(task.run, task.id)
            try:
                if type(begun := call()) is AsyncGeneratorType:
                    begun = collect_async(attempt, begun)
                value = _result(await attempt.awaited(begun))
            finally:
                attempt.leave_action()
            returned = True
            data = self._encode(attempt, value)
            stores = task.files or task.batch or task.fingerprint or len(data) > INLINE_BYTES
            return cast(Final, await offload(self._done, attempt, data) if stores else self._done(attempt, data))
        except BaseException as error:
            failed, masked = self._failures.of_attempt(attempt, error, returned=returned), self._failures.masked
            if not returned and ran_nothing(task, failed.failure, error, was_called=call is not None):
                await offload(self.other_code.review, task, failed, error)
            return await offload(masked, attempt, failed) if task.batch else masked(attempt, failed)
        finally:
            if attempt.emitted_and_sent < attempt.emitted:
                await offload(self._emitter.finish, attempt)
            if task.fingerprint:
                stop_verifying(attempt)
            if attempt.folder:
                await offload(attempt.folder.remove)

    def _prepare(self, attempt: Attempt) -> Callable[[], Any]:
        task, attempt.host = attempt.task, self._host
        action = self._app.actions.get(task.action)
        if action is None:
            if self._app.broker and names.is_actor(task.action):
                attempt.is_message = True
                process, peers = self._app.broker.process, self.other_code.peers
                return partial(
                    process, attempt, self._app.values, self._blobs, peers, self.overrides, self.dead_letters
                )
            message = f"App {self._app.name!r} has no action {task.action!r}. Import the module that declares it."
            raise HeadraceError("unresolved_action", message)
        has_blobs = blobs_in(task.arguments)
        if task.role == "call" and not (has_blobs or task.fingerprint or task.files or task.batch or action.batching):
            signature = action.signature
            signature.check(arguments := self._app.values.decode(task.arguments))
            if signature.is_simple and action.implementation is signature.fn and not self.overrides:
                return partial(signature.fn, **arguments)
            return self._call_of(action, arguments)
        load = partial(self._load, attempt, self._blobs.load)
        if task.role == "merge":
            return partial(self._merge, attempt, action, load)
        if task.role == "undo" and action.compensation is None:
            return lambda: None
        decode: Callable[..., Any] = partial(decode_items, self._app.values) if task.batch else self._app.values.decode
        load_value = load if task.batch else partial(self._load, attempt, self._blobs.load_value)
        if task.fingerprint:
            arguments = self._verified_arguments(attempt, decode, load_value)
        else:
            arguments = decode(task.arguments, load_value)
        if has_blobs:
            attempt.note_large_arguments(arguments)
        if task.batch or action.batching:
            unwanted = attempt.despite_outages(unwanted_items, self._blobs.store, task)
            batch = attempt.batch = BatchAttempt(action, task, arguments, unwanted)
            if not batch.items:
                return partial(asyncio.sleep, 0, []) if self.is_async(task) else list
            return partial(self.overrides.get(task.action) or action.fn, batch.items)
        if task.role == "call":
            action.signature.check(arguments)  # those that were planned values could not be checked until now
        if task.files:
            attempt.folder = folder = AttemptFolder()
            attempt.despite_outages(
                folder.lay_out, task.files.effects, unstow_files(task.files.reads, load), self._blobs
            )
        if task.role == "undo" and action.compensation:
            result = decode(task.result, load_value) if task.result else None
            return partial(action.signature.call, action.compensation, arguments, result)
        return self._call_of(action, arguments)

    def _call_of(self, action: Action[..., Any], arguments: dict[str, Any]) -> Callable[[], Any]:
        fake = self.overrides.get(action.name)
        return partial(action.signature.call, action.fn if fake is None else fake, arguments)

    def _load(self, attempt: Attempt, load: Callable[[str], T], digest: str) -> T | bytes:
        fetched = attempt.fetched and attempt.fetched.pop(digest, None)
        return fetched or attempt.despite_outages(load, digest)

    def _verified_arguments(self, attempt: Attempt, decode: Callable[..., Any], load: LoadValue) -> Any:
        task = attempt.task
        met: set[Shape] = set()
        identity = None if task.action in self.overrides else self.identities.get(task.action)
        code = identity and identity.now()
        if not (identity and code and code.fingerprint == task.fingerprint):
            return decode(task.arguments, load)
        start_verifying(attempt, verifier := Verifier(self._app.actions[task.action], identity, code))
        arguments = decode(task.arguments, load, met)
        verifier.note_arguments(arguments, met, task.files)
        return arguments

    def _check(self, attempt: Attempt) -> Checked:
        task, load = attempt.task, partial(attempt.despite_outages, self._blobs.load)
        location = location_of(self._app.actions[task.action], self.identities.get(task.action))
        return Checked(task.run, task.id, check(task.arguments, location, load))

    def _merge(self, attempt: Attempt, action: Action[..., Any], load: Callable[[str], bytes]) -> None:
        self._record(
            attempt, merge(action, attempt.task.arguments, load, partial(attempt.despite_outages, self._blobs.put))
        )

    def _encode(self, attempt: Attempt, value: object) -> Encoded:
        task = attempt.task
        if task.role != "call":
            return self._app.values.encode(None)
        if self.shows_results:
            last_result.set(value)
        if attempt.batch:
            attempt.batch.take(value, partial(self._encode_result, attempt), partial(self._failures.of_error, attempt))
            return b""
        if type(value) is bytes and (lone := LoneBytes.of(value, CHUNK_BYTES)):
            self._app.actions[task.action].signature.result.check(value, _RESULT_OF + task.action, "invalid_result")
            return lone
        return self._encode_result(attempt, value)

    def _encode_result(self, attempt: Attempt, value: object) -> bytes:
        task = attempt.task
        where, checker = _RESULT_OF + task.action, self._app.actions[task.action].signature.result
        if type(value) not in checker.exact:
            checker.check(value, where, "invalid_result")
        if not task.fingerprint or (verifier := verifiers.get(attempt)) is None:
            return self._app.values.encode(value, where)
        # A library may have made the result, so that nothing else ties the action to its type's codec.
        met: set[Shape] = set()
        data = self._app.values.encode(value, where, met)
        verifier.note_result(value, met)
        return data

    def _done(self, attempt: Attempt, data: Encoded) -> Done | Failed:
        if attempt.interrupted:
            return attempt.timed_out()
        task = attempt.task
        is_cached = task.role == "call" and self._app.actions[task.action].cache
        if isinstance(data, bytes) and not (is_cached or task.files or attempt.batch or len(data) > INLINE_BYTES):
            return Done(task.run, task.id, data, monotonic() - attempt.began, False, attempt.changes)
        notes: tuple[str, ...] = ()
        if task.files and attempt.folder and task.role == "call":
            changes, notes = attempt.despite_outages(attempt.folder.capture, task.files.effects, self._blobs)
            self._record(attempt, changes)
        if not isinstance(data, bytes) or len(data) > INLINE_BYTES:
            data = self._keep_result(attempt, data)
        classes = observed = None
        if is_cached and not notes:
            if objection := self._objection(attempt):
                notes = (NOT_KEPT + objection,)
            elif task.fingerprint:
                classes = verifiers[attempt].classes()
                observed = verifiers[attempt].inputs.packed(partial(self._keep, attempt))
                self.labels.update(classes)
        seconds = monotonic() - attempt.began
        report = (BatchDone if attempt.batch else Done)(
            task.run, task.id, data, seconds, classes is not None, attempt.changes, notes, classes or None, observed
        )
        if attempt.batch and isinstance(report, BatchDone):
            report.results = [
                self._keep(attempt, each) if isinstance(each, bytes) and len(each) > INLINE_BYTES else each
                for each in attempt.batch.results
            ]
            for each, error in attempt.batch.refusals:
                if ran_nothing(task, each.failure, error, was_called=False):
                    self.other_code.review(task, each, error)
            for each in attempt.batch.failures:
                self._failures.masked(attempt, each)
        return report

    def _objection(self, attempt: Attempt) -> str:
        """Why a cached action's result must not be kept, if this worker knows of a reason."""
        task = attempt.task
        if task.action in self.overrides:
            return "a fake ran in its place."
        if attempt.starts:
            return "it started a run, which a cache hit would not do."
        if attempt.read_tick:
            return "it read `hr.context().tick`, which its key doesn't cover. Pass it the time as an argument."
        if (verifier := verifiers.get(attempt)) is None:
            identity = self.identities.get(task.action)
            other = "its worker's code had changed since the key was made." if task.fingerprint else ""
            return (identity and identity.doubt) or other
        if attempt.cancelled:
            return "it was told to stop, and may have returned part of its answer."
        return verifier.objection()

    def _record(self, attempt: Attempt, changes: Changes) -> None:
        attempt.blob_refs |= {file.digest for file in changes.values() if file}
        attempt.changes = stow_files(changes, partial(self._keep, attempt))

    def _keep(self, attempt: Attempt, data: Encoded) -> bytes:
        return attempt.keep_blob(self._blobs, data)

    def _keep_result(self, attempt: Attempt, data: Encoded) -> bytes:
        """A small blob is left for the outbox, which stores several at once. The test engine has none."""
        shares = attempt.has_neighbours and can_share(self._blobs)
        if not (shares and isinstance(data, bytes) and len(data) <= SMALL_BYTES):
            return self._keep(attempt, data)
        began = monotonic()
        attempt.unstored = (digest := sha256(data).hexdigest()), data
        attempt.hashing_seconds = monotonic() - began
        attempt.blob_refs |= {digest}
        return blob_ref(digest, len(data))


def is_async_def(fn: object) -> bool:
    return iscoroutinefunction(fn) or isasyncgenfunction(fn)


def _result(ending: Ending) -> Any:
    value, error = ending
    if error is not None:
        raise error
    return value


def call_to_the_end(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For an actor or its fake in the test engine, which has no event loop of Dramatiq's. It may be async."""
    value = fn(*args, **kwargs)
    return _wait_alone(value) if type(value) is CoroutineType else value


def _wait_alone(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # The caller is an async test, and a thread can't run two loops.
        with ThreadPoolExecutor(1) as helper:
            return helper.submit(partial(copy_context().run, lambda: _wait_alone(coroutine))).result()
    if django_connections.is_set_up():
        return django_connections.wait_with_own_connections(coroutine)
    with asyncio.Runner(loop_factory=AttemptLoop) as runner:
        return runner.run(coroutine)
