"""What the broker does only in the test engine, so that tests written for Dramatiq's `StubBroker` carry over."""

from collections.abc import Callable
from copy import copy
from typing import Any, Protocol

from dramatiq import Message, MessageProxy
from dramatiq.common import q_name
from dramatiq.results import ResultBackend, ResultFailure, ResultMissing
from dramatiq.results.backend import DEFAULT_TIMEOUT

from headrace_worker.actors.virtual_time import VirtualTime


class Simulation(Protocol):
    """The test engine's connection."""

    dead_letters: dict[str, MessageProxy]
    """By run, oldest first."""
    virtual_time: VirtualTime

    def wait_until(self, arrived: Callable[[], bool], timeout: float | None) -> None: ...


def raise_first_failure(engine: Simulation, queue_name: str) -> None:
    for letter in engine.dead_letters.values():
        if letter.queue_name == q_name(queue_name):
            raise letter._exception or RuntimeError(f"Middleware failed the message {letter} without an exception.")


def on_virtual_clock(backend: ResultBackend, engine: Simulation) -> ResultBackend:
    """A copy of the backend, with the same results, that moves the engine's clock where it would sleep or block."""

    def has_result(message: Message[Any]) -> bool:
        try:
            backend.get_result(message)
        except (ResultMissing, ResultFailure) as error:
            return isinstance(error, ResultFailure)
        return True

    def get_result(message: Message[Any], *, block: bool = False, timeout: int | None = None) -> Any:
        if block:
            engine.wait_until(lambda: has_result(message), (DEFAULT_TIMEOUT if timeout is None else timeout) / 1000)
        return backend.get_result(message, block=block, timeout=0)

    simulated = copy(backend)
    vars(simulated)["get_result"] = get_result
    return simulated
