"""What a scheduler tells clients that don't have the app's code."""

from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.flow import Runnable
from headrace_core.flow.declarations.registry import Registry
from headrace_core.plan.hashing import tagged_hash
from headrace_core.records import FlowAdvert


def flow_adverts(app: Registry) -> dict[str, FlowAdvert]:
    return {flow.name: _advert(flow) for flow in app.runnables()}


def schedules_digest(app: Registry) -> str:
    return tagged_hash("schedules", *(name.encode() for name in sorted(app.schedules)))[:16]


def _advert(flow: Runnable) -> FlowAdvert:
    signature = flow.signature
    return FlowAdvert(
        parameters={name: checker.schema() for name, (checker, _) in signature.checkers.items()},
        required=signature.required,
        keyed=flow.keys_runs if isinstance(flow, Action) else flow.key_function is not None,
        types=signature.sameness.published(),
        key_rule=flow.keying.rule if flow.keying else None,
    )
