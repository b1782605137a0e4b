"""Reading what is logged through structlog."""

from contextlib import contextmanager

import structlog


@contextmanager
def captured_logs():
    """`capture_logs` leaves structlog configured, and later tests' logs would then go to standard output."""
    configured = structlog.is_configured()
    try:
        with structlog.testing.capture_logs() as entries:
            yield entries
    finally:
        if not configured:
            structlog.reset_defaults()
