"""What makes a message the same as one that an earlier attempt of its action sent.

A lost send is worse than a repeated one, so everything counts except what is known to differ on each attempt.
"""

from collections.abc import Collection
from dataclasses import fields
from hashlib import sha256
from typing import Any

from dramatiq import Message
from dramatiq.common import q_name

from headrace.dramatiq.results import SENT_AS, SENT_EARLIER
from headrace_worker.actors.delivery import DELIVERY_ID, RUN_ID
from headrace_worker.actors.followers import NAMES_FOLLOWERS
from headrace_worker.actors.messages import encoded

Fields = dict[str, Any]
"""A message as a dict, which is how another message's options hold it. It shares its options with the original."""
PIPED_FROM = "headrace_piped_from"
"""The option of a pipeline's later message that has the first one's run, and how many come before it. It isn't sent."""
_OWN = {RUN_ID, DELIVERY_ID, NAMES_FOLLOWERS, PIPED_FROM, SENT_AS, SENT_EARLIER}
_TRACE_HEADERS = {"_sentry_headers", "trace_context", "traceparent", "tracestate"}
_UNCOUNTED = {*_OWN, *_TRACE_HEADERS, "eta", "delay"}
_FIELDS = {field.name for field in fields(Message)}


def pipeline_of(message: Fields) -> list[Fields]:
    """The message, and those that are piped after it."""
    pipeline = [message]
    while following := pipeline[-1]["options"].get("pipe_target"):
        pipeline.append(following)
    return pipeline


def identity_of(message: Fields, without: Collection[str] = ()) -> str:
    """A digest of a message and the rest of its pipeline, whose options in `without` don't count either.

    Dramatiq's encoder is used, since it may take values that Headrace's doesn't.
    """
    digest, uncounted = sha256(), {*_UNCOUNTED, *without, "pipe_target"}
    for each in pipeline_of(message):
        options = {key: value for key, value in each["options"].items() if key not in uncounted}
        if type(inner := options.get("options")) is dict:  # OpenTelemetry's instrumentor moves them all to here.
            options["options"] = {key: value for key, value in inner.items() if key not in _UNCOUNTED}
        queue, kwargs = q_name(each["queue_name"]), dict(sorted(each["kwargs"].items()))
        call: Message[Any] = Message(queue, each["actor_name"], each["args"], kwargs, _steady(options), "", 0)
        digest.update(sha256(encoded(call)).digest())
    return digest.hexdigest()


def _steady(value: Any) -> Any:
    """An option's value, with its dicts in one order, and without the ids and timestamps of the messages in it."""
    if type(value) in (list, tuple):
        return list(map(_steady, value))
    if type(value) is not dict:
        return value
    if value.keys() == _FIELDS:
        return identity_of(value)
    return {key: _steady(value[key]) for key in sorted(value, key=repr)}
