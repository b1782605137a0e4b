"""Health and durability of a cluster, from those of its primaries."""

from collections.abc import Callable
from typing import Any, TypeVar

from headrace_broker.batch import Durability, Health, PrimaryMemory
from headrace_broker.redis import durability, health
from headrace_broker.redis.server import Server
from headrace_broker.redis.wire import FAILURES
from headrace_broker.room import share_used

T = TypeVar("T")


def cluster_health(server: Server) -> Health:
    """The cluster is full when any primary is. So its limit is the size at which the fullest would reach its own."""
    named, silent = _ask_each(server, health.health, server.endpoint)
    answers, name = named.values(), max(named, key=lambda name: share_used(named[name]))
    fullest = named[name]
    used = sum(answer.used_bytes or 0 for answer in answers)
    hazards = [hazard for answer in answers for hazard in answer.hazards]
    return fullest._replace(
        server=f"{fullest.server}, a cluster of {len(answers) + len(silent)}",
        used_bytes=used or None,
        max_bytes=round(used / share) if (share := share_used(fullest)) else None,
        hazards=tuple(dict.fromkeys(hazards)),
        silent=tuple(silent),
        fullest=PrimaryMemory(name, fullest.used_bytes, fullest.max_bytes),
    )


def cluster_durability(server: Server) -> Durability:
    """Never immediate, since a slot may move at any time to a primary with replicas, or with other settings."""
    answers, _ = _ask_each(server, durability.durability, server.endpoint)
    problem = next((answer.problem for answer in answers.values() if answer.problem), "")
    return Durability(False, problem, any(answer.hides_failovers for answer in answers.values()))


def _ask_each(server: Server, conversation: Callable[..., T], *args: Any) -> tuple[dict[str, T], list[str]]:
    """The primaries' answers by name, and the names of those that gave none. Raises if none did."""
    answers, silent = {}, {}
    try:
        for node in server.endpoint.primaries():
            try:
                answers[node.name] = node.lend(conversation, args)
            except FAILURES as error:
                node.note_failure(error)
                silent[node.name] = error
        if silent:
            server.endpoint.doubt(server.slot)
        if not answers:
            raise next(iter(silent.values()), ConnectionError("no primary of the cluster serves any slot"))
    except FAILURES as error:
        raise server.refusal(error) from None
    return answers, list(silent)
