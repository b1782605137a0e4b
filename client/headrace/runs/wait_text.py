"""What a run waits for and what gets it going, in the words that the command line and the dashboard share."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from headrace.runs.masked import MaskedRun
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import Status, Waiting
from headrace.store.connection import Connection
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import DEFAULT_QUEUE

_MOST_CHILDREN = 3
_DEEPEST = 3
_PHRASES = {
    "approval": "for approval of its plan",
    "paused": "to be resumed",
    "plan_drift": "for the code that it was planned with",
    "flow": "for a scheduler that has the flow {0.name}",
    "person": "for an answer to {0.name}",
    "action": "for a worker that has {0.name} on the queue {0.queue}",
    "signal": "for the signal {0.name}",
    "room": "for room in the store",
    "child": "for the child run {0.name}",
    "limit": "for the limit {0.name}",
    "lock": "for another node that is computing the same {0.name}",
    "timer": "for a timer",
}
"""Those that need a person come first."""
_URGENCY = {reason: place for place, reason in enumerate(_PHRASES)}


class Held(NamedTuple):
    """A wait, with the run that has it."""

    run: Status
    wait: Waiting


def phrase(wait: Waiting) -> str:
    """What follows the word "waiting"."""
    if (wait.reason, wait.name) == ("timer", "retry"):
        return f"to retry {wait.node.removeprefix('root.')}"
    detail = " ".join(filter(None, [wait.bound, wait.key and f"for the key {wait.key!r}"]))
    return _PHRASES.get(wait.reason, "for {0.reason}").format(wait) + (detail and f" ({detail})")


def by_urgency(waits: Iterable[Waiting]) -> list[Waiting]:
    return sorted(waits, key=lambda wait: _URGENCY.get(wait.reason, len(_URGENCY)))


def in_brief(waits: Iterable[Waiting]) -> str:
    first, *others = dict.fromkeys(map(phrase, by_urgency(waits))) or [""]
    return f"{first}, and {len(others):,} more" if others else first


def remedy(run: Status, wait: Waiting) -> list[str]:
    """The words after `headrace` in the command that ends a wait. There are none if it ends by itself."""
    match wait.reason:
        case "person" | "signal":
            shared = sum(other.name == wait.name for other in run.waiting) > 1
            verb = "answer" if wait.reason == "person" else "signal"
            return [verb, run.id, wait.node if shared else wait.name]
        case "approval":
            return ["approve", run.id, wait.name]
        case "paused":
            return ["resume", run.id]
        case "plan_drift":
            return ["retry", run.id, "--replan"]
    return service(wait)


def service(wait: Waiting) -> list[str]:
    """As `remedy`, for a wait that only a new process can end."""
    if wait.reason == "action":
        return ["worker"] if wait.queue == DEFAULT_QUEUE else ["worker", "--queue", wait.queue]
    return ["scheduler"] if wait.reason == "flow" else []


def children(connection: Connection, run: Status, depth: int = _DEEPEST) -> Iterator[Status]:
    """The first few runs that a run waits for, each followed by those that it waits for in turn."""
    for wait in islice((wait for wait in run.waiting if wait.reason == "child"), _MOST_CHILDREN if depth else 0):
        with suppress(HeadraceError):  # it has expired, or the store is away: the parent's own wait is still shown
            yield (child := MaskedRun(connection, Snapshot(connection, wait.name)).status())
            yield from children(connection, child, depth - 1)


def held(runs: Iterable[Status]) -> list[Held]:
    """Run by run, the most urgent first. The legs of a fan that wait alike count once."""
    return [
        Held(run, wait)
        for run in runs
        for wait in by_urgency(
            {(wait.reason, wait.name, wait.key, wait.queue, wait.token): wait for wait in run.waiting}.values()
        )
    ]
