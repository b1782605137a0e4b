"""A run in words: what its actions have done, what it waits for, and why it failed."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from headrace import fleet_status
from headrace.cli.kept_steps import KeptSteps, kept_steps
from headrace.cli.output import between, local_time, one_line, shortened, table
from headrace.cli.target import Target
from headrace.flow_coverage import FlowCoverage
from headrace.runs import wait_text
from headrace.runs.masked import MaskedRun
from headrace.runs.nodes import ANSWERED, mark, unopened_nodes
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import NodeStatus, Status
from headrace.store.connection import Connection
from headrace_core import names
from headrace_core.errors import Failure, HeadraceError
from headrace_core.failures import is_unknown
from headrace_core.flow.graph import Call, Child, Sleep, Wait, subject
from headrace_core.flow.planning.pinning import REPLAYED
from headrace_core.messages import FINISHED
from headrace_core.records import NodeState, Reason

_MOST_WAITS = 5
_WORK = ("call", "undo", "merge")
_URGENCY = ("failed", "running", "queued", "waiting", "pending", "cancelled", "succeeded", "cached", "skipped")


def work_counts(nodes: Iterable[NodeStatus]) -> str:
    work = Counter(mark(node) for node in nodes if node.kind in _WORK)
    text = f"{work['succeeded']:,} computed, {work['cached']:,} cached"
    return text + (f", {work['failed']:,} failed" if work["failed"] else "")


@dataclass
class Tally:
    """The nodes of one action, wait or child flow."""

    name: str
    states: Counter[str] = field(default_factory=Counter)
    """How many nodes are in each state. Cache hits count as "cached", not as "succeeded"."""
    partly: float = 0
    """The sum of the fractions that its running nodes have reported."""
    retrying: Failure | None = None
    answered: int = 0
    """How many of the waiting ones are questions that have their answer, in a run that has drifted."""

    @property
    def total(self) -> int:
        return self.states.total() - self.states["skipped"]

    @property
    def done(self) -> int:
        return self.states["succeeded"] + self.states["cached"]

    @property
    def state(self) -> str:
        return next(state for state in _URGENCY if self.states[state])

    @property
    def detail(self) -> str:
        counts = self.states + Counter(answered=self.answered, waiting=-self.answered)
        states = [each for each in ("running", "waiting", "answered", "cached", "failed", "cancelled") if counts[each]]
        parts = [f"{counts[state]:,} {state}" if self.total > 1 else state for state in states]
        parts += [f"{self.partly:.0%}"] if self.partly and self.total == 1 else []
        parts += [one_line(f"retrying after {self.retrying.type or self.retrying.code}")] if self.retrying else []
        return ", ".join(parts) if self.total else "skipped"


@dataclass(frozen=True)
class View:
    status: Status
    nodes: list[NodeStatus]
    children: list[Status]
    unsettled: list[tuple[str, str]]
    """Each node whose outcome is unknown, after the id of its run: this one, or the child that failed it."""
    unopened: list[tuple[str, NodeState, int]]
    """The nodes in legs that an `each` has not opened: their action, their state and how many there are."""
    may_replan: bool
    has_effects: bool
    kept: KeptSteps | None
    """For a failed run, what a retry wouldn't do again."""
    coverage: FlowCoverage | None = None
    """Read only if it waits for a flow."""
    hazards: str = ""
    """Why services refuse the store. Read only if it waits for a flow and no scheduler offers any."""
    actors_only: frozenset[str] = frozenset()
    """The queues on which it waits for a worker, and that only Dramatiq's own workers serve."""

    @staticmethod
    def of(connection: Connection, run: str) -> "View":
        snapshot = Snapshot(connection, run)
        shown = MaskedRun(connection, snapshot)
        status, nodes = shown.status(), list(map(shown.node, snapshot.nodes()))
        planned = snapshot.graph_nodes
        unopened = [
            (subject(op), state, count)
            for (index, state), count in unopened_nodes(snapshot.rows, planned).items()
            if isinstance(op := planned[index].op, Call | Child | Wait | Sleep)
        ]
        children = list(wait_text.children(connection, status))
        kept = kept_steps(connection, [snapshot]) if status.state == "failed" else None
        view = View(status, nodes, children, shown.unsettled, unopened, snapshot.may_replan, snapshot.has_effects, kept)
        if view.waits_for(Reason.ACTION):
            with suppress(HeadraceError):  # It is only advice.
                view = replace(view, actors_only=_actors_only(connection, [status, *children]))
        if not view.waits_for(Reason.FLOW):
            return view
        coverage, hazards = FlowCoverage.of(connection), ""
        if not coverage.offered:
            with suppress(HeadraceError):  # It is only advice.
                hazards = " ".join(connection.store.health().hazards)
        return replace(view, coverage=coverage, hazards=hazards)

    def waits_for(self, *reasons: Reason) -> bool:
        return any(wait.reason in reasons for run in (self.status, *self.children) for wait in run.waiting)

    def serving_hint(self, target: Target) -> str | None:
        """How to get an embedded run moving. A paused run gets no hint, since serving it would not be enough."""
        if not target.embedded or self.status.state in FINISHED or self.waits_for(Reason.PAUSED):
            return None
        return target.serving_hint(self.status.id)

    def tallies(self) -> list[Tally]:
        found: dict[str, Tally] = {}
        held = {wait.node for wait in self.status.waiting}
        for node in self.nodes:
            if node.kind in ("apply", "each", "poll", "first", "emit") and node.state != "failed":
                continue
            name = f"{node.kind} {node.action}" if node.kind in ("undo", "merge") else node.action
            tally = found.get(name) or found.setdefault(name, Tally(one_line(name)))
            passing = node.state == "waiting" and node.id not in held  # such as a cache miss on its way to a queue
            tally.states["cached" if node.cached else "queued" if passing else node.state] += 1
            tally.answered += ANSWERED in node.notes
            if node.state == "running" and node.progress and node.progress[1]:
                tally.partly += min(node.progress[0] / node.progress[1], 1)
            if node.failure and node.state in ("queued", "running", "waiting"):
                tally.retrying = node.failure
        for name, state, count in self.unopened:
            found.setdefault(name, Tally(one_line(name))).states[state] += count
        return list(found.values())

    def counts(self) -> str:
        text = work_counts(self.nodes)
        for node in self.nodes:
            if node.kind == "each" and node.state != "succeeded" and node.progress:
                text += ", {:,} of {:,} items done".format(*node.progress)
                break
        return text + (f" in round {self.status.round:,}" if self.status.round > 1 else "")

    def summary(self, retried_at: datetime | None = None) -> str:
        status, took = self.status, between(self.status.created, self.status.ended)
        if retried_at and status.ended and status.ended >= retried_at:
            outcome = "was cancelled" if status.state == "cancelled" else status.state
            return f"Run {status.id} {outcome} {between(retried_at, status.ended)} after the retry: {self.counts()}."
        ending = {"succeeded": "succeeded in", "failed": "failed after"}.get(status.state, "was cancelled after")
        return f"Run {status.id} {ending} {took}: {self.counts()}."

    def waits(self, target: Target) -> list[str]:
        """A line for each, and under it the command that ends it. The legs of a fan that wait alike share one."""
        waits = wait_text.held([self.status, *self.children])
        if target.embedded:  # The command that serves the store will be its worker and its scheduler.
            waits = [each for each in waits if not _only_unserved(each, target)]
        lines = list(dict.fromkeys(self._wait(each, target) for each in waits[: _MOST_WAITS + 1]))
        return [*lines[:_MOST_WAITS], "Waiting for more: `status --json` lists all."] if lines[_MOST_WAITS:] else lines

    def failure(self, target: Target) -> Iterator[str]:
        status, failure = self.status, self.status.failure
        if failure and status.state == "cancelled" and is_unknown(failure):
            yield f"{failure.message} [{failure.code}]" if self.unsettled else failure.message
            yield from [self.way_on(target)] if self.unsettled else ()
        if failure is None or status.state != "failed":
            return
        yield f"Failed at {failure.node} [{failure.code}]" if failure.node else f"Failed [{failure.code}]"
        if "child" in failure.data:
            yield f"in child run {failure.data['child']}, at {failure.data.get('child_node') or 'its start'}"
        if failure.type == "HeadraceError" and not failure.node:
            yield failure.message
        else:
            if failure.traceback:
                yield failure.traceback.rstrip()
            if not failure.traceback or failure.message not in failure.traceback:
                yield f"{failure.type}: {failure.message}" if failure.type else failure.message
        if failure.node or self.unsettled:
            yield "\n" + self.way_on(target)

    def way_on(self, target: Target) -> str:
        """What to do about a failed run, or an unknown outcome."""
        if self.unsettled:
            settle = target.command("settle", *self.unsettled[0])
            return f"Find out what happened, then record it: {settle} --result VALUE (or --error TEXT)"
        if self.status.successor:
            return f"Its messages went to a successor: {target.command('status', self.status.successor)}"
        return self._how_to_retry(target) + (f"\n{self.kept.warning(target.command)}" if self.kept else "")

    def _how_to_retry(self, target: Target) -> str:
        retry = target.command("retry", self.status.id, "--wait")
        if not self.may_replan:
            return f"To run it again: {retry}"
        is_action = any(node.kind == "call" and node.action == self.status.flow for node in self.nodes)
        edited = "the action's options" if is_action else "the flow itself"
        advice = f"If you have edited {edited}, add --replan."
        if self.has_effects:
            advice = (
                f"If you have edited {edited}, first run `{target.command('check')}`. It says if a replan would put an "
                "effect at risk, and so be refused. If not, add --replan."
            )
        return f"To go on from there: {retry}\n{advice}"

    def _wait(self, held: wait_text.Held, target: Target) -> str:
        run, wait = held
        text = ("Waiting " if run is self.status else f"Child run {run.id} is waiting ") + wait_text.phrase(wait)
        if wait.fails_at:
            taker = "a scheduler" if wait.reason == Reason.FLOW else "a worker"
            when = f"at {local_time(wait.until)}" if wait.until else "now"
            offer = "" if wait.reason == Reason.FLOW else f"It is offered again {when}. "
            outlook = f"{offer}Unless {taker} takes it, it fails at about {local_time(wait.fails_at)}."
            return "\n  ".join(map(one_line, filter(None, [text, wait.misfit, outlook])))
        text += f", until {local_time(wait.until)}" if wait.until else ""
        text += " (the last attempt)" if wait.attempts_left == 1 else ""
        text += f": {wait.prompt}" if wait.prompt else ""
        if wait.answered:
            return f"{one_line(text)}\n  An answer is stored, and the next scheduler will act on it."
        if wait.reason == Reason.FLOW and self.coverage and (why := self.coverage.why_waiting(wait.name)):
            return f"{one_line(text)}\n  {one_line(why)}"
        if not (words := wait_text.remedy(run, wait)):
            return one_line(text)
        command = target.command(*words, *["--wait"] * (target.embedded and words[0] in ("resume", "retry")))
        command += wait_text.placeholder(wait)
        if words[0] == "retry" and run.state == "running":
            command = f"{command}  # A running call that isn't sealed must end first."
        return "\n  ".join(map(one_line, filter(None, [text, self._advice(held), command])))

    def _advice(self, held: wait_text.Held) -> str:
        run, wait = held
        if advice := wait_text.advice(run, wait):
            return advice
        if wait.reason == Reason.ACTION and wait.queue in self.actors_only and not names.is_actor(wait.name):
            return "That queue has only Dramatiq's own workers, which don't run actions. Start this too:"
        if wait.reason == Reason.FLOW and self.hazards:
            return f"Without --allow-volatile, services refuse this store, since it may lose runs. {self.hazards}"
        if wait.reason == Reason.PLAN_DRIFT and run is self.status:
            notes = (note for node in self.nodes if node.id == wait.node for note in node.notes)
            if any(REPLAYED in note for note in notes):
                return "Guard the change with hr.patched, which keeps the run's answers and results. Or replan:"
        return ""


def arguments_text(arguments: dict[str, object]) -> str:
    given = (f"{name}={shortened(json.dumps(value, ensure_ascii=False), 80)}" for name, value in arguments.items())
    return shortened(" ".join(given), 400)


def failed_calls(failed: dict[str, dict[str, object]], of_run: dict[str, object]) -> str:
    """A table of what each was given. It leaves out those that had no arguments, or just the run's own."""
    rows = [(node, arguments_text(each)) for node, each in failed.items() if each and each != of_run]
    return table(("failed node", "given"), rows) if rows else ""


def _actors_only(connection: Connection, runs: list[Status]) -> frozenset[str]:
    workers = [each for each in fleet_status.processes(connection) if each.role == "worker"]
    queues = {wait.queue for run in runs for wait in run.waiting if wait.reason == Reason.ACTION}
    serving = {queue: [each for each in workers if {queue, "*"} & {*each.queues}] for queue in queues}
    return frozenset(queue for queue, some in serving.items() if some and all(each.is_dramatiqs for each in some))


def _only_unserved(held: wait_text.Held, target: Target) -> bool:
    app, wait = target.app, held.wait
    if wait.reason == Reason.ACTION:
        return not app or bool((action := app.actions.get(wait.name)) and action.implementation)
    return wait.reason == Reason.FLOW and (not app or bool(app.find(wait.name)))
