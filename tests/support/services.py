"""A scheduler or a worker in a thread of the test's own process."""

import threading
from contextlib import contextmanager


@contextmanager
def running(service):
    thread = threading.Thread(target=service.run)
    thread.start()
    try:
        assert service.ready.wait(20)
        yield service
    finally:
        service.stop()
        thread.join()
