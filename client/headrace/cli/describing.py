"""A run in words: what its actions have done, what it waits for, and why it failed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from headrace.cli.output import between, local_time, one_line
from headrace.cli.target import Target
from headrace.link import Link
from headrace.snapshot import Snapshot
from headrace.views import NodeStatus, Status, Waiting
from headrace_core.errors import Failure

_MOST_WAITS = 5
_WORK = ("call", "undo", "merge")
_URGENCY = ("failed", "running", "queued", "waiting", "pending", "cancelled", "succeeded", "cached", "skipped")
_WAITS = {
    "action": "a worker that has the action {}",
    "flow": "a scheduler that has the flow {}",
    "child": "the child run {}",
    "limit": "the limit {}",
    "lock": "another run that is computing the same {}",
    "signal": "the signal {}",
    "person": "an answer to {}",
    "approval": "approval of its plan",
    "paused": "someone to resume it",
    "plan_drift": "the code that it was planned with",
    "timer": "a timer",
}


@dataclass
class Tally:
    """The nodes of one action, wait or child flow."""

    name: str
    states: Counter[str] = field(default_factory=Counter)
    """With "cached" apart from "succeeded"."""
    partly: float = 0
    """The sum of the fractions that its running nodes have reported."""
    retrying: Failure | None = None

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
        states = [state for state in ("running", "waiting", "cached", "failed", "cancelled") if self.states[state]]
        parts = [f"{self.states[state]:,} {state}" if self.total > 1 else state for state in states]
        parts += [f"{self.partly:.0%}"] if self.partly and self.total == 1 else []
        parts += [one_line(f"retrying after {self.retrying.type or self.retrying.code}")] if self.retrying else []
        return ", ".join(parts) if self.total else "skipped"


@dataclass(frozen=True)
class View:
    status: Status
    nodes: list[NodeStatus]

    @staticmethod
    def of(link: Link, run: str) -> "View":
        snapshot = Snapshot(link, run)
        return View(snapshot.status(), snapshot.nodes())

    def tallies(self) -> list[Tally]:
        found: dict[str, Tally] = {}
        held = {wait.node for wait in self.status.waiting}
        for node in self.nodes:
            if node.kind in ("apply", "each", "poll") and node.state != "failed":
                continue
            name = f"{node.kind} {node.action}" if node.kind in ("undo", "merge") else node.action
            tally = found.get(name) or found.setdefault(name, Tally(one_line(name)))
            passing = node.state == "waiting" and node.id not in held  # such as a cache miss on its way to a queue
            tally.states["cached" if node.cached else "queued" if passing else node.state] += 1
            if node.state == "running" and node.progress and node.progress[1]:
                tally.partly += min(node.progress[0] / node.progress[1], 1)
            if node.failure and node.state in ("queued", "running", "waiting"):
                tally.retrying = node.failure
        return list(found.values())

    def counts(self) -> str:
        work = Counter("cached" if node.cached else node.state for node in self.nodes if node.kind in _WORK)
        text = f"{work['succeeded']:,} computed, {work['cached']:,} cached"
        text += f", {work['failed']:,} failed" if work["failed"] else ""
        return text + (f" in round {self.status.round:,}" if self.status.round > 1 else "")

    def summary(self) -> str:
        status, took = self.status, between(self.status.created, self.status.ended)
        ending = {"succeeded": "succeeded in", "failed": "failed after"}.get(status.state, "was cancelled after")
        return f"Run {status.id} {ending} {took}: {self.counts()}."

    def waits(self, target: Target) -> list[str]:
        """A line for each, and under it the command that ends it. The legs of a fan that wait alike share one."""
        lines = list(dict.fromkeys(self._wait(wait, target) for wait in self._distinct_waits()[: _MOST_WAITS + 1]))
        return [*lines[:_MOST_WAITS], "Waiting for more: `status --json` lists all."] if lines[_MOST_WAITS:] else lines

    def failure(self, target: Target) -> Iterator[str]:
        status, failure = self.status, self.status.failure
        if failure is None or status.state != "failed":
            return
        yield f"Failed at {failure.node} [{failure.code}]" if failure.node else f"Failed [{failure.code}]"
        if "child" in failure.data:
            yield f"in child run {failure.data['child']}, at {failure.data.get('child_node') or 'its start'}"
        if failure.traceback:
            yield failure.traceback.rstrip()
        if not failure.traceback or failure.message not in failure.traceback:
            yield f"{failure.type}: {failure.message}" if failure.type else failure.message
        if failure.code == "outcome_unknown":
            settle = target.command("settle", status.id, failure.node)
            yield f"\nFind out what happened, then record it: {settle} --result VALUE (or --error TEXT)"
        elif failure.node:
            yield f"\nTo go on from there: {target.command('retry', status.id, '--wait')}"

    def _distinct_waits(self) -> list[Waiting]:
        """Those that need a person come first."""
        distinct = {(wait.reason, wait.name, wait.token): wait for wait in self.status.waiting}
        return sorted(distinct.values(), key=lambda wait: wait.reason in ("timer", "lock", "limit", "child"))

    def _wait(self, wait: Waiting, target: Target) -> str:
        run = self.status.id
        text = "Waiting for " + _WAITS.get(wait.reason, wait.reason).format(wait.name)
        text += f", until {local_time(wait.until)}" if wait.until else ""
        text += f": {wait.prompt}" if wait.prompt else ""
        shared = sum(other.name == wait.name for other in self.status.waiting) > 1
        address = wait.node if shared else wait.name
        value = ["yes|no" if (wait.schema or {}).get("type") == "boolean" else "VALUE"] * (wait.schema is not None)
        remedy = {
            "person": " ".join([target.command("answer", run, address), *value]),
            "signal": " ".join([target.command("signal", run, address), *value]),
            "approval": target.command("approve", run, wait.name),
            "paused": target.command("resume", run),
            "plan_drift": target.command("retry", run, "--replan"),
        }.get(wait.reason)
        return one_line(text) + (f"\n  {one_line(remedy)}" if remedy else "")
