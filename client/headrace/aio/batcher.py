"""Passes many coroutines' starts to a thread together, since handing work to a thread costs more than a start does."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from contextvars import Context, copy_context
from copy import copy
from typing import Any, NamedTuple

from headrace.client import Client
from headrace.errors import closed
from headrace.starts.options import Options
from headrace.starts.sender import PAGE
from headrace.starts.starter import Arguments, FlowOrName, withdraw
from headrace.store.outages import attempt_waits_for, call_for_all, is_away
from headrace.store.promises import Promise
from headrace_core.errors import HeadraceError
from headrace_core.messages import Submission


class Start(NamedTuple):
    flow: FlowOrName
    arguments: Arguments
    options: Options
    key: object


class _Pending(NamedTuple):
    start: Start
    context: Context
    promise: "asyncio.Future[Promise]"


class Batcher:
    """Serves one event loop. The starts of one turn share a write, but each is checked, and may be refused, alone."""

    def __init__(self, loop: asyncio.AbstractEventLoop, threads: Executor, client: Callable[[], Client]) -> None:
        self.loop = loop
        self._threads = threads
        self._client = client
        self._pending: list[_Pending] = []
        self._answers: deque[tuple[asyncio.Future[Any], object]] = deque()
        self._called = False

    def start(self, start: Start) -> "asyncio.Future[Promise]":
        pending = _Pending(start, copy_context(), self.loop.create_future())
        if start.options.workspace:  # Its upload would keep the others waiting.
            self._submit([pending])
        else:
            if not self._pending:
                self.loop.call_soon(self._flush)
            self._pending.append(pending)
        return pending.promise

    def answer(self, future: "asyncio.Future[Any]", outcome: object = None) -> None:
        """Settle a future with a result or an exception, from any thread."""
        self._answers.append((future, outcome))
        if not self._called:
            self._called = True
            with suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(self._pass_on_answers)

    def _pass_on_answers(self) -> None:
        self._called = False
        while self._answers:
            future, outcome = self._answers.popleft()
            if future.done():
                continue
            if isinstance(outcome, StopIteration):  # A future can't be given this exception.
                future.set_exception(RuntimeError(f"The app's code raised {outcome!r}"))
            elif isinstance(outcome, BaseException):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    def _flush(self) -> None:
        wanted, self._pending = [each for each in self._pending if not each.promise.cancelled()], []
        for first in range(0, len(wanted), PAGE):
            self._submit(wanted[first : first + PAGE])

    def _submit(self, page: list[_Pending]) -> None:
        try:
            self._threads.submit(self._send, page)
        except RuntimeError:  # the threads have been shut down
            for each in page:
                self.answer(each.promise, closed())

    def _send(self, page: list[_Pending]) -> None:
        """After an outage has failed the others, the starts of attempts that wait for the store are sent again."""
        unanswered = {each.promise: each.context for each in page}
        submissions: dict[asyncio.Future[Promise], Submission] = {}
        blob_refs: defaultdict[str, set[str]] = defaultdict(set)

        def settle(future: "asyncio.Future[Promise]", outcome: object) -> None:
            context, submission = unanswered.pop(future), submissions.pop(future, None)
            if isinstance(outcome, BaseException) and submission:
                context.run(withdraw, [submission])
            self.answer(future, outcome)

        def send_unanswered(client: Client) -> None:
            for (flow, arguments, options, key), context, future in page:
                if future in submissions or future not in unanswered:
                    continue
                try:
                    (submissions[future],), needs = context.run(client.starter.admit, flow, [arguments], options, key)
                except Exception as error:
                    if is_away(error):  # Fail them all, or each would wait in turn.
                        raise
                    settle(future, error)
                    continue
                for record, digests in needs.items():
                    blob_refs[record] |= digests
            call_for_all(unanswered.values(), lambda: write(client))

        def write(client: Client) -> None:
            outcomes = client.starter.sender.send(
                [*submissions.values()], blob_refs, None if is_repeat else client.starter.other_id
            )
            for future, outcome in zip(list(submissions), outcomes, strict=True):
                settle(future, outcome)

        is_repeat = False
        while unanswered:
            client = None
            try:
                send_unanswered(client := self._client())
            except BaseException as error:
                is_repeat = True
                for future, context in list(unanswered.items()):
                    if not (client and is_away(error) and context.run(attempt_waits_for, client.connection.store)):
                        # Each caller gets its own copy, for its own traceback. Copying any other class might raise.
                        settle(future, copy(error) if type(error) is HeadraceError else error)
