"""Which nodes of a plan the cache would serve: the real machine on the real cache, with nothing committed."""

from headrace_broker.store import Store
from headrace_core.addresses import node_id
from headrace_core.current_run import CurrentRun
from headrace_core.flow.declarations.registry import Registry
from headrace_core.messages import Submission
from headrace_scheduler.machine import rounds
from headrace_scheduler.stepper import Stepper


def cache_hits(app: Registry, store: Store, submission: Submission) -> list[str]:
    """The ids of the nodes that would be served before any action has to run."""
    app.prepare()
    stepper = Stepper(app, store, CurrentRun())
    stepper.lookups.worker_code.maybe_dead.clear()  # this process is no part of a deploy
    stepper.observers = []
    step = stepper.begin(store.now())
    run = rounds.submitted(submission, step)
    rounds.advance(run, step)  # with no allowance, this only plans
    root, nodes = run.root, run.graph.nodes  # a `to` would replace these
    while run.agenda and run.root is root and root.left:
        step.work, run.allowance = 0, 2**31
        rounds.advance(run, step)
        stepper.lookups.answer(step)
    return [node_id(nodes, cell.index, cell.frame.legs) for cell in root.walk() if cell.record.cached]
