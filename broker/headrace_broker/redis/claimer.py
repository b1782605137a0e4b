"""Waiting for tasks and taking them, in one round trip."""

import secrets
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import hiredis

from headrace_broker.batch import Report
from headrace_broker.redis.cluster import is_redirection
from headrace_broker.redis.server import MAX_BLOCK_SECONDS, Server
from headrace_broker.redis.steps import accepted_of, joined, pack_endings, pack_reports
from headrace_broker.redis.wire import FAILURES, Wire, Word, command
from headrace_broker.store import Reporter, TaskBlobRefs

MAX_TASKS = 2000
_LAPSED_PAUSE = 0.02


class RedisClaimer:
    def __init__(self, server: Server, member: str, subqueues: Sequence[str]) -> None:
        self._server = server
        self._member = member
        self._subqueues = joined(subqueues)
        self._wake_key = f"{server.prefix}wake:{secrets.token_hex(12)}"
        self._wakeups, self._hurries = (
            [self._wake_key.encode(), *(f"{server.prefix}{kind}:{subqueue}".encode() for subqueue in subqueues)]
            for kind in ("wakeup", "hurry")
        )
        self.cautions: list[str] = []
        self._woken = self._waiting = False
        self._wake_key_used = False
        self._unsent = b""
        """The claim that is being made, until it has been sent."""
        self._failure: Exception | None = None
        """What broke the wire while the reports ahead of that claim were on it."""
        self._unsure = False
        """The last request got no answer. It may have consumed a wake-up without claiming, so the next doesn't wait."""

    def claim(self, limit: int, timeout: float, first: Callable[[Reporter | None], None] | None = None) -> list[bytes]:
        if limit <= 0:
            if first:
                first(None)
            return []
        request = self._server.invocation("claim", self._member, min(limit, MAX_TASKS), self._subqueues)
        self._waiting = True
        try:
            timeout = 0 if self._woken else min(timeout, MAX_BLOCK_SECONDS)
            reply: list[Any] | None = self._server.talk(self._converse, request, timeout, first, script="claim")
        finally:
            self._waiting = False
        self._woken = False
        # A member without a lease is woken at once while tasks wait, so it would spin without this pause.
        if reply is None and timeout > 0:
            time.sleep(min(timeout, _LAPSED_PAUSE))
        if not reply:
            return []
        if len(reply) > 1 or self.cautions:
            self.cautions = [caution.decode() for caution in reply[1:]]
        tasks: list[bytes] = reply[0]
        return tasks

    def linger(self, blindly: float, watchfully: float) -> None:
        def converse(wire: Wire) -> None:
            wire.send(_wait(self._hurries, watchfully))
            self._server.await_blocked(wire, watchfully)

        self._waiting = True
        try:
            if not self._woken:
                self._server.talk(converse)
        finally:
            self._waiting = False

    def wake(self) -> None:
        self._woken = True
        if self._waiting:
            self._wake_key_used = True
            self._server.wake(self._wake_key, "wakeup")

    def close(self) -> None:
        if self._wake_key_used:
            self._server.wake(self._wake_key, "none")

    def _converse(self, wire: Wire, request: bytes, timeout: float, first: Callable[[Reporter], None] | None) -> Any:
        if blocks := timeout > 0 and not self._unsure:
            self._unsure = True
            request = _wait(self._wakeups, timeout) + request
        self._unsent, self._failure = request, None
        if first:
            first(partial(self._report, wire))
        if self._failure:
            raise self._failure
        if self._unsent:
            wire.send(self._unsent)
        if blocks:
            try:
                self._server.await_blocked(wire, timeout)
            except hiredis.ReplyError as error:
                if not is_redirection(error):  # The claim behind it may have run all the same, so its reply decides.
                    raise
        reply = wire.read()
        self._unsure = False
        return reply

    def _report(self, wire: Wire, reports: Sequence[Report], blob_refs: TaskBlobRefs | None) -> list[bool]:
        return send_reports(self._server, partial(self._run_ahead, wire), self._member, reports, blob_refs)

    def _run_ahead(self, wire: Wire, script: str, *arguments: Word) -> Any:
        """Send a script with the claim behind it, and read only its reply."""
        requests, self._unsent = self._server.invocation(script, *arguments) + self._unsent, b""
        try:
            return wire.ask(requests)
        except hiredis.ReplyError:  # The claim keeps this wire. On another, the script is loaded or the error raised.
            return self._server.run(script, *arguments)
        except FAILURES as error:
            self._failure = error
            raise self._server.refusal(error) from None


def send_reports(
    server: Server, run: Callable[..., Any], member: str, reports: Sequence[Report], blob_refs: TaskBlobRefs | None
) -> list[bool]:
    """As `Store.report`. `run` runs the first script. If that is the quick one and it declines, a second follows."""
    if endings := pack_endings(reports, blob_refs, server.channels):
        if run("end_runs", member, endings):
            return [True] * len(reports)
        run = server.run
    return accepted_of(run("report", member, "", pack_reports(reports, blob_refs, server.channels)), len(reports))


def _wait(keys: Sequence[bytes], seconds: float) -> bytes:
    """Redis rounds down to milliseconds, and 0 would mean for ever."""
    return command(b"BZPOPMIN", *keys, b"%.4f" % max(seconds, 0.0011))
