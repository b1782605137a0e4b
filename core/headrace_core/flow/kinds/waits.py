"""`hr.wait_for`, `hr.ask` and `hr.token`: waiting for a signal or a person."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any, TypeVar, cast, overload

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.body.builder import NO_INPUT, BodyScope, Builder, Input, active_builder
from headrace_core.flow.graph import BY_NAME, GraphNode, Token, Wait
from headrace_core.flow.kinds.kind import Kind
from headrace_core.identity import is_token
from headrace_core.values import Checker

T = TypeVar("T")
Timeout = checks.Duration | None


@overload
def wait_for(name: str | None = ..., *, timeout: Timeout = ..., token: str | None = ...) -> None: ...
@overload
def wait_for(name: str | None = ..., type: type[T] = ..., *, timeout: Timeout = ..., token: str | None = ...) -> T: ...
@overload
def wait_for(name: str | None = ..., type: Any = ..., *, timeout: Timeout = ..., token: str | None = ...) -> Any: ...
def wait_for(name: str | None = None, type: Any = None, *, timeout: Timeout = None, token: str | None = None) -> Any:
    """Wait for `run.signal(name)`, or for `client.complete` with this wait's token.

    Args:
        name: The wait's name. Give this or `token`.
        type: The type of the value that is sent, which the wait then returns. Without it, any signal will do.
        timeout: After this long the wait fails with `wait_timed_out`. By default there is no limit.
        token: An address from `hr.token`.
    """
    builder = active_builder("hr.wait_for")
    if (name is None) == (token is None):
        raise HeadraceError("invalid_declaration", "hr.wait_for needs either a name or token=, and not both.")
    if is_token(name):
        raise HeadraceError("invalid_declaration", "hr.wait_for was given a token as its name. Pass it as token=.")
    op = Wait(name="token", signal_key="", timeout=checks.optional_seconds("timeout", timeout))
    given = NO_INPUT if token is None else builder.value(token, "the token of hr.wait_for")
    if len(given[1]) == 1 and isinstance(issuer := builder.nodes[given[1][0].node].op, Token):
        # Only in an async body does the token have a signal key by now.
        name, given, op.signal_key = issuer.name, NO_INPUT, issuer.signal_key
    return _wait(builder, name, op, given, type)


@overload
def ask(name: str, prompt: str, type: type[T], *, attempts: int = ..., timeout: Timeout = ...) -> T: ...
@overload
def ask(name: str, prompt: str, type: Any = ..., *, attempts: int = ..., timeout: Timeout = ...) -> Any: ...
def ask(name: str, prompt: str, type: Any = str, *, attempts: int = 3, timeout: Timeout = None) -> Any:
    """Put a question to a person, and return the answer. The question appears in the dashboard's inbox.

    Args:
        name: The question's name.
        prompt: The text to show.
        type: The answer's type: `bool`, `str`, a `Literal`, an enum or a model.
        attempts: After this many answers of the wrong type, the node fails with `ask_rejected`.
        timeout: After this long it fails with `wait_timed_out`. By default there is no limit.
    """
    builder = active_builder("hr.ask")
    seconds = checks.optional_seconds("timeout", timeout)
    op = Wait(name="", signal_key="", timeout=seconds, attempts=checks.count("attempts", attempts))
    return _wait(builder, checks.label("name", name), op, builder.value(prompt, "the prompt of hr.ask"), type)


def token(name: str) -> str:
    """Return the address of the wait called `name`, to hand to whoever will complete it. It can't be guessed."""
    builder = active_builder("hr.token")
    planned = builder.step(builder.new_id("token"), Token(checks.label("name", name), ""), NO_INPUT, str)
    builder.named.append((planned.__source__.node, builder.scope))
    return cast(str, planned)


class WaitKind(Kind[Wait]):
    unkeyed = ("signal_key",)

    def label(self, op: Wait, shown: Sequence[str]) -> str:
        return " ".join(["ask" if op.attempts else "wait for", op.name, *shown])

    def if_unused(self, op: Wait, id: str) -> str:
        if not op.schema:
            return ""
        return (
            f"Nothing uses the answer to `{id}`, so any answer would do, even a no. Decide on it with "
            "hr.branch, or pass it on. If any signal will do, use hr.wait_for without a type."
        )


class TokenKind(Kind[Token]):
    unkeyed = ("signal_key", "depth")

    def label(self, op: Token, shown: Sequence[str]) -> str:
        return f'hr.token("{op.name}")'


def assign_signal_keys(builder: Builder) -> None:
    """Say where each named wait's signal is kept, and point each token at its wait."""
    waits: defaultdict[str, list[tuple[GraphNode, BodyScope]]] = defaultdict(list)
    for index, scope in builder.named:
        if isinstance(op := builder.nodes[index].op, Wait):
            waits[op.name].append((builder.nodes[index], scope))
    for name, sharing in waits.items():
        for node, scope in sharing:
            cast(Wait, node.op).signal_key = node.id if len(sharing) > 1 or scope.block.legs else BY_NAME + name
    for index, scope in builder.named:
        node = builder.nodes[index]
        if not isinstance(op := node.op, Token):
            continue
        if op.name in waits:
            wait, place = _nearest(node, scope, waits[op.name])
            op.signal_key, op.depth = cast(Wait, wait.op).signal_key, len(place.block.legs)
        else:
            op.signal_key, op.depth = node.id if scope.block.legs else BY_NAME + op.name, len(scope.block.legs)


def record_type(builder: Builder, id: str, annotation: Any) -> str:
    """Keep the checker of what a node waits for, and give its JSON Schema, by which the scheduler finds it."""
    builder.codec.learn(annotation)
    checker, schema = _typed(annotation, repr(annotation))
    builder.code.setdefault(schema, {})[id] = checker
    return schema


def _nearest(
    token: GraphNode, scope: BodyScope, waits: list[tuple[GraphNode, BodyScope]]
) -> tuple[GraphNode, BodyScope]:
    legs = scope.block.legs
    by_closeness = defaultdict(list)
    for wait, place in waits:
        if legs[: len(place.block.legs)] == place.block.legs:
            pairs = zip(scope.id.split("."), place.id.split("."), strict=False)
            shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            by_closeness[shared, place is scope].append((wait, place))
    if by_closeness and len(nearest := by_closeness[max(by_closeness)]) == 1:
        return nearest[0]
    raise HeadraceError(
        "ambiguous_signal",
        f"Several waits are called {cast(Token, token.op).name!r}, so this token could be for any of them. "
        "Give each a name of its own, or call hr.token in the same arm or leg as its wait.",
        {"node": token.id},
    )


def _wait(builder: Builder, name: str | None, op: Wait, given: Input, annotation: Any) -> Any:
    if name is not None:
        op.name = checks.label("name", name)
    id = builder.new_id(op.name)
    if annotation is not None:
        op.schema = record_type(builder, id, annotation)
    planned = builder.step(id, op, given, annotation)
    if name is not None:
        builder.named.append((planned.__source__.node, builder.scope))
    return planned


@lru_cache(maxsize=256)
def _typed(annotation: Any, spelling: str) -> tuple[Checker, str]:
    """`spelling` keeps apart annotations that are equal but list their choices in another order."""
    checker = Checker(annotation)
    return checker, json.dumps(checker.schema(), separators=(",", ":"))
