"""What `with_options` takes, and the checked form in which a client keeps it."""

import enum
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Literal, TypedDict

from headrace_core.failures import bounded_text
from headrace_core.flow import checks
from headrace_core.flow.declarations.options import check_names, simple_name
from headrace_core.messages import Author, Submission
from headrace_core.turns import MAX_WEIGHT

_LONGEST_NOTE = 2000


class _RunId(enum.Enum):
    DERIVED = "derived"


DERIVED: Literal[_RunId.DERIVED] = _RunId.DERIVED
"""As a `run_id`, makes the id a hash of the flow and its arguments, so that the same start joins the same run."""


class StartOptions(TypedDict, total=False):
    """What `with_options` takes, on a client, a flow or an action."""

    run_id: str | _RunId | None
    """The run's id, or `hr.DERIVED`. Starting an id again joins its run. By default each start gets a new id."""
    priority: int
    """The priority of the nodes that have none of their own. Higher runs first. By default 0."""
    delay: checks.Duration
    """How long the run waits before it begins. By default 0."""
    at: datetime | None
    """When the run begins, in place of `delay`. It needs a zone, and a time in the past means now."""
    deadline: checks.Duration | None
    """How long the run may take, from when it begins. By default the flow's `deadline`."""
    approval: bool
    """If true, nothing starts until someone approves the run's plan."""
    workspace: str | os.PathLike[str] | None
    """The folder from which the run's files are uploaded."""
    tags: str | Iterable[str]
    """Labels by which to list and steer the run."""
    message_id: str | None
    """An id for the message of `client.send`, which makes that send safe to repeat."""
    queue: str | None
    """The queue to use in place of a started action's own `queue`, or of a flow's `placement`."""
    tenant: str | None
    """The customer that the run is for. Tenants take turns, so one tenant's backlog doesn't hold up the others."""
    weight: int
    """How many tasks the tenant gets in each turn, from 1 to 100. By default 1."""
    by: str | None
    """Who acts, for `Run.events`. It goes with steering as well as with starts."""
    note: str | None
    """Why they act, in up to 2,000 characters. It is recorded beside `by`."""


@dataclass(frozen=True)
class Options:
    run_id: str | _RunId | None = None
    priority: int = 0
    delay: float = 0
    at: datetime | None = None
    deadline: float | None = None
    approval: bool = False
    workspace: Path | None = None
    tags: tuple[str, ...] = ()
    queue: str | None = None
    tenant: str | None = None
    weight: int = 1
    message_id: str | None = None
    by: str | None = None
    note: str | None = None
    compared: dict[str, object] | None = None
    """For a start inside an action: what stands for its arguments, if those differ from attempt to attempt."""
    given: frozenset[str] = frozenset()
    """The names of those that were given, even if as their defaults."""

    @cached_property
    def author(self) -> Author | None:
        return Author(self.by or "", self.note or "") if self.by or self.note else None

    @cached_property
    def is_express(self) -> bool:
        return self.priority > 0 or self.tenant is not None

    @property
    def distinction(self) -> str:
        """For a start inside an action: the options that make it another start, or nothing if it has none of them."""
        chosen = self.queue, self.tenant, self.approval
        return f"\n{chosen!a}" if any(chosen) else ""

    @cached_property
    def blank_submission(self) -> Submission:
        """What all the runs that are started with these options have in common. Each start fills in a copy."""
        return Submission(
            "",
            b"",
            "",
            b"",
            priority=self.priority,
            delay=self.delay,
            deadline=self.deadline,
            approval=self.approval,
            tags=self.tags,
            at=self.at.timestamp() if self.at else 0,
            queue=self.queue or "",
            tenant=self.tenant or "",
            weight=self.weight,
            author=self.author,
        )

    def updated(self, changes: StartOptions) -> "Options":
        check_names(changes, StartOptions)
        if changes.get("delay") and changes.get("at") is not None:
            raise checks.invalid("at", changes["at"], "left out when `delay` is given", "invalid_deadline")
        if "tenant" in changes:  # a weight belongs to the tenant that it was given with
            changes = {"weight": 1, **changes}
        retimed = changes.get("delay") or changes.get("at") is not None
        new = replace(replace(self, delay=0, at=None) if retimed else self, **changes)  # type: ignore[arg-type]
        return Options(
            new.run_id if new.run_id in (None, DERIVED) else checks.label("run_id", new.run_id),
            checks.checked_priority(new.priority),
            checks.seconds("delay", new.delay or 0, zero=True),
            None if new.at is None else checks.moment("at", new.at),
            checks.optional_seconds("deadline", new.deadline),
            bool(new.approval),
            None if new.workspace is None else Path(new.workspace).absolute(),
            checks.labels("tags", new.tags or ()),
            None if new.queue is None else simple_name("queue", new.queue),
            None if new.tenant is None else checks.label("tenant", new.tenant),
            _checked_weight(new.weight, new.tenant),
            message_id=new.message_id,
            by=None if new.by is None else checks.label("by", new.by),
            note=_checked_note(new.note),
            given=self.given.union(changes),
        )


def _checked_note(note: object) -> str | None:
    if note is not None and (not isinstance(note, str) or len(note) > _LONGEST_NOTE):
        raise checks.invalid("note", str(note)[:40], f"text of up to {_LONGEST_NOTE:,} characters")
    return bounded_text(note) if note else None


def _checked_weight(weight: object, tenant: str | None) -> int:
    if type(weight) is not int or not 1 <= weight <= MAX_WEIGHT:
        raise checks.invalid("weight", weight, f"a whole number from 1 to {MAX_WEIGHT}")
    if weight != 1 and tenant is None:
        raise checks.invalid("weight", weight, "given with a `tenant`, whose share it is")
    return weight
