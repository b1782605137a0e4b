"""One supervised process: how it starts and ends, and what the supervisor can tell about it."""

import atexit
import ctypes
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, Protocol

from headrace_core.current_run import HANG_SECONDS, CurrentRun
from headrace_core.errors import HeadraceError
from headrace_worker.supervision.freezes import Freeze
from headrace_worker.supervision.green_threads import refuse_green_threads
from headrace_worker.supervision.status import ProcessStatus

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

_BEAT_SECONDS = 0.25
_PR_SET_PDEATHSIG = 1


class Service(Protocol):
    """It may also have `ready`, an event that it sets once started, and `attach`, which takes a `ProcessStatus`."""

    def run(self) -> object: ...

    def stop(self) -> object:
        """Called in a signal handler, and perhaps before `run`."""


MakeService = Callable[[str, CurrentRun], Service]
Locate = Callable[[], tuple[str, str]]
"""Gives the app's name, and the URL of its store."""


class Child:
    """It leads a session of its own, so the programs that its actions run miss Ctrl-C, but are killed with it."""

    def __init__(self, member: str, make_service: MakeService, locate: Locate, *, spare: bool) -> None:
        self.member = member
        self.current_run = CurrentRun()
        self.status = ProcessStatus(is_spare=spare)
        self.born = time.monotonic()
        self.stopped = False
        """It has been suspended, by SIGSTOP or a debugger."""
        self.replaced = False
        """It has been told to drain, and another has been started in its place."""
        self._freeze: Freeze | None = None
        self.exit_code: int | None = None
        """Negative for a signal."""
        self._visit: tuple[int, str] | None = None
        self._visit_since = self._awake_since = self.born
        supervisor = os.getpid()
        sys.stdout.flush()
        sys.stderr.flush()
        self.pid = os.fork()
        if self.pid == 0:
            self._main(supervisor, make_service, locate)

    def poll(self) -> None:
        while self.exit_code is None:
            pid, change = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if not pid:
                return
            self.stopped = os.WIFSTOPPED(change)
            self._visit_since = self._awake_since = time.monotonic()
            if os.WIFEXITED(change) or os.WIFSIGNALED(change):
                self.exit_code = os.waitstatus_to_exitcode(change)
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)

    def send(self, number: int) -> None:
        if self.exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def hung_in(self) -> str | None:
        """The run whose code it has been in for too long."""
        visit, now = self.current_run.read(), time.monotonic()
        if visit != self._visit or self.stopped:
            self._visit, self._visit_since = visit, now
        return visit[1] if visit and now - self._visit_since > 1.5 * HANG_SECONDS else None

    def frozen(self) -> tuple[float, float]:
        """How long some thread has kept the GIL while an attempt is past its timeout, and how long that may last."""
        now, seconds = time.monotonic(), 0.0
        since = max(self.status.last_beat, self._awake_since)
        if not self.stopped and now - since > _BEAT_SECONDS:
            threads = self.status.threads
            seconds = now - max(since, min((thread.earliest for thread in threads), default=now))
        if seconds <= 0:
            self._freeze = None
            return 0.0, math.inf
        self._freeze = self._freeze or Freeze(self.pid, now)
        return seconds, self._freeze.patience(threads, now)

    @property
    def ending(self) -> str:
        code = self.exit_code or 0
        return self.status.error or (f"Killed by signal {-code}." if code < 0 else f"Exited with code {code}.")

    def _main(self, supervisor: int, make_service: MakeService, locate: Locate) -> NoReturn:
        code = 1
        try:
            atexit._clear()  # They are the supervisor's.
            os.setsid()
            _die_with(supervisor)
            _default_signals()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            self.status.name_app(*locate())
            refuse_green_threads()
            self._serve(make_service(self.member, self.current_run))
            code = 0
        except HeadraceError as error:
            self.status.set_error(str(error))
        except BaseException:
            self.status.set_error(traceback.format_exc().rstrip())
        finally:
            # Not `sys.exit`, which would return into the supervisor's code, and then wait for any stuck thread.
            with suppress(BaseException):
                atexit._run_exitfuncs()
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(code)

    def _serve(self, service: Service) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: service.stop())
        # An action's own `multiprocessing` children must still die when it terminates them.
        os.register_at_fork(after_in_child=_default_signals)
        if attach := getattr(service, "attach", None):
            attach(self.status)
        ready = getattr(service, "ready", None)
        if ready is None:
            self.status.set_ready()
        threading.Thread(target=self._beat, args=[ready], name="headrace-beat", daemon=True).start()
        try:
            service.run()
        finally:
            if ready and ready.is_set():
                self.status.set_ready()

    def _beat(self, ready: threading.Event | None) -> None:
        """It has a thread of its own, because every other may be waiting for the store."""
        if ready:
            ready.wait()
            self.status.set_ready()
        while True:
            self.status.beat()
            time.sleep(_BEAT_SECONDS)


def _default_signals() -> None:
    for number in (*STOP_SIGNALS, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)


def _die_with(supervisor: int) -> None:
    def follow() -> None:
        while os.getppid() == supervisor:
            time.sleep(0.2)
        os.killpg(0, signal.SIGKILL)

    if sys.platform == "linux":  # The kernel does it, even while an action holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != supervisor:
            os._exit(1)
    else:
        threading.Thread(target=follow, name="headrace-orphan", daemon=True).start()
