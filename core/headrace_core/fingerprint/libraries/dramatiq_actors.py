"""Dramatiq's actors, which count by their functions and options."""

import sys
from typing import Any

from headrace_core.fingerprint.origin import find


def is_on_own_broker(value: Any) -> bool:
    """Whether it is an actor of Headrace's broker, which keeps an action that sends a message out of the cache.

    Nothing would notice a send through any other broker, so that broker counts as part of its actors.
    """
    broker = find("headrace.dramatiq", "Broker")
    if not isinstance(broker, type) or not issubclass(type(value), sys.modules["dramatiq"].Actor):
        return False
    return isinstance(vars(value).get("broker"), broker)
