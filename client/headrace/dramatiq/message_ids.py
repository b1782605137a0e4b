"""Ids for plain messages, from bytes that were read ahead.

Dramatiq's own come from `uuid.uuid4`, which lets go of the interpreter. Threads that send at the same moment then pay
for two more switches at each message.
"""

from functools import wraps
from typing import Any

from dramatiq import Actor, Message

from headrace.starts.entropy import random_bytes
from headrace_worker.actors.broker import WorkerBroker


def intercept_new_messages() -> None:
    """Dramatiq has no hook for an id. A method that something else has wrapped or replaced is left alone."""
    original = Actor.message_with_options
    if original.__module__ != Actor.__module__ or hasattr(original, "__wrapped__"):
        return

    @wraps(original)
    def message_with_options(self: Any, *, args: Any = (), kwargs: Any = None, **options: Any) -> Message[Any]:
        if options or not isinstance(self.broker, WorkerBroker):
            return original(self, args=args, kwargs=kwargs, **options)
        return Message(self.queue_name, self.actor_name, args, kwargs or {}, options, _uuid4())

    Actor.message_with_options = message_with_options  # type: ignore[method-assign]


def _uuid4() -> str:
    """As `str(uuid.uuid4())`."""
    digits = random_bytes(16).hex()
    variant = "89ab"[int(digits[16], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
