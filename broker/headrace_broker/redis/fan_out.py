"""Commands for several hash slots at once, with one request to each primary, all sent before any reply is awaited."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from headrace_broker.redis.node import Node
from headrace_broker.redis.server import Server
from headrace_broker.redis.wire import FAILURES, Wire

_PROMPT_SECONDS = 0.1


def ask_promptly(commands: Mapping[Server, Sequence[bytes]]) -> dict[Server, list[Any]]:
    """The replies of the servers that gave theirs promptly, and without an error.

    It never connects, follows a redirection or waits out a silence. The caller asks the rest one by one, which does.
    So the commands must be safe to repeat.
    """
    by_node = defaultdict[Node, list[Server]](list)
    for server in commands:
        server.await_pending()
        if (cluster := server.endpoint.cluster) and (primary := cluster.undoubted_primary(server.slot)):
            by_node[primary].append(server)
    replies: dict[Server, list[Any]] = {}
    wires: dict[Node, Wire] = {}
    try:
        for node, servers in by_node.items():
            if wire := node.borrow_idle():
                wires[node] = wire
                try:
                    wire.send(b"".join([each for server in servers for each in commands[server]]))
                except FAILURES:
                    wires.pop(node).close()
        deadline = time.monotonic() + _PROMPT_SECONDS
        for node, wire in list(wires.items()):
            with suppress(*FAILURES):
                for server in by_node[node]:
                    replies[server] = [_reply(wire, deadline) for _ in commands[server]]
                node.idle.append(wires.pop(node))
    finally:
        for wire in wires.values():  # Replies may still come on these.
            wire.close()
    return replies


def _reply(wire: Wire, deadline: float) -> Any:
    if (reply := wire.poll(_PROMPT_SECONDS if time.monotonic() < deadline else 0)) is False:
        raise TimeoutError
    return reply
