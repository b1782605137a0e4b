"""Which of the live schedulers are dealt partitions, when their code differs.

A run is planned only by the scheduler that has its partition, so that one must have its flow. A scheduler therefore
stands aside while another has all its flows and more, or the same flows with more parameters. Each decides from the
adverts alone, so all decide alike, nothing changes unless a scheduler comes or goes, and at least one always remains.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from headrace_broker.batch import Member
from headrace_core.packing import Unreadable
from headrace_core.records import FlowAdvert, unpack_advert

Flows = Mapping[str, Mapping[str, FlowAdvert]]
"""Those of each live scheduler, by its id."""


def standing_aside(flows: Flows) -> set[str]:
    has = {
        id: (frozenset(own), frozenset((name, each) for name, flow in own.items() for each in flow.parameters))
        for id, own in flows.items()
    }
    distinct = set(has.values())
    # Tuples compare by their first items that differ, and one set is less than another if it is a proper subset.
    lesser = {own for own in distinct if any(own < other for other in distinct)}
    return {id for id, own in has.items() if own in lesser}


def dealt_to(members: Iterable[Member], caller: str) -> list[str]:
    """The schedulers that share the partitions, in order. The one that asks is alive, even if it isn't listed."""
    adverts = _adverts(members)
    return sorted({caller, *adverts} - standing_aside(_flows(adverts)))


def differ_on(members: Iterable[Member], flow: str) -> bool:
    """Whether two live schedulers take different arguments for a flow."""
    taken = [(own[flow].parameters, own[flow].required) for own in _flows(_adverts(members)).values() if flow in own]
    return any(each != taken[0] for each in taken)


def _adverts(members: Iterable[Member]) -> dict[str, bytes]:
    return {each.id: each.advert for each in members if each.alive and each.id.startswith("scheduler")}


def _flows(adverts: Mapping[str, bytes]) -> Flows:
    """A lone scheduler has none to be compared with, so its advert isn't read."""
    flows = {}
    for id, advert in adverts.items() if len(adverts) > 1 else ():
        with suppress(Unreadable):  # it keeps its share
            flows[id] = unpack_advert(advert).flows
    return flows
