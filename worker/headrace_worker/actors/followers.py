"""What Dramatiq's middleware sends after a message: nothing after a cancel, and no retry after it has been given up."""

from copy import copy
from hashlib import sha256
from itertools import count
from time import monotonic, sleep
from typing import Any

import dramatiq
from dramatiq import Actor, Message, MessageProxy, Middleware
from dramatiq.middleware import Callbacks, GroupCallbacks, Pipelines, Retries

from headrace_core import names
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.logs import logger
from headrace_core.records import HALT
from headrace_worker.actors.backends import end_interruptions, repeatable
from headrace_worker.actors.delivery import Delivery
from headrace_worker.actors.shutdown import gives_up

BARRIER = "group_completion_uuid"
CALLBACKS = "group_completion_callbacks"
NAMES_FOLLOWERS = "headrace_names_followers"
"""The option that has the next message of a pipeline, or a group's callbacks, take their runs from `run_after`."""
_SENDERS: dict[type[Middleware], tuple[str, str]] = {
    Pipelines: ("pipe_target", ""),
    Callbacks: ("on_success", "on_failure"),
    GroupCallbacks: (BARRIER, ""),
    Retries: ("", "on_retry_exhausted"),
}
"""The option that has each send a message after a success, and the one after a failure."""
_VERDICT_SECONDS = 5.0
"""How long a flow's call waits for a scheduler to act on its run's cancel. After that it counts as cancelled."""


def guarded(each: Middleware, hook: str) -> Middleware:
    """What to call a middleware's hook on."""
    kind = next((kind for kind in _SENDERS if isinstance(each, kind)), None)
    return Guard(each, kind) if kind and hook == "after_process_message" else each


def run_after(cause: str, place: int = 0) -> str:
    """The id of a run that follows from another run, or from a group's barrier."""
    return sha256(f"{cause} {place}".encode()).hexdigest()[:32]


class Guard(Middleware):
    """Stands for a middleware that may send. Only a message that something follows pays for a look at its run."""

    def __init__(self, each: Middleware, kind: type[Middleware]) -> None:
        self.inner: Any = repeatable(each, "after_process_message")
        self._after_success, self._after_failure = _SENDERS[kind]
        self._retries = kind is Retries
        self._is_stock = getattr(each.after_process_message, "__func__", None) is kind.after_process_message

    def after_process_message(self, broker: dramatiq.Broker, message: MessageProxy, **outcome: Any) -> None:
        if isinstance(message, Delivery):
            failed = outcome.get("exception") is not None
            option = self._after_failure if failed else self._after_success
            if option and (option in message.options or option in broker.get_actor(message.actor_name).options):
                if _is_cancelled(broker, message):
                    return
                if option in ("pipe_target", BARRIER) and NAMES_FOLLOWERS in message.options:
                    cause = message.options[BARRIER] if option == BARRIER else message.attempt.task.run
                    broker = _NamingRuns(broker, cause)  # type: ignore[assignment]
            elif self._is_stock and not failed:
                return
            if self._retries and message.attempt.task.given_up:
                broker = _WithoutRetries(broker)  # type: ignore[assignment]
        self.inner.after_process_message(broker, message, **outcome)

    def __repr__(self) -> str:
        return repr(self.inner)


class _NamingRuns:
    """A broker that gives its messages the runs that follow from `cause`."""

    def __init__(self, broker: Any, cause: str) -> None:
        self._broker = broker
        self._runs = (run_after(cause, place) for place in count())

    def enqueue(self, message: Message[Any], *, delay: int | None = None) -> Any:
        return self._broker._enqueue(message, delay, next(self._runs))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._broker, name)


class _WithoutRetries:
    """A broker whose actors have used up their retries."""

    def __init__(self, broker: dramatiq.Broker) -> None:
        self._broker = broker

    def get_actor(self, actor_name: str) -> Actor[..., Any]:
        actor = copy(self._broker.get_actor(actor_name))
        actor.options = {**actor.options, "throws": None, "retry_when": lambda *_: False}
        return actor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._broker, name)


def _is_cancelled(broker: dramatiq.Broker, message: Delivery) -> bool:
    """The store is asked once, so that all of a message's followers are sent, or none."""
    if message.is_cancelled is None:
        message.is_cancelled = _ask_store(broker, message)
        message.attempt.cancelled |= message.is_cancelled
    return message.is_cancelled


def _ask_store(broker: dramatiq.Broker, message: Delivery) -> bool:
    attempt, backoff = message.attempt, Backoff()
    while True:
        try:
            return _is_called_off(broker, message) if message.is_awaited else _is_halted(message)
        except HeadraceError as error:
            if not (is_outage(error) and attempt.has_neighbours) or attempt.abandoned or gives_up(message):
                raise
            if not backoff.pause:
                logger().warning("a send waits for the store", error=error.message)
                end_interruptions(broker, message)
        sleep(backoff.next())


def _is_called_off(broker: dramatiq.Broker, message: Delivery) -> bool:
    """A halt alone doesn't tell, since a cancelled flow may be making this call to clean up.

    A scheduler soon decides: it aborts the calls that are cancelled, and lifts the halt if there is clean-up to do.
    """
    attempt, backoff = message.attempt, Backoff()
    until = monotonic() + (_VERDICT_SECONDS if attempt.has_neighbours else 0)
    while True:
        is_halted = _is_halted(message)  # First, since the abort may come with the end of the halt.
        if message.blobs.store.aborted(message.member, [attempt.task.id]):
            return True
        if not is_halted or monotonic() >= until:
            return is_halted
        if not backoff.pause:
            end_interruptions(broker, message)
        sleep(backoff.next())


def _is_halted(message: Delivery) -> bool:
    return message.blobs.store.read([names.run_record(message.attempt.task.run)], HALT)[0] is not None
