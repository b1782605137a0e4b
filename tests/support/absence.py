"""Keeping the test engine's scheduler from its inboxes for a while."""

from contextlib import contextmanager

import pytest


@contextmanager
def no_scheduler(engine, crash_after=None):
    """What is sent inside is only stored. With `crash_after`, the scheduler dies that many steps after its return."""
    connection = engine.connection
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "wrote", lambda: None)
        patch.setattr(connection, "has_scheduler", lambda: False)
        patch.setattr(connection.listener, "wait", lambda *_: None)
        yield
    if crash_after is not None:
        for _ in range(crash_after):
            connection._scheduler.turn(wait=False)
        engine.restart()
    connection.wrote()
