"""The keyword options of declarations and calls, as types, and the checks of those that several share."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Literal, NoReturn, TypedDict

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.checks import Duration
from headrace_core.flow.declarations.keying import Debounce, Unique
from headrace_core.flow.declarations.policies import Cache, Limit, Retry
from headrace_core.flow.declarations.task_queue_hints import OPTION_HINTS
from headrace_core.flow.graph import Files, Tier
from headrace_core.plan import Effects
from headrace_core.plan.files.filesets import NO_EFFECTS, Declared, checked_effects
from headrace_core.plan.model.drafts import CONFLICT_STRATEGIES, RUNTIME_STRATEGIES


class FileOptions(TypedDict, total=False):
    """The files of the run's workspace that a call reads and changes."""

    reads: Declared | Sequence[Declared]
    """The files to put in the attempt's folder: paths, `Glob`s or `Filegroup`s."""
    writes: Declared | Sequence[Declared]
    """The files to keep from that folder: paths, `Glob`s, `Tree`s or `Filegroup`s."""
    removes: str | Sequence[str]
    """The paths that the call deletes."""
    boundary: Literal["hard", "expected"]
    """Whether straying from the declared files fails the node ("hard", the default) or is only noted ("expected")."""
    conflict: Literal["serialize", "lane", "fail"]
    """What happens when two calls that nothing orders write one path.

    They take turns ("serialize", the default), they both run ("lane"), or the plan is refused ("fail").
    """
    runtime: Literal["delay-rebase", "stop-merge"]
    """What happens when two lanes change one path.

    The later one runs again ("delay-rebase", the default), or its `@action.merge` joins the two ("stop-merge").
    """


class _AttemptOptions(FileOptions, total=False):
    priority: int
    """Higher runs first. By default it is that of the enclosing `hr.priority` block or flow call, or else the run's."""
    queue: str
    """The queue whose workers run it. By default the flow's `placement`."""
    retry: Retry | None
    """When to try again after a failure. By default there is one attempt. Only a declaration may set `Retry.delay`."""
    timeout: Duration | None
    """How long one attempt may take. By default there is no limit."""


class CallOptions(_AttemptOptions, total=False):
    """What `action.options` takes: `id`, and an action's `priority`, `queue`, `retry`, `timeout` and files."""

    id: str
    """The last part of the node's id. By default the action's name, with a count from its second use."""


class FlowCallOptions(FileOptions, total=False):
    """What `flow.options` takes. Before `child`, it also takes an action's file options."""

    id: str
    """The last part of the call's id. By default the flow's name."""
    priority: int
    """The priority of the flow's nodes that state none."""


class QueueOptions(_AttemptOptions, total=False):
    version: str | int
    """A part of the cache key. Change it to stop using earlier results."""
    tier: Tier
    """What may be done about an attempt whose effect is in doubt.

    A "sealed" action, the default, is safe to run again. A "compensable" one may run again, and has an undo. An
    "irreversible" one runs again only if it has an `idempotency_key`, or has raised `NoEffect`.
    """
    cache: Cache | bool
    """`True` or a `Cache`, to reuse a result while the code and the inputs are the same. Only for sealed actions."""
    nondeterministic: bool
    """Says that one cache key may give different results. The first result stays."""
    limit: Limit | Sequence[Limit] | None
    """Bounds on its attempts across the whole fleet."""
    kind: Literal["step", "agent"]
    """"step" by default. An "agent" also counts against the app's `max_agents`."""
    capabilities: Collection[str]
    """Labels that are hashed into its keys and shown in plans. Nothing enforces them."""
    retention: Duration | None
    """How long its own runs stay once they have succeeded. It may be 0. By default the app's `retention`."""


class ActionOptions(QueueOptions, total=False):
    """What `@app.action` and `@app.declare` take.

    A function of the arguments, such as a key function, either names those that it wants or takes them all in order.
    """

    name: str
    """The name by which runs and workers know it. By default the function's."""
    idempotency_key: Callable[..., object] | bool | None
    """A function of the arguments that returns `Context.idempotency_key`, or `True` for one key for each node.

    Declaring it says that the action hands that key to the system that it changes, so that a repeat is safe.
    """
    unique: Unique | None
    """Allows one unfinished run for each key. A call in a flow's body is then a child run."""
    debounce: Debounce | None
    """Makes a burst of starts one run. A call in a flow's body is then a child run."""


class FlowOptions(TypedDict, total=False):
    """What `@app.flow` takes."""

    name: str
    """The name by which runs and schedulers know it. By default the function's."""
    idempotency_key: Callable[..., object] | None
    """A function of the arguments, from which the run's id is made. Starts with one key join one run."""
    max_rounds: int | None
    """How many rounds a run may have in all. By default there is no limit."""
    deadline: Duration | None
    """How long a run may take. By default there is no limit."""
    placement: str | None
    """The queue of the actions that name none. By default "default"."""
    keep_going: bool
    """If true, work that doesn't depend on a failed node goes on after the failure."""
    retention: Duration | None
    """How long its runs stay once they have succeeded. It may be 0. By default the app's `retention`."""
    unique: Unique | None
    """Allows one unfinished run for each key."""
    debounce: Debounce | None
    """Makes a burst of starts one run."""
    keep_key_after_failure: Duration | None
    """Under `client.send`, how long a failed run keeps its key and collects messages, so that a retry can go on.

    By default it does so only after an unknown outcome, which always gets at least an hour.
    """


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


@lru_cache(maxsize=1024)
def refused_starts(name: str) -> dict[str, Callable[..., NoReturn]]:
    """The methods that `name.options(...)` gets only to say that `with_options` was meant."""

    def refuse(method: str, /, *_: object, **__: object) -> NoReturn:
        message = (
            f"`{name}.options(...)` is for a call in a flow's body, and can't `{method}` a run. "
            f"Write `{name}.with_options(...).{method}(...)`, which takes `priority`, `queue`, `delay` and more."
        )
        raise HeadraceError("outside_flow", message)

    return {method: partial(refuse, method) for method in ("start", "astart")}
