"""`Unique` and `Debounce`: how the starts of one flow or action are merged into fewer runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.checks import Duration
from headrace_core.flow.locations import declaring
from headrace_core.flow.signature import Signature
from headrace_core.identity import payload_digest, run_key, with_workspace
from headrace_core.messages import KeyRule


@dataclass(frozen=True)
class Unique:
    """The `unique` option of a flow or an action, which allows it one unfinished run for each key."""

    key: Callable[..., object] | None = None
    """A function of the arguments. By default the key is the arguments themselves."""
    then: Literal["join", "replace", "follow"] = "join"
    """What a start does while its key has a run: share that run, cancel and "replace" it, or "follow" it."""

    @declaring
    def __post_init__(self) -> None:
        self.packed()

    def packed(self) -> KeyRule:
        checks.optional_function("key", self.key)
        return KeyRule(checks.choice("then", self.then, ("join", "replace", "follow")))


@dataclass(frozen=True)
class Debounce:
    """The `debounce` option of a flow or an action: a burst of starts makes one run, with the last arguments."""

    period: Duration
    """How long there must be no start before the run begins."""
    key: Callable[..., object] | None = None
    """A function of the arguments. Each value that it gives is debounced by itself. By default it is the tenant."""
    max_wait: Duration | None = None
    """The longest that further starts can put the run off, counted from the first."""

    @declaring
    def __post_init__(self) -> None:
        self.packed()

    def packed(self) -> KeyRule:
        checks.optional_function("key", self.key)
        return KeyRule(
            "follow", checks.seconds("period", self.period), checks.optional_seconds("max_wait", self.max_wait)
        )


class Keying(NamedTuple):
    """A flow's or an action's `unique` or `debounce`, fitted to its parameters."""

    rule: KeyRule
    signature: Signature
    function: Callable[..., object] | None

    def key_for(self, arguments: dict[str, Any], workspace: bytes, tenant: str) -> str:
        signature = self.signature
        if self.function:
            return run_key(signature.name, signature.key_from(self.function, arguments), signature.codec)
        if self.rule.period:  # One tenant's arguments must not take the place of another's.
            return run_key(signature.name, tenant or None, signature.codec)
        payload = signature.sameness.payload(arguments)
        digest = with_workspace(payload_digest(payload.chosen, payload.chosen, payload.codec), workspace)
        return run_key(signature.name, digest, signature.codec)


def declared_keying(options: Mapping[str, Any], signature: Signature) -> Keying | None:
    unique, debounce = options.get("unique"), options.get("debounce")
    if not isinstance(unique, Unique | None):
        raise checks.invalid("unique", unique, "an hr.Unique, such as hr.Unique()")
    if not isinstance(debounce, Debounce | None):
        raise checks.invalid("debounce", debounce, "an hr.Debounce, such as hr.Debounce(5)")
    if unique and debounce:
        raise checks.invalid("unique", unique, "left out beside `debounce`, which has one run at a time for each key")
    if not (policy := unique or debounce):
        return None
    return Keying(policy.packed(), signature, policy.key and signature.adapted("key", policy.key))


def needs_own_run(flow: str) -> HeadraceError:
    return HeadraceError(
        "shared_run_requires_boundary",
        f"Flow {flow!r} has `unique` or `debounce`, which only a run of its own can obey. Use `{flow}.child(...)`.",
    )
