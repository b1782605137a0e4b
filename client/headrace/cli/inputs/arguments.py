"""A flow's arguments, and other values, from text and from JSON."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from headrace.client import Client
from headrace.inputs.parsing import check_fields, from_text, has_objects, parsed
from headrace.starts.remote_flow import RemoteFlow
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.flow import Runnable
from headrace_core.flow.declarations.registry import Registry
from headrace_core.plan.text import some
from headrace_core.values import Checker
from headrace_core.values.checking.rules import JSON_WORDS
from headrace_core.values.display.masking import is_secret, without_credentials


def declared_flow(app: Registry, name: str) -> Runnable:
    if flow := app.find(name):
        return flow
    raise unknown(app, "flow or action", name, [flow.name for flow in app.runnables()])


def unknown(app: Registry, kind: str, name: str, known: list[str]) -> HeadraceError:
    from difflib import get_close_matches

    close = get_close_matches(name, known, 1)
    advice = f"Did you mean {close[0]!r}?" if close else f"It has: {some(known, 20) or 'none'}."
    return HeadraceError("unknown_flow", f"App {app.name!r} has no {kind} called {name!r}. {advice}")


def resolved_flow(client: Client, name: str) -> Runnable | RemoteFlow:
    """From the app if its code is here, and else as the schedulers describe it."""
    return client.starter.resolve(name)


def from_pairs(flow: Runnable | RemoteFlow, pairs: Sequence[str] | None) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals or not name:
            after_secret = is_secret(pair.partition(":")[0]) or any(map(is_secret, list(arguments)[-1:]))
            shown = "A word at a secret's name" if after_secret else repr(without_credentials(pair))
            raise HeadraceError("invalid_payload", f"{shown} is not an argument. Write each one as name=value.")
        if name in arguments:
            raise HeadraceError("invalid_payload", f"The argument {name!r} is given twice. A list is JSON: '[1, 2]'.")
        if isinstance(flow, RemoteFlow):
            value = from_text(text, flow.advert.parameters.get(name) if flow.advert else None)
            readings = [value, text, from_text(JSON_WORDS.get(text, text), None)]
            arguments |= from_json(flow, {name: flow.meant(name, text, readings)})
        else:
            checker, where = _checker(flow, name)
            arguments[name] = parsed(checker, text, where)
    return arguments


def from_json(flow: Runnable | RemoteFlow, payload: Mapping[str, Any]) -> dict[str, Any]:
    nested = [name for name, value in payload.items() if has_objects(value)]
    if isinstance(flow, RemoteFlow):
        for name in nested:
            schema = flow.advert.parameters.get(name, {}) if flow.advert else {}
            check_fields(payload[name], schema, f"argument {name!r} of {flow.name}")
        return dict(payload)
    checkers = {name: _checker(flow, name) for name in payload}
    for name in nested:
        checker, where = checkers[name]
        check_fields(payload[name], checker.schema(), where)
    return {name: checker.coerce(payload[name], where) for name, (checker, where) in checkers.items()}


def check(flow: Runnable | RemoteFlow, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments by parameter, unless one is missing, unknown or of the wrong type."""
    signature = flow if isinstance(flow, RemoteFlow) else flow.signature
    bound = signature.bind((), arguments)
    signature.check(bound)
    return bound


def _checker(flow: Runnable, name: str) -> tuple[Checker, str]:
    signature = flow.signature
    rest = next((each.name for each in signature.parameters.values() if each.kind is each.VAR_KEYWORD), None)
    if name in signature.checkers and name != rest:
        return signature.checkers[name]
    if rest is None:
        message = f"{flow.name} has no parameter {name!r}. It takes ({', '.join(signature.parameters)})."
        raise HeadraceError("invalid_payload", message)
    return Checker(get_args(signature.hints[rest])[1]), f"argument {name!r} of {flow.name}"
