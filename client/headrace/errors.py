"""What waiting for a result can raise."""

import re

from headrace_core.errors import Failure, HeadraceError


class RunFailed(HeadraceError):
    """Raised by waiting for a run that has failed. Its `code` is that of its `failure`."""

    def __init__(self, run_id: str, failure: Failure) -> None:
        message = f"Run {run_id} failed{' at ' if failure.node else ': '}{failure}"
        if "child" in failure.data:
            message += f" (in child run {failure.data['child']}, at {failure.data.get('child_node') or 'its start'})"
        super().__init__(failure.code, message, failure.data)
        self.args = (run_id, failure)
        self.run_id = run_id
        """The run that failed."""
        self.failure = failure
        """Why it failed, with the action's traceback."""

    def __str__(self) -> str:
        return f"{super().__str__()}\n\n{self.failure.traceback}".rstrip()


class RunCancelled(HeadraceError):
    """Raised by waiting for a run that has been cancelled."""

    def __init__(self, run_id: str) -> None:
        super().__init__("cancelled", f"Run {run_id} was cancelled.")
        self.args = (run_id,)
        self.run_id = run_id
        """The run that was cancelled."""


class ResultTimeout(HeadraceError, TimeoutError):
    """Raised when waiting for a run outlasts `timeout`. The run goes on. It is also a `TimeoutError`."""

    def __init__(self, run_id: str, why: str = "It goes on, and run.status() says what it waits for.") -> None:
        super().__init__("result_timed_out", f"Run {run_id} hasn't finished. {why}")
        self.args = (run_id, why)
        self.errno = self.strerror = None  # `OSError` took the code and the message for these
        self.run_id = run_id
        """The run that hasn't finished."""


def closed() -> HeadraceError:
    return HeadraceError("client_closed", "The client has been closed. Use it inside its `with` block.")


_IN_HISTORY = "If the app has a history database, name it in HEADRACE_HISTORY to read the run there."


def not_found(run_id: str) -> HeadraceError:
    message = f"There is no run {run_id!r}. Check the app's name, and its retention. {_IN_HISTORY}"
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", str(run_id), re.IGNORECASE):
        message += f" If this is a Dramatiq message's id, `headrace runs --text {run_id}` finds its run."
    return HeadraceError("run_not_found", message)


def expired(run_id: str, part: str) -> HeadraceError:
    message = (
        f"Run {run_id} finished, and the store no longer has its {part}. Either the `retention` of its flow or action "
        f"has passed, or it was dropped to keep within `store_bytes`. {_IN_HISTORY}"
    )
    return HeadraceError("run_expired", message)


def actor_is_not_started(name: str) -> HeadraceError:
    message = f"{name} is a Dramatiq actor, and not an action. Use `{name}.send(...)`, or start a flow that calls it."
    return HeadraceError("unknown_flow", message)
