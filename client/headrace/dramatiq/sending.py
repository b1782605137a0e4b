"""Storing a message as a run. Nobody waits for its outcome, so this leaves out a start's promise and listener."""

import threading
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, cast

from dramatiq import Actor, Message
from dramatiq.common import q_name
from dramatiq.worker import WorkerThread

from headrace.dramatiq.calls import for_masking, priority_of
from headrace.dramatiq.under_test import Simulation
from headrace.starts.admission import Admission, create
from headrace.starts.entropy import random_bytes
from headrace.starts.in_action import action_starts
from headrace.starts.order import StartOrder
from headrace.starts.routes import KnownRoutes
from headrace.starts.shared_writes import SharedWrites
from headrace.starts.spreading import fresh_ids
from headrace.store.connection import Connection
from headrace.store.outages import current_attempt
from headrace_broker.run_text import storable
from headrace_broker.store import BlobRefs
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.flow import checks
from headrace_core.flow.body.planned import Planned
from headrace_core.flow.declarations.options import simple_name
from headrace_core.messages import Submission
from headrace_core.names import run_record
from headrace_core.values import INLINE_BYTES, blobs_in
from headrace_worker.actors.arguments import by_name
from headrace_worker.actors.broker import seconds_until_due
from headrace_worker.actors.delivery import RUN_ID
from headrace_worker.actors.messages import encoded

_MOST_ID_CHARACTERS = 200


class MessageSender:
    def __init__(self, connection: Connection, actors: Mapping[str, Actor[..., Any]], *, simulated: bool) -> None:
        self.connection = connection
        self.fresh_id = fresh_ids(connection)
        self._actors = actors
        self._simulated = simulated
        self._admission = Admission(connection)
        self._routes = KnownRoutes(connection)
        self._writes = SharedWrites(self._create)
        self._order = StartOrder(connection)

    def send(self, message: Message[Any]) -> None:
        connection, actors = self.connection, self._actors
        actor = actors.get(message.actor_name)
        flow, queue = _checked_names(message.actor_name, message.queue_name)
        # Dramatiq only logs an error in a hook, so a pipeline whose next message was refused would end there.
        attempt = current_attempt()
        patiently: Callable[..., Any] = attempt.despite_outages if attempt else connection.patiently
        if attempt:
            action_starts()  # A cache hit would send nothing, so this keeps an action's result out of the cache.
        elif not isinstance(threading.current_thread(), WorkerThread):
            self._admission.check()
        data, named = connection.codec.encode(encoded(message)), by_name(actor, message.args, message.kwargs)
        blobs: dict[str, int] = {}
        if len(data) > INLINE_BYTES or (arguments := connection.codec.scalars(named)) is None:
            keep = partial(patiently, connection.blobs.keep)
            data = keep(data) if len(data) > INLINE_BYTES else data
            arguments = self._for_show({name: for_masking(value, actors) for name, value in named.items()}, keep)
            blobs = dict(blobs_in(data + arguments))
        run = Submission(message.options[RUN_ID], random_bytes(16), flow, arguments)
        run.queue, run.actor_message, run.priority = queue, data, priority_of(actor)
        run.message_id = storable(str(message.message_id)[:_MOST_ID_CHARACTERS])
        if "eta" in message.options and (delay := seconds_until_due(message)):
            due = min(message.options["eta"] / 1000, checks.MAX_SECONDS)
            run.delay, run.at = (delay, 0) if self._simulated else (0, due)
        if blobs:
            patiently(self._create, [run], {run_record(run.run): blobs.keys()})
        else:
            patiently(self._writes.write, run)
        connection.wrote()

    def _create(self, runs: list[Submission], blob_refs: BlobRefs | None = None) -> list[bytes | None]:
        self._order.stamp(runs)
        return create(self.connection.store, list(map(self._routes.creation, runs)), blob_refs)

    def _for_show(self, arguments: dict[str, Any], keep: Callable[[bytes], bytes]) -> bytes:
        """Dramatiq's encoder may take values that Headrace's doesn't. Those show as the names of their types."""
        codec = self.connection.codec
        try:
            return codec.arguments(arguments, Planned, keep)[0][0]
        except HeadraceError as error:
            if is_outage(error):
                raise
        plain = (str, int, float, bool, type(None))
        shown = {
            str(name): value if type(value) in plain else f"<{type(value).__name__}>"
            for name, value in arguments.items()
        }
        try:
            return codec.encode(shown)
        except HeadraceError:
            return codec.encode({})


class EngineSender(MessageSender):
    def send(self, message: Message[Any]) -> None:
        cast(Simulation, self.connection).virtual_time.note_sent(vars(message))
        super().send(message)


@lru_cache(4096)
def _checked_names(actor: str, queue: str) -> tuple[str, str]:
    return checks.label("actor_name", actor), simple_name("queue_name", q_name(queue))
