"""Run ids for the messages that an action sends, so that another attempt of that action repeats none of them."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import dramatiq
from dramatiq import Message
from dramatiq.results import Results

from headrace.dramatiq.results import SENT_EARLIER
from headrace.starts.in_action import counted_message
from headrace.store.connection import Connection
from headrace.store.outages import current_attempt
from headrace_core import names
from headrace_worker.actors.messages import decoded, encoded


def is_in_action() -> bool:
    return (attempt := current_attempt()) is not None and not names.is_actor(attempt.task.action)


def counted_send(broker: dramatiq.Broker, message: Message[Any], connection: Connection) -> AbstractContextManager[str]:
    """The id that every attempt gives this message's run. It is empty if each attempt must send the message anew."""
    pipeline = [message]
    while following := pipeline[-1].options.get("pipe_target"):
        pipeline.append(Message(**following))
    if _belongs_to_its_attempt(broker, pipeline):
        return nullcontext("")
    calls = list(map(_call, pipeline))
    return counted_message(f"actor {message.actor_name}", "run", calls, connection.codec, takes_id=False)


def sent_earlier(
    broker: dramatiq.Broker, message: Message[Any], connection: Connection, run: str
) -> Message[Any] | None:
    """What an earlier attempt sent in the place of `message`.

    A result is kept under that one's id. `message` takes the id too, since a group reads results by its own messages.
    """
    (origin,) = connection.runs.origins([run])
    if not (origin and origin.actor_message):
        return None
    first = decoded(connection.patiently(connection.codec.decode, origin.actor_message, connection.blobs.load))
    if _stores_result(broker, first):
        first.options[SENT_EARLIER] = run
        vars(message).update(message_id=first.message_id, options={**message.options, SENT_EARLIER: run})
    return first


def _belongs_to_its_attempt(broker: dramatiq.Broker, pipeline: list[Message[Any]]) -> bool:
    """Dramatiq keeps a group's count, and the results of a pipeline's later messages, under ids that it alone holds.

    An attempt that joined an earlier one's message would wait in vain for those results, or for its group's callback.
    """
    in_group = any("group_completion_uuid" in each.options for each in pipeline)
    return in_group or any(_stores_result(broker, each) for each in pipeline[1:])


def _stores_result(broker: dramatiq.Broker, message: Message[Any]) -> bool:
    actor = broker.actors.get(message.actor_name)
    options = {**(actor.options if actor else {}), **message.options}
    results = (each for each in broker.middleware if isinstance(each, Results))
    return any(options.get("store_results", r.store_results) for r in results)


def _call(message: Message[Any]) -> bytes:
    """What is the same in each attempt. Dramatiq's encoder may take values that Headrace's doesn't."""
    kwargs = dict(sorted(message.kwargs.items()))
    return encoded(replace(message, kwargs=kwargs, options={}, message_id="", message_timestamp=0))
