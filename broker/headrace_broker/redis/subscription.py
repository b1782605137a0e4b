"""Notices, over a connection of their own."""

import threading
import time

from headrace_broker.redis.server import Server
from headrace_broker.redis.wire import FAILURES, command

QUIET_SECONDS = 5.0
"""After this much silence the server is pinged, since a dead connection looks the same as a quiet channel."""


class RedisSubscription:
    def __init__(self, server: Server, channel: str) -> None:
        self._server = server
        self._receiving = threading.RLock()
        try:
            self._wire = server.endpoint.node(server.slot).connect()
            self._wire.send(command("SUBSCRIBE", server.channels + channel))
            self._wire.read()
        except FAILURES as error:
            raise server.refusal(error) from None

    def receive(self, timeout: float) -> list[bytes]:
        with self._receiving:
            try:
                return self._receive(time.monotonic() + timeout)
            except FAILURES as error:
                self._wire.close()  # Notices may have been missed, so every later call must fail too.
                raise self._server.refusal(error) from None

    def close(self) -> None:
        self._wire.interrupt()
        if self._receiving.acquire(blocking=False):  # Otherwise the receiver closes it, on being interrupted.
            self._wire.close()
            self._receiving.release()

    def _receive(self, deadline: float) -> list[bytes]:
        wire = self._wire
        notices: list[bytes] = []
        while True:
            reply = wire.poll(min(max(deadline - time.monotonic(), 0), QUIET_SECONDS))
            if reply is False and time.monotonic() - wire.last_heard >= QUIET_SECONDS:
                wire.send(command("PING"))
                reply = wire.read()
            while reply is not False:
                if reply[0] == b"message":
                    notices.append(reply[2])
                reply = wire.buffered()
            if notices or time.monotonic() >= deadline:
                return notices
