"""Refusing to serve where gevent or eventlet has patched the standard library.

With their threads, the first to wait for the store blocks all the others. With only their sockets or selectors, a
connection can't pass from one real thread to another.
"""

import queue
import selectors
import socket
import threading

from headrace_core.errors import HeadraceError


def refuse_green_threads() -> None:
    for patchable in (threading.get_ident, socket.socket, selectors.DefaultSelector, queue.SimpleQueue):
        if (library := patchable.__module__.partition(".")[0]) in ("gevent", "eventlet"):
            raise HeadraceError(
                "green_threads",
                f"{library} has monkey-patched this process, but Headrace needs real threads and sockets, and tasks "
                "would stay queued. Keep `patch_all()` or `monkey_patch()` out of the modules that the app imports. "
                "To run many actions at once, use `async def` or more `--threads`.",
            )
