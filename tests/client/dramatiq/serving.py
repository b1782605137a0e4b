import threading
from contextlib import contextmanager

WAIT = 20_000


def run_of(client, message):
    return client.get(message.options["headrace_run_id"])


@contextmanager
def in_thread(service):
    thread = threading.Thread(target=service.run, daemon=True)
    thread.start()
    assert service.ready.wait(20)
    try:
        yield service
    finally:
        service.stop()
        thread.join(20)
