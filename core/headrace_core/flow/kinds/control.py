"""What a body computes, decides, repeats and orders with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import CellType, FunctionType, MethodType
from typing import Any, Literal, ParamSpec, TypeVar, TypeVarTuple, cast, get_origin, overload

from headrace_core.errors import Failure, HeadraceError
from headrace_core.fingerprint import captures, code_identity
from headrace_core.flow import checks
from headrace_core.flow.body.builder import Builder, active_builder
from headrace_core.flow.body.planned import Planned, Source, is_planned, refuse, refuse_capture
from headrace_core.flow.graph import Apply, Arm, Each, GraphNode, Guard, Item, Join, Poll, Rescue, Use, Wait
from headrace_core.flow.signature import resolved
from headrace_core.flow.timing import poll_wait
from headrace_core.plan.files.filesets import Glob, checked_entry
from headrace_core.values import field_type

T = TypeVar("T")
U = TypeVar("U")
P = ParamSpec("P")
Ts = TypeVarTuple("Ts")

MAX_POLL_ATTEMPTS = 10_000


# The first form infers a lambda's parameters, and picks among the overloads of a function such as `sum`.
@overload
def apply(fn: Callable[[*Ts], T], /, *values: *Ts) -> T: ...
@overload
def apply(fn: Callable[P, T], /, *values: P.args, **keywords: P.kwargs) -> T: ...
def apply(fn: Callable[..., object], /, *values: object, **keywords: object) -> Any:
    """Compute with planned values. `fn` runs in the scheduler, maybe more than once: keep it small and pure."""
    builder = active_builder("hr.apply")
    gives = _result_type(_function("fn", fn))
    fn = _as_of_now(fn)
    for _, captured in captures(fn):
        if type(captured) is Planned:
            refuse_capture(captured)
    name = getattr(fn, "__name__", "")
    op = Apply(code_identity(fn), name if name.isidentifier() else "apply", bool(keywords))
    given = builder.value((*values, keywords) if keywords else values, f"the arguments of {op.name}", optional=True)
    id = builder.new_id(op.name)
    builder.code.setdefault(op.code, {})[id] = fn
    return builder.step(id, op, given, gives)


@overload
def branch(condition: object, *, then: Callable[[], T], otherwise: None = ...) -> T | None: ...
@overload
def branch(condition: object, *, then: Callable[[], T], otherwise: Callable[[], U]) -> T | U: ...
def branch(condition: object, *, then: Callable[[], object], otherwise: Callable[[], object] | None = None) -> Any:
    """Plan both arms, and run the one that `condition` picks. Without `otherwise`, that arm gives `None`."""
    builder = active_builder("hr.branch")
    given = builder.value(condition, "the condition of hr.branch")
    if is_planned(condition):
        _check_is_yes_or_no(builder, condition.__source__)
    id, after = builder.new_id("branch"), builder.predecessors()
    arms = [
        builder.block(GraphNode(f"{id}.{name}", Arm(name == "then"), *given, after), _thunk(name, body))
        for name, body in [("then", then), ("otherwise", (lambda: None) if otherwise is None else otherwise)]
    ]
    return _join(builder, id, *arms)


def catch(body: Callable[[], T], handler: Callable[[Failure], U], *, errors: checks.Errors = ()) -> T | U:
    """Give the result of `body` or, if a call made inside it fails with one of `errors`, that of `handler`."""
    builder = active_builder("hr.catch")
    guard = Guard(0, checks.error_names("errors", errors))
    id = builder.new_id("catch")
    tried = builder.block(GraphNode(f"{id}.try", guard, after=builder.predecessors()), _thunk("body", body))
    guard.rescue = len(builder.nodes)
    rescue = GraphNode(f"{id}.except", Rescue(), after=(tried.node,))
    return cast("T | U", _join(builder, id, tried, builder.block(rescue, _function("handler", handler), Failure)))


def each(items: Iterable[T], leg: Callable[[T], U], *, concurrency: int | None = None) -> list[U]:
    """Run `leg` for each of `items`, at most `concurrency` at a time, and give the results in order."""
    builder = active_builder("hr.each")
    item_type: object = Any
    if is_planned(items):
        with suppress(HeadraceError):
            annotation = items.__source__.annotation
            item_type = field_type(annotation, 0) if getattr(annotation, "__origin__", None) is list else Any
    elif isinstance(items, str | bytes | dict) or not isinstance(items, Iterable):
        raise checks.invalid("items", items, "a list, or a planned one", "invalid_payload")
    elif not isinstance(items, set | frozenset):
        items = list(items)
    op = Each(0, checks.optional_count("concurrency", concurrency))
    results = builder.step(builder.new_id("each"), op, builder.value(items, "the items of hr.each"))
    results.__source__.annotation = list[_leg(builder, results, op, leg, item_type)]  # type: ignore[misc]
    return cast("list[U]", results)


def poll(
    check: Callable[[int], T],
    *,
    until: Callable[[T], object] = bool,
    every: checks.Duration = 1,
    attempts: int = 60,
    backoff: Literal["fixed", "linear", "exponential"] | float = "fixed",
    on_timeout: Literal["fail", "return-last"] = "fail",
) -> T:
    """Run `check` (given the attempt, from 1) until `until` likes its result, with durable waits in between."""
    builder = active_builder("hr.poll")
    op = Poll(
        last=0,
        every=checks.seconds("every", every, zero=True),
        attempts=checks.count("attempts", attempts),
        backoff=(
            checks.choice("backoff", backoff, ("fixed", "linear", "exponential"))
            if isinstance(backoff, str)
            else checks.growth("backoff", backoff)
        ),
        return_last=checks.choice("on_timeout", on_timeout, ("fail", "return-last")) == "return-last",
    )
    if attempts > MAX_POLL_ATTEMPTS:
        raise checks.invalid("attempts", attempts, f"{MAX_POLL_ATTEMPTS:,} at most; loop with `to` to poll for ever")
    if poll_wait(op, attempts - 1) > checks.MAX_SECONDS:
        raise checks.invalid("backoff", backoff, f"slower, or the last of {attempts} attempts waits over 1,000 years")
    result = builder.step(builder.new_id("poll"), op)

    def leg(attempt: int) -> tuple[T, object]:
        reading = _function("check", check)(attempt)
        if is_planned(reading):
            result.__source__.annotation = reading.__source__.annotation
        return reading, apply(_function("until", until), reading)

    _leg(builder, result, op, leg, int)
    return cast(T, result)


def glob(*patterns: str, exclude: str | Sequence[str] = ()) -> list[str]:
    """The real paths, sorted, that match in the workspace as this round began with it."""
    return active_builder("hr.glob").glob(cast(Glob, checked_entry(Glob(patterns, exclude))))


@contextmanager
def after(*values: object) -> Iterator[None]:
    """Make the calls in the block wait for these planned values, without using them."""
    builder = active_builder("hr.after")
    scope = builder.scope
    outer = scope.waits
    _, uses = builder.value(values, "what hr.after waits for")
    scope.waits += builder.waited_for(dict.fromkeys(use.node for use in uses))
    try:
        yield
    finally:
        scope.waits = outer


@contextmanager
def in_order() -> Iterator[None]:
    """Run the block as it reads: after the calls above it, one call at a time, and before the calls below it."""
    builder = active_builder("hr.in_order")
    scope = builder.scope
    outer, scope.ordered = scope.ordered, True
    try:
        yield
    finally:
        scope.ordered = outer
    builder.raise_barrier()


@contextmanager
def priority(level: int) -> Iterator[None]:
    """Give a priority to the calls in the block that state none. Higher runs first."""
    builder = active_builder("hr.priority")
    outer, builder.priority = builder.priority, checks.checked_priority(level)
    try:
        yield
    finally:
        builder.priority = outer


def _result_type(fn: object) -> object:
    if isinstance(fn, type):
        return fn
    # A decorator's wrapper has the annotations of what it wraps, and may return something else.
    if type(fn) not in (FunctionType, MethodType) or hasattr(fn, "__wrapped__"):
        return Any
    written = fn.__annotations__.get("return", Any)
    hint = resolved(written, cast(FunctionType, fn), {}) if isinstance(written, str) else written
    return Any if isinstance(hint, TypeVar) else hint


def _check_is_yes_or_no(builder: Builder, source: Source) -> None:
    """The text "no" is true, and so is any record, whatever it says."""
    kind = source.annotation
    always_true = get_origin(kind) is Literal or (isinstance(kind, type) and kind not in (Any, bool, int, float))
    if always_true and isinstance(builder.nodes[source.node].op, Wait):
        raise HeadraceError(
            "invalid_payload",
            f"`{source}` is an answer that isn't a bool, so even a no would count as true. Ask for a bool, or say what "
            'counts as yes, as in hr.apply(lambda answer: answer == "yes", answer).',
        )


def _join(builder: Builder, id: str, first: Source, second: Source) -> Any:
    annotation = first.annotation if first.annotation == second.annotation else Any
    joined = builder.step(id, Join(), ((), (Use(first.node), Use(second.node))), annotation, after=())
    joined.__source__.hands_over = first.hands_over or second.hands_over
    return joined


def _leg(builder: Builder, head: Planned, op: Each | Poll, body: Callable[[Any], object], given: object) -> object:
    item = GraphNode(f"{head.__source__.id}:item", Item())
    result = builder.block(item, _function("leg", body), given, leg=True)
    if result.hands_over:
        refuse(Planned(result), "ended with `to`", "A leg can't end the round: return `to` from the flow's body.")
    op.last = result.node
    return result.annotation


def _function(option: str, body: T) -> T:
    if is_planned(body):
        refuse(body, f"given as `{option}`", f"`{option}` takes a function, so put `lambda` before the call.")
    return checks.function(option, body)


def _thunk(option: str, body: Callable[[], object]) -> Callable[[object], object]:
    _function(option, body)
    return lambda _: body()


def _as_of_now(fn: Callable[..., T]) -> Callable[..., T]:
    """Fix the variables that a function captures: it runs later, when a loop in the body has moved them on."""
    if type(fn) is not FunctionType or not fn.__closure__:
        return fn
    cells = list(fn.__closure__)
    for position, cell in enumerate(cells):
        with suppress(ValueError):  # not assigned yet
            cells[position] = CellType(cell.cell_contents)
    fixed = FunctionType(fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, tuple(cells))
    fixed.__kwdefaults__ = fn.__kwdefaults__
    return fixed
