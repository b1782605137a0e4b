"""Run ids for the messages that an action sends, so that another attempt of that action repeats none of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

import dramatiq
from dramatiq import Message
from dramatiq.results import ResultBackend, ResultFailure, Results, ResultTimeout

from headrace.dramatiq.identity import PIPED_FROM, Fields, identity_of, pipeline_of
from headrace.dramatiq.results import CANCELLED, SENT_AS, SENT_EARLIER, run_of
from headrace.starts.in_action import counted_message
from headrace.store.connection import Connection
from headrace.store.outages import current_attempt
from headrace.store.reader import PAGE
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_worker.actors.broker import WorkerBroker, delayed
from headrace_worker.actors.delivery import DELIVERY_ID, RUN_ID
from headrace_worker.actors.followers import CALLBACKS, NAMES_FOLLOWERS, run_after
from headrace_worker.actors.messages import decoded


class SendingBroker(WorkerBroker):
    """As much of `headrace.dramatiq.Broker` as these sends need."""

    @property
    def _connection(self) -> Connection:
        raise NotImplementedError


def is_in_action() -> bool:
    return (attempt := current_attempt()) is not None and not names.is_actor(attempt.task.action)


def send_once(broker: SendingBroker, message: Message[Any], delay: int | None) -> Message[Any]:
    """Gives the message that was stored, by this attempt or an earlier one."""
    for each in pipeline_of(vars(message)):
        each["options"].pop(SENT_EARLIER, None)
    connection, ready = broker._connection, announced(broker, vars(message), delay)
    identity = identity_of(vars(ready))
    with counted_message(f"actor {message.actor_name}", "run", identity, connection.codec, takes_id=False) as run:
        if run and (first := next(stored_messages(connection, [run]))):
            stand_for(broker, vars(message), vars(first), run)
            stand_for(broker, vars(first), vars(first), run)
            return first
        if run:
            note_stages(vars(message), run)
        return broker._enqueue(ready, delay, run, is_announced=True)


def announced(broker: SendingBroker, message: Fields, delay: int | None) -> Message[Any]:
    """The copy to store, as the `before_enqueue` hooks leave it. Its run depends on what they add, so it has none."""
    ready: Message[Any] = Message(**naming_followers(message))
    ready.options.pop(RUN_ID, None)
    ready.options[DELIVERY_ID] = str(uuid4())
    if delay is not None:
        ready = delayed(ready, delay)
    broker.emit_before("enqueue", ready, delay)
    return ready


def note_stages(message: Fields, run: str) -> None:
    for place, each in enumerate(pipeline_of(message)[1:], 1):
        each["options"][PIPED_FROM] = [run, place]


def explain_failures(backend: ResultBackend, connection: Callable[[], Connection]) -> None:
    """Have a failure that an action reads say why retrying that action alone would change nothing."""
    read = backend.get_result

    def get_result(message: Message[Any], *, block: bool = False, timeout: int | None = None) -> Any:
        try:
            return read(message, block=block, timeout=timeout)
        except ResultFailure as failure:
            if failure.orig_exc_type == CANCELLED or not is_in_action() or not (run := run_of(message)):
                raise
            text = f"{failure}\nThe message for {message.actor_name} is run {run}. {_retry_advice(run)}"
            raise ResultFailure(text, failure.orig_exc_type, failure.orig_exc_msg) from None  # type: ignore[no-untyped-call]
        except ResultTimeout as timeout:
            if PIPED_FROM not in message.options or not (run := _failed_stage(connection, message)):
                raise
            text = f"{timeout}\nAn earlier stage of its pipeline, run {run}, has failed. {_retry_advice(run)}"
            raise ResultTimeout(text) from None  # type: ignore[no-untyped-call]

    vars(backend)["get_result"] = get_result


def _retry_advice(run: str) -> str:
    return (
        f"An action sends a message only once, so retry that run first (`headrace retry {run}`), and then the action."
    )


def _failed_stage(connection: Callable[[], Connection], message: Message[Any]) -> str | None:
    run, earlier = message.options[PIPED_FROM]
    with suppress(HeadraceError):  # The timeout stands, even if the runs can't be read now.
        for _ in range(earlier):
            (head,) = connection().runs.heads([run])
            if head and head.header and head.header.state == "failed":
                return str(run)
            run = run_after(run)
    return None


def stored_messages(connection: Connection, runs: Sequence[str]) -> Iterator[Message[Any] | None]:
    decode, load = connection.codec.decode, connection.blobs.load
    for at in range(0, len(runs), PAGE):
        for origin in connection.runs.origins(runs[at : at + PAGE]):
            data = origin and origin.actor_message
            yield decoded(connection.patiently(decode, data, load)) if data else None


def naming_followers(message: Fields) -> Fields:
    """A copy whose followers will get runs that a later attempt can find, for when their results have expired."""
    options = dict(message["options"])
    options.pop(PIPED_FROM, None)
    if following := options.get("pipe_target"):
        options |= {NAMES_FOLLOWERS: True, "pipe_target": naming_followers(following)}
    if callbacks := options.get(CALLBACKS):
        options |= {NAMES_FOLLOWERS: True, CALLBACKS: list(map(naming_followers, callbacks))}
    return {**message, "options": options}


def stand_for(broker: dramatiq.Broker, message: Fields, first: Fields, run: str) -> None:
    """Have a message, and the rest of its pipeline, give the results of those that an earlier attempt sent as `run`.

    A result is kept under its message's id. The caller's later messages can be reached from here only through their
    options, so the id goes there too.
    """
    note_stages(message, run)
    for place, (own, earlier) in enumerate(zip(pipeline_of(message), pipeline_of(first), strict=True)):
        own["message_id"] = earlier["message_id"]
        if place or SENT_AS in own["options"]:
            own["options"][SENT_AS] = earlier["message_id"]
        if _stores_result(broker, earlier):
            own["options"][SENT_EARLIER] = run
        run = run_after(run)


def _stores_result(broker: dramatiq.Broker, message: Fields) -> bool:
    actor = broker.actors.get(message["actor_name"])
    options = {**(actor.options if actor else {}), **message["options"]}
    results = (each for each in broker.middleware if isinstance(each, Results))
    return any(options.get("store_results", r.store_results) for r in results)
