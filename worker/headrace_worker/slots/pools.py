"""All the pools of one worker, and the subqueues that they serve."""

from collections import defaultdict
from collections.abc import Collection
from time import monotonic

from headrace_broker.fleet import claimable
from headrace_core import names, suspects
from headrace_core.flow.graph import DEFAULT_QUEUE
from headrace_worker.attempts.executor import Executor, is_async_def
from headrace_worker.settings import EVERY_QUEUE, WorkerSettings
from headrace_worker.slots.coroutines import CoroutinePool
from headrace_worker.slots.dramatiq_host import DramatiqHost
from headrace_worker.slots.event_loop import EventLoop
from headrace_worker.slots.pool import PoolPlan, SlotPool
from headrace_worker.slots.threads import ThreadPool
from headrace_worker.tasks.claims import Claims
from headrace_worker.tasks.handed_on import HandedOn
from headrace_worker.tasks.suspects import SuspectGroup

_SUSPECTS_SECONDS = 1.0
"""Between looks for suspects."""
_SPARE_IDLE_SECONDS = 3.0


class Pools:
    """Plain actions share one pool and async actions another. A `DurableQueue` with a concurrency has its own.

    A supervised worker leaves suspects to a spare process, which has pools for suspects only. A worker without a
    supervisor adds such pools beside its others when the first suspect appears.
    """

    def __init__(
        self, claims: Claims, executor: Executor, settings: WorkerSettings, host: DramatiqHost, events: EventLoop
    ) -> None:
        self._claims = claims
        self._executor = executor
        self._host = host
        self._events = events
        self._actions = {action.name: action for action in executor.actions}
        self._every_queue = EVERY_QUEUE in settings.queues
        self._chosen_queues = bool(settings.queues)
        self._is_spare = bool(claims.status and claims.status.is_spare)
        self._group = SuspectGroup(claims) if self._is_spare else None
        self._handed_on = HandedOn(claims.store, executor.other_code.signatures)
        self._look_at = 0.0
        self._needed_at = monotonic()
        queues = None if self._every_queue else settings.queues or [DEFAULT_QUEUE]
        self.advertised = [self._open(plan, self._subqueues(plan, queues)) for plan in self._plans(settings)]
        self.all = list(self.advertised)

    @property
    def is_needless(self) -> bool:
        """Whether this is a spare process that has had nothing to do for a while."""
        return self._is_spare and monotonic() - self._needed_at > _SPARE_IDLE_SECONDS

    def start(self) -> None:
        self._needed_at = monotonic()
        for pool in self.all:
            pool.start()

    def close(self) -> None:
        for pool in self.all:
            pool.close()

    def look_for_work(self) -> bool:
        """Find suspects, declined tasks, and new queues if it serves them all. Tells whether its advert has changed."""
        if self._claims.attempts:
            self._needed_at = monotonic()
        if not (self._every_queue or self._is_spare or monotonic() >= self._look_at):
            return False
        self._look_at = monotonic() + _SUSPECTS_SECONDS
        waiting = claimable(self._claims.store)
        usual = set(map(names.usual_subqueue, waiting))
        handed_on = self._handed_on.look(waiting)
        grown = self._every_queue and self._add_queues(usual)
        for pool in self.all:
            pool.serve_also(handed_on)
        self._serve_suspects({name for name in usual if suspects.subqueue(name) in waiting})
        return grown

    def _plans(self, settings: WorkerSettings) -> list[PoolPlan]:
        served = defaultdict(set)
        for action in self._actions.values():
            is_async = is_async_def(action.implementation)
            name, slots = ("coroutines", settings.coroutines) if is_async else ("threads", settings.threads)
            if action.concurrency:
                name, slots = f"queue:{action.name}", action.concurrency
            served[name, slots, is_async].add(action.name)
        if self._host.has_actors:
            served["threads", settings.threads, False].add(names.ACTORS)
        return [PoolPlan(name, slots, frozenset(actions), awaits) for (name, slots, awaits), actions in served.items()]

    def _subqueues(self, plan: PoolPlan, queues: Collection[str] | None) -> list[str]:
        actions = (self._actions[name] for name in sorted(plan.actions - {names.ACTORS}))
        subqueues = [subqueue for action in actions for subqueue in self._executor.subqueues_of(action, queues)]
        if names.ACTORS in plan.actions:  # As in Dramatiq, a worker serves all the actors' queues unless it is told.
            subqueues += self._executor.subqueues_of_actors(queues if self._chosen_queues else None)
        return subqueues

    def _open(self, plan: PoolPlan, subqueues: list[str]) -> SlotPool:
        shared = self._claims, plan, subqueues, self._group, self._executor
        if plan.is_async:
            return CoroutinePool(*shared, self._events, self._host.around)
        return ThreadPool(*shared, self._events.wait, self._host.add_thread)

    def _add_queues(self, waiting: set[str]) -> bool:
        """A call may name any queue while its flow is planned, so only the store knows them all."""
        queues, grown = set(map(names.queue_of, waiting)), False
        for pool in self.all if waiting else ():
            if new := waiting.intersection(self._subqueues(pool.plan, queues)).difference(pool.subqueues):
                pool.subqueues = [*pool.subqueues, *sorted(new)]
                grown = True
        return grown

    def _serve_suspects(self, subqueues: set[str]) -> None:
        """`subqueues` are the usual ones of the suspects that are waiting."""
        wanted = any(not subqueues.isdisjoint(pool.subqueues) for pool in self.advertised)
        if self._claims.status and not self._is_spare:
            self._claims.status.want_spare(wanted)
        elif wanted:
            self._needed_at = monotonic()
            if self._group is None:
                self._group = SuspectGroup(self._claims)
                for pool in self.advertised:
                    self.all.append(added := self._open(pool.plan, pool.subqueues))
                    added.start()
            for pool in self.all:
                if pool.group and not subqueues.isdisjoint(pool.subqueues):
                    pool.suspects_waiting = True
                    pool.wake()
