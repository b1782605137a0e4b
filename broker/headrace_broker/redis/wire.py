"""One connection, with nothing between the socket and hiredis."""

import os
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import hiredis

_FRESH_SECONDS = 0.005
_FIRST_READ_BYTES = 64 << 10
_LATER_READ_BYTES = 1 << 20
"""Each read allocates all that it asks for, so it asks for this much only within a large reply."""

FAILURES = (OSError, hiredis.HiredisError)
"""All that talking to a server may raise."""

Word = str | bytes | int | float
Address = tuple[str, int]


def command(*words: Word) -> bytes:
    return hiredis.pack_command(words)  # type: ignore[arg-type, no-any-return]


def fields_of(reply: list[Any]) -> dict[str, Any]:
    """A reply in which names and values alternate."""
    return dict(zip(map(bytes.decode, reply[::2]), reply[1::2], strict=True))


def time_of(reply: list[bytes]) -> float:
    """The reply to TIME, in seconds since the epoch."""
    seconds, micros = reply
    return int(seconds) + int(micros) / 1e6


class CommandTail:
    """The many last words of a command that is sent again and again, packed once."""

    def __init__(self, *words: Word) -> None:
        self._count = len(words)
        self._packed = command(*words).partition(b"\r\n")[2]

    def after(self, *words: Word) -> bytes:
        return b"*%d\r\n%b%b" % (len(words) + self._count, command(*words).partition(b"\r\n")[2], self._packed)


class Wire:
    """redis-py's layers around each command cost more than our commands do, so this speaks to hiredis itself."""

    def __init__(self, sock: socket.socket, patience: float) -> None:
        sock.settimeout(patience)
        self._socket = sock
        self._is_encrypted = isinstance(sock, ssl.SSLSocket)
        self._reader = hiredis.Reader()
        self._patience = self._timeout = patience
        self._pid = os.getpid()
        self.last_heard = time.monotonic()
        self.peer: Address | None = None
        """The server's address, unless it is on a Unix socket."""

    def fileno(self) -> int:
        return self._socket.fileno()

    def ask(self, request: bytes, meanwhile: Callable[[], object] | None = None) -> Any:
        self.send(request)
        if meanwhile:
            meanwhile()
        return self.read()

    def send(self, commands: bytes) -> None:
        """A socket with a timeout polls before it sends, and another thread may then take the interpreter for long."""
        try:
            sent = 0 if self._is_encrypted else os.write(self._socket.fileno(), commands)
        except BlockingIOError:
            sent = 0
        if sent < len(commands):
            self._allow(self._patience)
            self._socket.sendall(memoryview(commands)[sent:])

    def read(self) -> Any:
        """The next reply. Raises `hiredis.ReplyError` if it is an error, and `OSError` if none comes in time."""
        reply = self.poll(self._patience)
        if reply is False:
            raise TimeoutError(f"no reply in {self._patience:g} s")
        return reply

    def poll(self, timeout: float) -> Any:
        """As `read`, but `False` if the server stays silent for `timeout`."""
        size = _FIRST_READ_BYTES
        while (reply := self._reader.gets()) is False:
            self._allow(timeout)
            try:
                data = self._socket.recv(size)
            except (TimeoutError, BlockingIOError, ssl.SSLWantReadError):
                return False
            if not data:
                raise ConnectionError("the connection was closed")
            self._reader.feed(data)
            if len(data) == size:
                size = _LATER_READ_BYTES
            self.last_heard = time.monotonic()
        if type(reply) is hiredis.ReplyError:
            raise reply
        return reply

    def buffered(self) -> Any:
        """A reply that has been received already, or `False`."""
        return self._reader.gets()

    def usable(self) -> bool:
        """Whether an idle wire is this process's own and still open. Checking first avoids a failed request."""
        if self._pid != os.getpid():
            return False
        try:
            if time.monotonic() - self.last_heard < _FRESH_SECONDS:
                return True
            if self._is_encrypted:
                return self.poll(0) is False
            os.readv(self._socket.fileno(), [bytearray(1)])  # `poll` would take three system calls.
        except BlockingIOError:
            return self._reader.gets() is False
        except FAILURES:
            pass
        return False

    def interrupt(self) -> None:
        """Make a read in another thread fail now."""
        if self._pid == os.getpid():
            with suppress(OSError):
                # SSLSocket's own method would discard the TLS state under the reader.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        # A forked child may hold a copy of the socket, which would keep a blocked claim alive on the server.
        self.interrupt()
        self._socket.close()

    def __del__(self) -> None:
        self._socket.close()

    def _allow(self, timeout: float) -> None:
        if timeout != self._timeout:
            self._socket.settimeout(timeout)
            self._timeout = timeout


def hello(wire: Wire) -> dict[str, Any]:
    """The server's kind, version and role. Unlike INFO, this needs no ACL right."""
    return fields_of(wire.ask(command("HELLO", 2)))
