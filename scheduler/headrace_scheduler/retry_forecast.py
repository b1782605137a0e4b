"""What a retry or a replan would do to a stored run, worked out without changing the store."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, cast

from headrace_broker.blobs import Blobs
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import is_unknown
from headrace_core.flow.graph import Arm, Call, Graph, Wait
from headrace_core.flow.planning.build import reference_only
from headrace_core.packing import pack
from headrace_core.records import ChildRecord, NodeState, WaitRecord
from headrace_scheduler.jobs.transfers import carry_out, to_load
from headrace_scheduler.jobs.user_code import UserCode
from headrace_scheduler.machine import retrying, spares
from headrace_scheduler.machine.growth import History
from headrace_scheduler.machine.instructions import (
    Drift,
    Instruction,
    Job,
    NodeError,
    Pending,
    Transfer,
)
from headrace_scheduler.machine.instructions import Store as Keep
from headrace_scheduler.machine.kinds.call import attempts
from headrace_scheduler.machine.retrying import Decision
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.step import Step


class RetryForecast:
    """Each method takes a run that has been restored in a step that is never committed."""

    def __init__(self, code: UserCode, blobs: Blobs) -> None:
        self._code = code
        self._blobs = blobs

    def going_on(self, run: Run, step: Step) -> dict[History, int]:
        """The histories that a retry would replay, each with how many of its turns."""
        foreseen = self._foresee(run, step, replan=False)
        return foreseen.rewind.going_on if isinstance(foreseen, Decision) and foreseen.rewind else {}

    def replan_refusal(self, run: Run, step: Step) -> str:
        """One that is for good, unlike that for work under way. An unknown outcome counts as an effect."""
        if run.graph is NO_GRAPH:
            return ""
        unknown = attempts.unsettled(run)
        for cell in unknown:
            attempts.record_outcome(cell.record, "", pack(None), None)
        foreseen = self._foresee(run, step, replan=True)
        if not isinstance(foreseen, HeadraceError) or foreseen.code == "not_retryable":
            return ""
        cause = re.split("[:.] ", foreseen.message)[0]  # What follows is advice, or may quote the run's values.
        doubts = {id: f"The outcome of {id}" for id in map(run.node_id, unknown)} | dict(_unknown_in_children(run))
        doubt = doubts.get(str(foreseen.data.get("node")))
        return f"{cause}. {doubt} is still unknown, so it counts as done" if doubt else cause

    def taken_back(self, run: Run, step: Step) -> list[tuple[str, bool]]:
        """The names of the finished calls and the answered questions that a replan would make anew, or its refusal.

        Each comes with whether it is a question's.
        """
        foreseen = self._foresee(run, step, replan=True)
        if isinstance(foreseen, HeadraceError):
            raise foreseen
        anew = [cell for cell in foreseen.staleness.cells if cell in foreseen.staleness]
        anew += (cell for cell in foreseen.rewind.dropped if not spares.effect_stands(cell)) if foreseen.rewind else ()
        lost = []
        for cell in anew:
            op, record = cell.op, cell.record
            if isinstance(op, Call) and record.state == "succeeded":
                lost.append((op.action, False))
            elif isinstance(op, Wait) and isinstance(record, WaitRecord) and op.attempts:
                kept = run.signals.get(record.signal_key)
                if kept and kept.answer:
                    lost.append((op.name, True))
        return lost

    def _foresee(self, run: Run, step: Step, *, replan: bool) -> Decision | HeadraceError:
        while True:
            try:
                return retrying.foresee(run, step, replan=replan)
            except Pending as pending:
                asked = cast("Instruction[Any]", pending.instruction)
                run.jobs[asked] = self._answered(Job(asked, run.round, done=True))
            except HeadraceError as refusal:
                if is_outage(refusal):
                    raise
                return refusal

    def _answered(self, job: Job) -> Job:
        if isinstance(job.instruction, Keep):
            job.value = list(map(reference_only, job.instruction.contents))
        elif isinstance(job.instruction, Transfer):
            carry_out(self._blobs, [(job, to_load(job))])
        else:
            try:
                job.value = self._code.perform(job, lambda digest, _: self._blobs.load(digest))
            except (Drift, NodeError) as error:
                job.error = error
        return job


def _unknown_in_children(run: Run) -> Iterator[tuple[str, str]]:
    """The id of each node whose child run has an outcome that nobody has settled, and that outcome in words."""
    for cell in run.root.walk():
        record = cell.record
        if isinstance(record, ChildRecord) and is_unknown(record.failure) and not record.settled:
            yield run.node_id(cell), f"An outcome in the child run of {run.node_id(cell)}"


def states_after_a_retry(graph: Graph, states: Sequence[NodeState]) -> Iterator[NodeState]:
    """What has succeeded stays so, and an arm stays skipped if the other arm of its branch was taken."""
    nodes = list(zip(graph.nodes, states, strict=True))
    decided = {node.id.rpartition(".")[0] for node, state in nodes if type(node.op) is Arm and state == "succeeded"}
    untaken = ""  # the id of the last node of the arm that is being passed
    for node, state in nodes:
        if not untaken and type(node.op) is Arm and state == "skipped" and node.id.rpartition(".")[0] in decided:
            untaken = f"{node.id}:result"
        yield state if untaken or state == "succeeded" else "pending"
        untaken = "" if node.id == untaken else untaken
