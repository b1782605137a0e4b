"""Tells clients which lone calls may be direct runs. See `headrace_broker.direct`.

A route is on offer while all the live schedulers have the same ones, and a live worker can take its tasks. Otherwise
starts go through a scheduler, which can then apply its own code, or list them as waiting.
"""

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress

from msgspec import structs

from headrace_broker.batch import PAUSED, ROUTES, Batch, Roll
from headrace_broker.direct import Route, actors_route_field, is_plain_action, route_field
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.graph import Call
from headrace_core.packing import Unreadable, pack
from headrace_core.plan.hashing import tagged_hash
from headrace_core.records import unpack_advert
from headrace_scheduler.roll import read_roll


class Routes:
    def __init__(self, app: Registry, store: Store, counted: bool) -> None:
        self._store = store
        self._counted = counted
        plain = (each for each in app.runnables() if isinstance(each, Action) and is_plain_action(each))
        self._of_actions = {
            route_field(action.name): _licensed(Route(action.usage.op, action.usage.priority, counted))
            for action in plain
        }
        self.digest = "" if app.history else _digest((counted, sorted(self._of_actions.items())))
        """For this scheduler's advert. With a history database it has no routes, since it must see every run end."""

    @contextmanager
    def offered(self) -> Iterator[None]:
        """Surrounds a scheduler's work, inside its lease. The schedulers that remain offer the routes again."""
        self.review(read_roll(self._store))
        try:
            yield
        finally:
            with suppress(HeadraceError):
                self._offer({}, self._store.load([ROUTES])[0])

    def review(self, roll: Roll) -> bool:
        """Tells whether it changed the offer."""
        digests, served = {self.digest}, set[str]()
        for member in (each for each in roll.members if each.alive):
            try:
                advert = unpack_advert(member.advert)
            except Unreadable:
                digests.add("")
                continue
            served.update(advert.subqueues)
            if advert.role == "scheduler":
                digests.add(advert.routes)
        routes = self._routes_to(served, roll.indexes[PAUSED]) if self.digest and len(digests) == 1 else {}
        return self._offer(routes, roll.routes)

    def _routes_to(self, served: set[str], paused: Container[str]) -> dict[str, Route]:
        routes = dict(self._of_actions)
        for queue in (names.queue_of(each) for each in served if names.action_of(each) == names.ACTORS):
            routes[actors_route_field(queue)] = _licensed(Route(Call(names.ACTORS, queue=queue), None, self._counted))
        return {
            field: route
            for field, route in routes.items()
            if route.op.queue not in paused and names.subqueue(route.op.queue, route.op.action, route.op.tier) in served
        }

    def _offer(self, routes: Mapping[str, Route], stored: Mapping[str, bytes]) -> bool:
        fields = {field: pack(route) for field, route in routes.items()}
        fields |= {route.licence: b"1" for route in routes.values()}
        if stored != fields:
            batch = Batch(drops={ROUTES})
            batch.puts[ROUTES].update(fields)
            self._store.write(batch)
        return stored != fields


def _licensed(route: Route) -> Route:
    return structs.replace(route, licence=_digest(route))


def _digest(value: object) -> str:
    return tagged_hash("routes", pack(value))[:16]
