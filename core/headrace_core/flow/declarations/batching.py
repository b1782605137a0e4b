"""What makes an action a batch: its function takes and gives lists, and its callers deal in single items."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from types import NoneType
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.graph import BatchSpec, Call, Files
from headrace_core.flow.signature import Signature
from headrace_core.values import items_of
from headrace_core.values.introspection.hints import is_union, union

MAX_SIZE = 10_000
_LISTS = (list, Sequence, Collection, Iterable)
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Batching(NamedTuple):
    """The options of `@app.batch` that other actions don't have."""

    size: int
    wait: checks.Duration
    key: Callable[..., object] | None

    def packed(self, signature: Signature) -> BatchSpec:
        parameters = list(signature.parameters.values())
        if len(parameters) != 1 or parameters[0].kind not in _BY_POSITION:
            names = list(signature.parameters)
            raise checks.invalid(signature.name, names, "a function of one parameter, the list of items")
        if checks.count("size", self.size) > MAX_SIZE:
            raise checks.invalid("size", self.size, f"at most {MAX_SIZE:,}")
        keyed = bool(checks.optional_function("key", self.key))
        return BatchSpec(self.size, checks.seconds("wait", self.wait, zero=True), parameters[0].name, keyed)


class ItemSignature(Signature):
    """The signature that callers see: the function's own, with each list's annotation replaced by that of an item."""

    @cached_property
    def returns_nothing(self) -> bool:
        """Whether the function is declared `-> None`, as one that only stores its items may be."""
        return super()._resolve(self._inspected.return_annotation) in (None, NoneType)

    def _resolve(self, annotation: object) -> Any:
        whole = super()._resolve(annotation)
        whole = get_args(whole)[0] if get_origin(whole) is Annotated else whole
        if get_origin(whole) not in _LISTS or not get_args(whole):
            return Any
        (item,) = get_args(whole)
        choices = get_args(item) if is_union(item) else (item,)
        results = [each for each in choices if not (isinstance(each, type) and issubclass(each, BaseException))]
        return item if len(results) == len(choices) else union(results or [Any])


def check_batchable(op: Call, files: Files | None, options: Mapping[str, Any]) -> None:
    why = "A retry puts an item in another batch"
    if op.tier != "sealed":
        raise checks.invalid("tier", op.tier, f"'sealed' for a batch. {why}, so no attempt can be undone or keyed")
    if options.get("idempotency_key") or files:
        option = "files" if files else "idempotency_key"
        raise HeadraceError("invalid_declaration", f"Batch {op.action!r} can't declare {option}. {why}. Remove it.")


def results_of(signature: Signature, returned: object, count: int) -> list[Any]:
    """What a batch's function returned, as one result or exception for each of its `count` items."""
    if returned is None and isinstance(signature, ItemSignature) and signature.returns_nothing:
        return [None] * count
    results = None if isinstance(returned, set | frozenset) else items_of(returned)
    if results is None or len(results) != count:
        what = f"a {type(returned).__name__}" if results is None else f"a list of length {len(results)}"
        raise HeadraceError(
            "batch_length_mismatch",
            f"Batch {signature.name!r} was given a list of length {count}, and returned {what}. Return a list with a "
            "result or an exception for each item, in the same order. If it has no results, declare it `-> None`.",
        )
    return results


def call_with_one(signature: Signature, fn: Callable[..., Any], item: object) -> Any:
    """Call a batch's function here and now, for one item."""

    def only(returned: object) -> Any:
        (result,) = results_of(signature, returned, 1)
        if isinstance(result, BaseException):
            raise result
        return result

    async def awaited() -> Any:
        return only(await returned)

    returned = fn([item])
    return awaited() if inspect.iscoroutine(returned) else only(returned)
