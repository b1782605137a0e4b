"""Tasks that were queued ahead of their places in limits. Their intents are confirmed, and they wait to be let in."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

from headrace_broker.batch import CAUTIONS
from headrace_broker.fleet import paused_queues
from headrace_broker.store import Subscription
from headrace_core.errors import HeadraceError
from headrace_core.messages import MOST_AHEAD, Admission, Ready, unpack_admissions
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.tasks.cautions import selected_runs
from headrace_worker.tasks.claims import Claims
from headrace_worker.tasks.outbox import addressed

_STALE_SECONDS = 5.0
"""One that hasn't been let in by then goes back. Its line is slower than was thought, or its admission was lost."""
_IDLE_SECONDS = 1.0
_LOOK_SECONDS = 0.1
"""While tasks are being let in, how often to look for paused queues and cautions."""


class Admissions:
    """For one pool. The thread that pops an attempt from `waiting` must pass it on or hand it back."""

    def __init__(self, claims: Claims, admitted: Callable[[list[Attempt]], None]) -> None:
        self._claims = claims
        self._admitted = admitted
        self.waiting: dict[bytes, tuple[float, Attempt]] = {}
        """By task, each with the time since when."""
        self._lock = threading.Lock()
        self._listening = False
        self._look_at = 0.0

    def add(self, attempts: list[Attempt]) -> None:
        claims, room, now = self._claims, max(MOST_AHEAD - len(self.waiting), 0), time.monotonic()
        tasks = [attempt.task for attempt in attempts[:room]]
        self.waiting.update({attempt.task.id: (now, attempt) for attempt in attempts[:room]})
        claims.hand_back(attempts[room:])
        try:
            with self._lock:
                if not self._listening:
                    subscription = claims.store.subscribe(claims.member)
                    self._listening = True
                    threading.Thread(
                        target=self._listen, args=[subscription], name="headrace-admissions", daemon=True
                    ).start()
            reports = [addressed(Ready(task.run, task.id, claims.member), final=False) for task in tasks]
            claims.store.report(claims.member, reports)
        except HeadraceError as error:
            claims.log.warning("can't wait for places in a limit", tasks=len(tasks), error=str(error))
            self._hand_back(task.id for task in tasks)

    def tick(self, now: float) -> None:
        """Hand back what has gone stale, or everything if the worker drains."""
        draining, waiting = self._claims.draining, self.waiting.copy()
        self._hand_back(id for id, (since, _) in waiting.items() if draining or now - since > _STALE_SECONDS)

    def _listen(self, subscription: Subscription) -> None:
        """Until nothing waits. If the subscription fails, admissions may have been missed."""
        with self._claims.vital("admissions"), closing(subscription):
            with suppress(HeadraceError):
                while True:
                    received = subscription.receive(_IDLE_SECONDS)
                    self._heed([each for data in received for each in unpack_admissions(data)])
                    if not received:
                        with self._lock:
                            if not self.waiting:
                                self._listening = False
                                return
            with self._lock:
                self._listening = False
            self._hand_back(self.waiting.copy())

    def _heed(self, notices: list[Admission]) -> None:
        self._hand_back(notice.task for notice in notices if not notice.admitted)
        if notices and time.monotonic() > self._look_at:
            self._hand_back(self._halted())
            self._look_at = time.monotonic() + _LOOK_SECONDS
        if admitted := self._pop(notice.task for notice in notices):
            self._admitted(admitted)

    def _halted(self) -> list[bytes]:
        """A pause or a caution holds back new claims, but these tasks were claimed long before their turn."""
        store, tasks = self._claims.store, [attempt.task for _, attempt in self.waiting.copy().values()]
        paused, cautions = paused_queues(store), store.scan(CAUTIONS, store.now(), math.inf, MOST_AHEAD)
        runs = selected_runs(store, [each for each, _ in cautions], (task.run for task in tasks)) if cautions else ()
        return [task.id for task in tasks if task.queue in paused or task.run in runs]

    def _hand_back(self, tasks: Iterable[bytes]) -> None:
        if attempts := self._pop(tasks):
            self._claims.hand_back(attempts)

    def _pop(self, tasks: Iterable[bytes]) -> list[Attempt]:
        return [found[1] for task in tasks if (found := self.waiting.pop(task, None))]
