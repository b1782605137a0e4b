"""Finds a flow by the name that a person gave, and reads its arguments from JSON."""

from collections.abc import Mapping
from typing import Any, get_args

from headrace.errors import actor_is_not_started
from headrace.inputs.parsing import check_fields, has_objects
from headrace.starts.remote_flow import RemoteFlow
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.flow import Runnable
from headrace_core.flow.declarations.registry import Registry
from headrace_core.plan.text import some
from headrace_core.values import Checker


def declared_flow(app: Registry, name: str) -> Runnable:
    if flow := app.find(name):
        return flow
    actors = list(app.broker.actors) if app.broker else []
    if name in actors:
        raise actor_is_not_started(name)
    kind = "flow, action or actor" if actors else "flow or action"
    raise unknown(app, kind, name, [*(flow.name for flow in app.runnables()), *actors])


def unknown(app: Registry, kind: str, name: str, known: list[str]) -> HeadraceError:
    from difflib import get_close_matches

    close = [each for each in known if each.endswith(f".{name}")] or get_close_matches(name, known, 1)
    advice = f"Did you mean {' or '.join(map(repr, close[:5]))}?" if close else f"It has: {some(known, 20) or 'none'}."
    return HeadraceError("unknown_flow", f"App {app.name!r} has no {kind} called {name!r}. {advice}")


def from_json(flow: Runnable | RemoteFlow, payload: Mapping[str, Any]) -> dict[str, Any]:
    nested = [name for name, value in payload.items() if has_objects(value)]
    if isinstance(flow, RemoteFlow):
        for name in nested:
            schema = flow.advert.parameters.get(name, {}) if flow.advert else {}
            check_fields(payload[name], schema, f"argument {name!r} of {flow.name}")
        return dict(payload)
    checkers = {name: checker_of(flow, name) for name in payload}
    for name in nested:
        checker, where = checkers[name]
        check_fields(payload[name], checker.schema(), where)
    return {name: checker.coerce(payload[name], where) for name, (checker, where) in checkers.items()}


def checker_of(flow: Runnable, name: str) -> tuple[Checker, str]:
    signature = flow.signature
    rest = next((each.name for each in signature.parameters.values() if each.kind is each.VAR_KEYWORD), None)
    if name in signature.checkers and name != rest:
        return signature.checkers[name]
    if rest is None:
        message = f"{flow.name} has no parameter {name!r}. It takes ({', '.join(signature.parameters)})."
        raise HeadraceError("invalid_payload", message)
    return Checker(get_args(signature.hints[rest])[1]), f"argument {name!r} of {flow.name}"
