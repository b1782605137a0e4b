"""Under `app.serve()`, refuses a run that needs an action which no worker has, since it would wait for ever."""

from collections.abc import Iterator

from headrace.store.connection import Connection
from headrace_broker.fleet import live_members
from headrace_core import names
from headrace_core.flow.declarations.flow import Runnable
from headrace_core.flow.graph import Call, Child, Next, subject
from headrace_core.flow.planning.build import build, reference_only


def check_implemented(connection: Connection, flow: Runnable, arguments: bytes) -> None:
    missing = connection.unimplemented()
    for name in _called(connection, flow, arguments, {flow.name}) if missing else ():
        if name in missing and not _has_worker(connection, name):
            _ = missing[name].fn  # This raises `unresolved_action`.


def _has_worker(connection: Connection, action: str) -> bool:
    adverts = connection.patiently(live_members, connection.store).values()
    return any(names.action_of(subqueue) == action for advert in adverts for subqueue in advert.subqueues)


def _called(connection: Connection, flow: Runnable, arguments: bytes, seen: set[str]) -> Iterator[str]:
    """The actions and queues in a plan, and in one plan of each flow that it starts with arguments known by now."""
    try:
        nodes = build(flow, connection.decode(arguments), reference_only).graph.nodes
    except Exception:  # the run will fail with this, and say why
        return
    for node in nodes:
        if isinstance(node.op, Call | Child | Next):
            yield (name := subject(node.op))
            if connection.app and name in connection.app.flows and name not in seen and not node.uses:
                seen.add(name)
                yield from _called(connection, connection.app.flows[name], node.parts[0], seen)
