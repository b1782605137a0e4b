"""What a run waits for and what gets it going, in the words that the command line and the dashboard share."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from headrace.runs.masked import MaskedRun
from headrace.runs.schema_outline import outline
from headrace.runs.status import EARLIER_CALL, FITTING_CODE, HANDED_BACK, OLD_CODE, Status, Waiting
from headrace.store.connection import Connection
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import DEFAULT_QUEUE
from headrace_core.records import Reason

_MOST_CHILDREN = 3
_DEEPEST = 3
_PHRASES = {
    Reason.APPROVAL: "for approval of its plan",
    Reason.PAUSED: "to be resumed",
    Reason.QUEUE: "for the queue {0.queue} to be resumed",
    Reason.PLAN_DRIFT: "for the code that it was planned with",
    Reason.FLOW: "for a scheduler that has the flow {0.name}",
    Reason.PERSON: "for an answer to {0.name}",
    Reason.ACTION: "for a worker that has {0.name} on the queue {0.queue}",
    Reason.SIGNAL: "for the signal {0.name}",
    Reason.MESSAGE: "for a message {0.name}",
    Reason.ROOM: "for room in the store",
    Reason.CHILD: "for the child run {0.name}",
    Reason.KEY: "for the run {0.name} to give up their key",
    Reason.LIMIT: "for the limit {0.name}",
    Reason.LOCK: "for another node that is computing the same {0.name}",
    Reason.TIMER: "for a timer",
}
"""In order of urgency: the waits that need a person come first."""
_URGENCY = {reason: place for place, reason in enumerate(_PHRASES)}


class Held(NamedTuple):
    """A wait, with the run that has it."""

    run: Status
    wait: Waiting


def phrase(wait: Waiting) -> str:
    """What follows the word "waiting"."""
    if (wait.reason, wait.name) == (Reason.TIMER, "retry"):
        return f"to retry {wait.node.removeprefix('root.')}"
    if (wait.reason, wait.name) == (Reason.TIMER, HANDED_BACK):
        return f"for other code: {wait.node.removeprefix('root.')} was handed back by a process that it doesn't fit"
    if wait.reason == Reason.FLOW and wait.misfit:
        return f"for a scheduler whose flow {wait.name} takes its arguments"
    if (wait.reason, wait.name) == (Reason.TIMER, "debounce"):
        return "for its starts to stop"
    if (wait.reason, wait.name) == (Reason.PLAN_DRIFT, EARLIER_CALL):
        return "for code that repeats a call whose effect stands"
    detail = " ".join(filter(None, [wait.bound, wait.key and f"for the key {wait.key!r}"]))
    return _PHRASES[wait.reason].format(wait) + (detail and f" ({detail})")


def by_urgency(waits: Iterable[Waiting]) -> list[Waiting]:
    return sorted(waits, key=lambda wait: _URGENCY[wait.reason])


def in_brief(waits: Iterable[Waiting]) -> str:
    first, *others = dict.fromkeys(map(phrase, by_urgency(waits))) or [""]
    return f"{first}, and {len(others):,} more" if others else first


def remedy(run: Status, wait: Waiting) -> list[str]:
    """The words after `headrace` in the command that ends a wait. There are none if it ends by itself."""
    match wait.reason:
        case Reason.PERSON:
            return ["answer", run.id, wait.question]
        case Reason.SIGNAL:
            shared = sum(other.name == wait.name for other in run.waiting) > 1
            return ["signal", run.id, wait.node if shared else wait.name]
        case Reason.MESSAGE:
            return ["send", run.id, wait.name]
        case Reason.APPROVAL:
            return ["approve", run.id, wait.name]
        case Reason.PAUSED:
            return ["resume", run.id]
        case Reason.QUEUE:
            return ["resume", "--queue", wait.queue]
        case Reason.PLAN_DRIFT:
            return ["cancel", run.id] if _drifts_for(run, OLD_CODE, FITTING_CODE) else ["retry", run.id, "--replan"]
    return service(wait)


def placeholder(wait: Waiting) -> str:
    """What stands for the value at the end of the `remedy`, if it takes one."""
    if wait.schema is None and wait.reason is not Reason.MESSAGE:
        return ""
    if (schema := wait.schema or {}).get("type") == "boolean":
        return " yes|no"
    return " " + shlex.quote(outline(schema) or "VALUE")  # A shell must run none of the flow's text.


def advice(run: Status, wait: Waiting) -> str:
    """What a person must know before using the `remedy`."""
    if wait.reason != Reason.PLAN_DRIFT:
        return ""
    if _drifts_for(run, FITTING_CODE):
        return (
            "A replan would be refused. Deploy the old code, or code that mends what the node's note says, "
            "and the run goes on by itself. Or cancel it:"
        )
    if _drifts_for(run, OLD_CODE):
        return "A replan would be refused. Guard the change with hr.patched, deploy the old code, or cancel the run:"
    return "Cancel the run, or deploy code that makes that call again, and then:" if wait.name == EARLIER_CALL else ""


def _drifts_for(run: Status, *names: str) -> bool:
    return any(wait.reason == Reason.PLAN_DRIFT and wait.name in names for wait in run.waiting)


def service(wait: Waiting) -> list[str]:
    """The words of the command that starts the missing worker or scheduler, if that is what the run waits for."""
    if wait.reason == Reason.ACTION:
        return ["worker"] if wait.queue == DEFAULT_QUEUE else ["worker", "--queue", wait.queue]
    return ["scheduler"] if wait.reason == Reason.FLOW else []


def children(connection: Connection, run: Status, depth: int = _DEEPEST) -> Iterator[Status]:
    """The first few runs that a run waits for, each followed by those that it waits for in turn."""
    for wait in islice((wait for wait in run.waiting if wait.reason == Reason.CHILD), _MOST_CHILDREN if depth else 0):
        with suppress(HeadraceError):  # it has expired, or the store is away: the parent's own wait is still shown
            yield (child := MaskedRun.of(connection, wait.name).status())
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
