"""Asking Redis Sentinel for a service's primary."""

from contextlib import closing
from typing import NamedTuple

from headrace_broker.redis.url import BRIEF, RedisUrl
from headrace_broker.redis.wire import FAILURES, Address, Wire, command, fields_of, hello

_QUESTIONS = ("MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS")


class _View(NamedTuple):
    """What a sentinel says of its service."""

    primary: Address
    promoting: bool
    """Whether a replica is being promoted in the primary's place."""
    replicas: dict[Address, bool]
    """Whether each is up. One that is down may come back with old data, and be promoted."""


class Sentinels:
    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._addresses = url.hosts

    def connect_to_primary(self) -> Wire:
        wire = self._url.connect(self._ask().primary)
        if hello(wire)["role"] != b"master":
            raise ConnectionError("a failover is under way")
        return wire

    def replicas_needed(self, wire: Wire) -> int:
        """One, if the sentinels know of any. Raises if the wire's server is being replaced."""
        return min(len(self._replicas_of(wire)), 1)

    def successors(self, wire: Wire) -> list[Address]:
        """The replicas that are up. It raises likewise."""
        return [address for address, is_up in self._replicas_of(wire).items() if is_up]

    def _replicas_of(self, wire: Wire) -> dict[Address, bool]:
        """A replaced primary goes on taking writes for some seconds, and then discards them."""
        view = self._ask()
        if view.primary != wire.peer or view.promoting:
            raise ConnectionError("a failover is under way, and may lose this write")
        return view.replicas

    def _ask(self) -> _View:
        problem = ""
        for address in self._addresses:
            try:
                view = self._ask_one(address)
            except FAILURES as error:
                problem = str(error)
            else:
                self._addresses = [address, *(other for other in self._addresses if other != address)]
                return view
        raise ConnectionError(f"no sentinel names a primary for {self._url.service!r} ({problem})")

    def _ask_one(self, address: Address) -> _View:
        url = self._url
        with closing(url.connect(address, **BRIEF, **url.sentinel_login, db=0, client_name=None)) as wire:
            wire.send(b"".join(command("SENTINEL", ask, url.service) for ask in _QUESTIONS))
            # The second answer changes once a replica is promoted; the first only when all the others follow it.
            watched, primary, replicas = fields_of(wire.read()), wire.read(), map(fields_of, wire.read())
        promoting = b"failover_in_progress" in watched["flags"] and primary == [watched["ip"], watched["port"]]
        states = {(each["ip"].decode(), int(each["port"])): b"s_down" not in each["flags"] for each in replicas}
        return _View((primary[0].decode(), int(primary[1])), promoting, states)
