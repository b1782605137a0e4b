"""One supervised process: how it starts and ends, and what the supervisor can tell about it."""

import atexit
import ctypes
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
from headrace_worker.supervision.status import ProcessStatus

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
OVERDUE_SECONDS = 5.0
"""How long an attempt may hold the GIL beyond its timeout."""

_PR_SET_PDEATHSIG = 1


class Service(Protocol):
    """It may also have `ready`, an event that it sets once started, and `attach`, which takes a `ProcessStatus`."""

    def run(self) -> object: ...

    def stop(self) -> object:
        """Called in a signal handler, and perhaps before `run`."""


MakeService = Callable[[str, CurrentRun], Service]


class Child:
    """It leads a session of its own. So Ctrl-C doesn't reach the programs that its actions run, and a kill does."""

    def __init__(self, member: str, make_service: MakeService, app_name: Callable[[], str]) -> None:
        self.member = member
        self.current_run = CurrentRun()
        self.status = ProcessStatus()
        self.born = time.monotonic()
        self.stopped = False
        self.exit_code: int | None = None
        """Negative for a signal."""
        self._visit: tuple[int, str] | None = None
        self._visit_since = self._awake_since = self.born
        supervisor = os.getpid()
        sys.stdout.flush()
        sys.stderr.flush()
        self.pid = os.fork()
        if self.pid == 0:
            self._main(supervisor, make_service, app_name)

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

    @property
    def overdue(self) -> bool:
        awake = time.monotonic() - self._awake_since
        return not self.stopped and min(self.status.overdue, awake) > OVERDUE_SECONDS

    @property
    def ending(self) -> str:
        code = self.exit_code or 0
        return self.status.error or (f"Killed by signal {-code}." if code < 0 else f"Exited with code {code}.")

    def _main(self, supervisor: int, make_service: MakeService, app_name: Callable[[], str]) -> NoReturn:
        code = 1
        try:
            atexit._clear()  # They are the supervisor's.
            os.setsid()
            _die_with(supervisor)
            _default_signals()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            self.status.name_app(app_name())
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
            service.run()
            return
        relay = threading.Thread(target=self._relay, args=[ready], daemon=True)
        relay.start()
        try:
            service.run()
        finally:
            if ready.is_set():
                relay.join()

    def _relay(self, ready: threading.Event) -> None:
        ready.wait()
        self.status.set_ready()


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
