"""Which of the live schedulers are dealt partitions, when their code differs.

A run is planned only by the scheduler that has its partition, so that one must have its flow. A scheduler therefore
stands aside while another has all its flows and more. Each decides from the adverts alone, so all decide alike, nothing
changes unless a scheduler comes or goes, and at least one always remains.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from headrace_broker.batch import Member
from headrace_core.packing import Unreadable
from headrace_core.records import unpack_advert


def standing_aside(flows: Mapping[str, Collection[str]]) -> set[str]:
    """`flows` has those of each live scheduler, by its id."""
    sets = {id: frozenset(names) for id, names in flows.items()}
    distinct = set(sets.values())
    lesser = {own for own in distinct if any(own < other for other in distinct)}
    return {id for id, own in sets.items() if own in lesser}


def dealt_to(members: Iterable[Member], caller: str) -> list[str]:
    """The schedulers that share the partitions, in order. The one that asks is alive, even if it isn't listed."""
    adverts = {each.id: each.advert for each in members if each.alive and each.id.startswith("scheduler")}
    flows = {}
    for id, advert in adverts.items() if len(adverts) > 1 else ():
        with suppress(Unreadable):  # it keeps its share
            flows[id] = unpack_advert(advert).flows
    return sorted({caller, *adverts} - standing_aside(flows))
