"""`@app.on_failure`. Each hook becomes an action, which a scheduler starts for every failure."""

import inspect
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from headrace.store.outages import current_attempt
from headrace_broker.blobs import Blobs
from headrace_core.errors import Failure, HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.declarations.registry import Registry
from headrace_core.incidents import HOOKS, filled, unpack_incident
from headrace_core.lazy_annotations import signature_of
from headrace_core.values.wire import without_positional


def add_hook(app: Registry, hook: Callable[..., object]) -> None:
    signature = signature_of(checks.function("hook", hook))
    wants_run = "run_id" in signature.parameters
    try:
        signature.bind(Failure, {}, True, **({"run_id": ""} if wants_run else {}))
    except TypeError:
        raise checks.invalid("hook", hook, "a function of (failure, arguments, final), and perhaps run_id") from None

    def tell(run_id: str, node: str, final: bool, secret_details: bytes) -> Any:
        failure, arguments = _read(app, secret_details)
        result = hook(failure, arguments, final, **({"run_id": run_id} if wants_run else {}))
        return _discard(result) if inspect.isawaitable(result) else None

    name = stem = HOOKS + re.sub(r"\W", "", getattr(hook, "__name__", "hook"))
    while app.find(name):
        name = f"{stem}-{len(app.failure_hooks)}" if name == stem else name + "-"
    app.action(tell, name=name)
    app.failure_hooks.append(name)


def _read(app: Registry, details: bytes) -> tuple[Failure, dict[str, Any]]:
    incident, attempt = unpack_incident(details), current_attempt()
    assert attempt is not None
    assert attempt.host is not None
    load = partial(attempt.despite_outages, Blobs(attempt.host.store, app.blobs).load)
    decode = partial(app.values.decode, load=load)
    try:
        arguments = decode(filled(incident.parts, incident.uses, decode, app.values.encode))
    except HeadraceError:  # Unreadable arguments may be the failure that is being reported.
        return incident.failure, {}
    return incident.failure, without_positional(arguments)


async def _discard(result: Awaitable[object]) -> None:
    await result
