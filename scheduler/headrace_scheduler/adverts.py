"""What a scheduler tells clients that don't have the app's code."""

import inspect

from headrace_core.flow.action import Action
from headrace_core.flow.registry import Registry, Runnable
from headrace_core.records import FlowAdvert

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def flow_adverts(app: Registry) -> dict[str, FlowAdvert]:
    return {flow.name: _advert(flow) for flow in app.runnables()}


def _advert(flow: Runnable) -> FlowAdvert:
    signature = flow.signature
    required = [name for name, p in signature.parameters.items() if p.default is p.empty and p.kind not in _VARIADIC]
    return FlowAdvert(
        parameters={name: checker.schema() for name, (checker, _) in signature.checkers.items()},
        required=tuple(required),
        keyed=flow.keys_runs if isinstance(flow, Action) else flow.key_function is not None,
    )
