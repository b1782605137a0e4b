"""Which nodes of a plan the cache would serve: the real machine on the real cache, with nothing committed."""

import math
from typing import NamedTuple

from headrace_broker.batch import Delivery
from headrace_broker.shards.store import await_relays
from headrace_broker.store import Store
from headrace_core.addresses import node_id
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.graph import Call, Child, Receive, Sleep, Wait
from headrace_core.messages import Submission
from headrace_core.records import CallRecord
from headrace_scheduler.machine import events, rounds
from headrace_scheduler.stepper import Stepper


class Hits(NamedTuple):
    """The ids of the nodes that would be served before any action has to run."""

    certain: list[str]
    unchecked: list[str]
    """Served only if a worker finds no change in the files that they, or the nodes before them, have used."""
    first_to_run: list[str]
    """The steps at which the preview stopped. What follows them has no key yet."""


def cache_hits(app: Registry, store: Store, submission: Submission) -> Hits:
    app.prepare()
    await_relays(store)
    certain, first_to_run = _served(stepper := Stepper(app, store), store, submission)
    if not stepper.lookups.met_files:
        return Hits(certain, [], first_to_run)
    hopeful, known = Stepper(app, store), set(certain)
    hopeful.lookups.trusts_files = True
    served, first_to_run = _served(hopeful, store, submission)
    return Hits(certain, [id for id in served if id not in known], first_to_run)


def _served(stepper: Stepper, store: Store, submission: Submission) -> tuple[list[str], list[str]]:
    """The ids of the hits, and of the steps that would have to run next."""
    stepper.lookups.worker_code.maybe_dead.clear()  # this process is no part of a deploy
    stepper.surroundings.observers.clear()
    stepper.surroundings.key_rule = lambda flow: None  # no key would answer
    step = stepper.begin(Delivery([], store.now()))
    step.limit = math.inf
    run = stepper.memory.runs[submission.run] = stepper.touch(rounds.submitted(submission, step))
    root = run.root  # a `to` would replace it, and the graph
    run.header.paused = True
    events.resume(run, step)
    stepper.work(step)
    nodes, run.header.paused = run.graph.nodes, False
    rounds.unpark(run)
    while run.agenda and run.root is root and root.left:
        step.moves, run.allowance, run.continuing = 0, rounds.MOVES_PER_ROUND, False  # too few for another round
        events.resume(run, step)
        stepper.work(step)
    hits = (cell for cell in root.walk() if isinstance(cell.record, CallRecord) and cell.record.cached)
    steps = (cell for cell in root.walk() if isinstance(nodes[cell.index].op, Call | Child | Receive | Sleep | Wait))
    begun = (cell for cell in steps if cell.record.state in ("waiting", "queued", "running"))
    served, first_to_run = ([node_id(nodes, cell.index, cell.frame.legs) for cell in cells] for cells in (hits, begun))
    return served, first_to_run
