"""Inside an attempt, an outage of the worker's store is waited out. The action may have had its effect by then, so
failing it would lose what it was starting, and a retry would repeat the effect."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, cast

from headrace_broker.opening import open_store
from headrace_broker.store import Store
from headrace_core.context import acting_context
from headrace_core.errors import HeadraceError

if TYPE_CHECKING:
    from headrace_worker.attempts.attempt import Attempt

_callers: ContextVar[Iterable[Context]] = ContextVar("callers", default=())
current_attempt = cast("Callable[[], Attempt | None]", acting_context)


def is_away(error: BaseException) -> bool:
    return isinstance(error, HeadraceError) and error.code == "store_unavailable"


def attempt_waits_for(store: Store) -> bool:
    """Whether the caller is an attempt that waits for this store. Any other store is an outside system to it."""
    own = _awaited_store()
    return own is not None and own.address == store.address


def is_for_attempt(store: Store) -> bool:
    """Whether this call is made by an attempt of one of the store's workers, or on behalf of one."""
    return attempt_waits_for(store) or any(caller.run(attempt_waits_for, store) for caller in _callers.get())


def call_for_all(callers: Iterable[Context], call: Callable[[], None]) -> None:
    """Make one call for several callers, outside any attempt. An outage stops the timeouts of all their attempts."""
    shared = Context()
    shared.run(_callers.set, callers)
    shared.run(call)


def stop_clocks(store: Store, since: float) -> ExitStack:
    """Until the result is closed, the timeouts of the attempts that wait for this call to their store stand still."""
    stopped = ExitStack()

    def stop() -> None:
        if (attempt := current_attempt()) and attempt_waits_for(store):
            stopped.enter_context(attempt.waiting_for_store(since))

    stop()
    for caller in _callers.get():
        caller.run(stop)
    return stopped


def open_despite_outage(url: str, name: str) -> Store:
    """An attempt tries again once its worker's store answers. So a wrong URL still fails at once."""
    try:
        return open_store(url, name)
    except HeadraceError as error:
        attempt, own = current_attempt(), _awaited_store()
        if not is_away(error) or attempt is None or own is None:
            raise
    attempt.despite_outages(own.now)
    return open_store(url, name)


def _awaited_store() -> Store | None:
    """A forked process would never hear of a cancellation, and nothing cancels an attempt that has ended."""
    attempt = current_attempt()
    if attempt is None or attempt.host is None or attempt.cancelled or attempt.forked or attempt.ended:
        return None
    return attempt.host.store
