"""Ending a wait for an outage when Dramatiq's own worker shuts down."""

from threading import current_thread

from dramatiq.worker import WorkerThread

from headrace_worker.actors.delivery import Delivery


def gives_up(message: Delivery | None) -> bool:
    """Whether this thread has been told to stop. If so, the message that it is processing will be delivered again."""
    thread = current_thread()
    if type(thread) is not WorkerThread or thread.running:  # Headrace's own slots pass for instances of it.
        return False
    if message is not None:
        message.is_unfinished = True
    return True
