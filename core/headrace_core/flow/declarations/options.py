"""The keyword options of declarations and calls, as types, and the checks of those that several share."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.checks import Duration
from headrace_core.flow.declarations.flow_control import Debounce, Unique
from headrace_core.flow.declarations.policies import Cache, Limit, Retry
from headrace_core.flow.declarations.task_queue_hints import OPTION_HINTS
from headrace_core.flow.graph import Files, Tier
from headrace_core.plan import Effects
from headrace_core.plan.files.filesets import NO_EFFECTS, Declared, checked_effects
from headrace_core.plan.model.drafts import CONFLICT_STRATEGIES, RUNTIME_STRATEGIES


class FileOptions(TypedDict, total=False):
    reads: Declared | Sequence[Declared]
    writes: Declared | Sequence[Declared]
    removes: str | Sequence[str]
    boundary: Literal["hard", "expected"]
    conflict: Literal["serialize", "lane", "fail"]
    runtime: Literal["delay-rebase", "stop-merge"]


class _AttemptOptions(FileOptions, total=False):
    priority: int
    queue: str
    retry: Retry | None
    timeout: Duration | None


class CallOptions(_AttemptOptions, total=False):
    id: str


class FlowCallOptions(FileOptions, total=False):
    id: str
    priority: int


class QueueOptions(_AttemptOptions, total=False):
    version: str | int
    tier: Tier
    cache: Cache | bool
    nondeterministic: bool
    limit: Limit | Sequence[Limit] | None
    kind: Literal["step", "agent"]
    capabilities: Collection[str]
    retention: Duration | None


class ActionOptions(QueueOptions, total=False):
    name: str
    idempotency_key: Callable[..., object] | bool | None
    unique: Unique | None
    debounce: Debounce | None


class FlowOptions(TypedDict, total=False):
    name: str
    idempotency_key: Callable[..., object] | None
    max_rounds: int | None
    deadline: Duration | None
    placement: str | None
    keep_going: bool
    retention: Duration | None
    unique: Unique | None
    debounce: Debounce | None


_FILE_OPTIONS = frozenset(FileOptions.__annotations__)


def check_names(options: Mapping[str, object], known: type) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        name, listed = min(unknown), ", ".join(sorted(known.__annotations__))
        fix = OPTION_HINTS.get(name, f"There are: {listed}.")
        raise HeadraceError("invalid_declaration", f"There is no option `{name}` here. {fix}")


def simple_name(option: str, value: object) -> str:
    """Check the name of an app or a queue, which becomes part of the store's own names."""
    if not isinstance(value, str) or not re.fullmatch(r"[\w.-]{1,100}", value):
        raise checks.invalid(option, value, "1 to 100 letters, digits, dots, dashes or underscores")
    return value


def declared_files(options: Mapping[str, Any]) -> Files | None:
    if _FILE_OPTIONS.isdisjoint(options):
        return None
    lists = (options.get(name, ()) for name in ("reads", "writes", "removes"))
    files = Files(
        checked_effects(Effects(*lists, options.get("boundary", "hard"))),  # type: ignore[call-arg]
        checks.choice("conflict", options.get("conflict", "serialize"), CONFLICT_STRATEGIES),
        checks.choice("runtime", options.get("runtime", "delay-rebase"), RUNTIME_STRATEGIES),
    )
    return None if files.effects == NO_EFFECTS else files


def explicit_id(options: Mapping[str, Any]) -> str | None:
    return checks.label("id", options["id"]) if "id" in options else None


def stated_retention(options: Mapping[str, Any]) -> float | None:
    given = options.get("retention")
    return None if given is None else checks.seconds("retention", given, zero=True)


def stated_priority(options: Mapping[str, Any]) -> int | None:
    return checks.checked_priority(options["priority"]) if "priority" in options else None
