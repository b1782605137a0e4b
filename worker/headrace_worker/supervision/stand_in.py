"""A side process that renews the leases of a process that has no supervisor, while a thread there holds the GIL.

It ends with that process, so the leases of a dead one run out as soon as any other's.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import closing, suppress
from typing import NamedTuple

from headrace_broker import fleet
from headrace_broker.opening import open_store
from headrace_core.errors import HeadraceError
from headrace_core.logs import logger

_PROGRAM = f"import sys; sys.path += sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class Beat(NamedTuple):
    url: str
    app: str
    member: str
    patience: float
    """For how long the lease is to last if no other beat comes. Zero once the member has left."""


class _StandIn:
    """One serves all the leases of a process. It is started by the first beat, and again if it has died."""

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def tell(self, beat: Beat) -> None:
        with self._lock:
            try:
                if self._process is None or self._process.poll() is not None:
                    self._process = _start()
                assert self._process.stdin
                self._process.stdin.write(json.dumps(beat).encode() + b"\n")
            except OSError as error:
                logger().warning("can't reach the process that renews this worker's leases", error=str(error))


tell = _StandIn().tell


def _start() -> "subprocess.Popen[bytes]":
    """The URL may have a password, so it goes through the pipe. A full pipe drops beats, and blocks no renewal."""
    command = [sys.executable, "-P", "-c", _PROGRAM, str(os.getpid()), *map(str, sys.path)]
    process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
    assert process.stdin
    os.set_blocking(process.stdin.fileno(), False)
    return process


def serve(parent: int) -> None:
    """The parent's forks may keep the pipe open after its death, so the pipe's end isn't the only sign of that."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager sends it to all, and the parent then drains.
    heard: dict[str, tuple[Beat, float]] = {}
    threading.Thread(target=_listen, args=[heard], daemon=True).start()
    while os.getppid() == parent:
        _renew_silent(heard)
        time.sleep(fleet.RENEW_SECONDS)
    os._exit(0)


def _listen(heard: dict[str, tuple[Beat, float]]) -> None:
    try:
        for line in sys.stdin:
            beat = Beat(*json.loads(line))
            if beat.patience:
                heard[beat.member] = beat, time.monotonic()
            else:
                heard.pop(beat.member, None)
    finally:
        os._exit(0)


def _renew_silent(heard: dict[str, tuple[Beat, float]]) -> None:
    due = defaultdict(list)
    for beat, at in heard.copy().values():
        if fleet.SILENT_SECONDS < (silence := time.monotonic() - at) < beat.patience:
            due[beat.url, beat.app].append((beat.member, min(fleet.LEASE_SECONDS, beat.patience - silence)))
    for place, leases in due.items():
        with suppress(HeadraceError), closing(open_store(*place)) as store:  # The parent reports an outage.
            for member, seconds in leases:
                store.renew(member, seconds)
