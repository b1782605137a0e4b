"""The steps of a move, in an order that leaves at most one of the two stores open, wherever it is cut short.

1. Shut the target, and then the source. An attempt takes both gates in that order, which fences any other attempt.
2. Empty the target, write the source's items to it, have that confirmed, and compare the two.
3. Close the source for good, and have that confirmed. Before this a move can be undone, and after it only finished.
4. Open the target.
"""

import secrets
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

from headrace_broker import fleet, refusals
from headrace_broker.copying.placing import Placing, held
from headrace_broker.copying.tally import KINDS, Tally
from headrace_broker.copying.transfer import Overtaken, Placed, transfer
from headrace_broker.gate import Gate
from headrace_broker.opening import open_raw, open_store
from headrace_broker.raw import RawStore
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.action import Action

_MOST_THREADS = 16


class Move:
    """One attempt to move an app. `tell` is given a line for each step, and for each risk that remains."""

    def __init__(self, app: str, source_url: str, target_url: str, tell: Callable[[str], None]) -> None:
        self._app = app
        self._source_url = source_url
        self._target_url = target_url
        self._tell = tell
        self._attempt = secrets.token_hex(8)
        self._targets: Sequence[RawStore] = ()
        self._arriving: Gate | None = None
        """The gate that this attempt gives to the target."""
        self.source, *others = open_raw(source_url, app)
        if others:
            raise _refused(f"The app at {self.source.address} has several shards, and only an app with one can move.")

    @property
    def target_address(self) -> str:
        return self._targets[0].address

    def run(self, actions: Iterable[Action[..., Any]] = (), allow_volatile: bool = False) -> dict[str, int] | None:
        """Gives how many items of each kind it copied, or `None` if an earlier attempt had copied them.

        Unless `allow_volatile`, it refuses a target that the services of an app with these actions would refuse.
        """
        self._targets = open_raw(self._target_url, self._app)
        gate, counts = self._source_gate(), None
        if not gate or gate.state != "moved":
            self._check_source(gate)
            self._check_target(gate)
            if not allow_volatile:
                fleet.check_durable(self._targets[0].store, actions, len(self._targets))
            gate, counts = self._copy(gate)
        self._finish(gate)
        return counts

    def cancel(self) -> None:
        """Open the source again, and empty the target if it can be reached."""
        try:
            self._targets = open_raw(self._target_url, self._app)
        except HeadraceError as error:
            if error.code != "store_unavailable":
                raise
            self._tell(f"The target is left as it is. {error.message}")
        gate = self._source_gate()
        if gate and gate.state in ("moved", "arriving"):
            raise refusals.shut(self.source.address, gate)
        if any(self._is_ours(target.gate(), gate) for target in self._targets):
            self._take_target(gate)
        if not self._undo(self.source.gate()):
            raise _overtaken()

    def close(self) -> None:
        for raw in (self.source, *self._targets):
            raw.close()

    def _source_gate(self) -> Gate | None:
        """A source that crashed may have forgotten that it was closed. If its target has opened, close it again."""
        gate = self.source.gate()
        if gate and gate.state == "leaving":
            found = (target.gate() for target in self._targets)
            if any(each and each.state == "arrived" and each.move == gate.move for each in found):
                self.source.swap_gate(gate, gate._replace(state="moved"))
                return self.source.gate()
        return gate

    def _check_source(self, gate: Gate | None) -> None:
        if gate and gate.state == "arriving":
            raise refusals.shut(self.source.address, gate)
        if live := self.source.live_members():
            raise _refused(
                f"The app at {self.source.address} has {len(live)} live processes, such as {live[0]}. Stop every "
                f"worker and scheduler first. One that was killed counts for {fleet.LEASE_SECONDS:g} more seconds."
            )
        self._check_clients()
        if _is_empty(self.source):
            raise _refused(f"{self.source.address} holds nothing of the app {self._app!r}. Check its name and the URL.")

    def _check_clients(self) -> None:
        if count := self.source.older_clients():
            raise _refused(
                f"The app at {self.source.address} has clients of Headrace 0.1.0 ({count} connected), which wouldn't "
                "see that it has moved. Stop them first."
            )

    def _check_target(self, source_gate: Gate | None) -> None:
        for target in self._targets:
            gate = target.gate()
            if self._is_ours(gate, source_gate):
                continue
            if (gate and gate.shut) or target.live_members() or not _is_empty(target):
                raise self._not_empty()

    def _is_ours(self, gate: Gate | None, source_gate: Gate | None) -> bool:
        """Whether an attempt to move this source left that gate on the target."""
        if not gate or gate.state != "arriving":
            return False
        return gate.address == self.source.address or bool(source_gate and source_gate.move == gate.move)

    def _copy(self, found: Gate | None) -> tuple[Gate, dict[str, int]]:
        if not (found and found.shut):
            self._bury_members()
        leaving = None
        try:
            arriving = self._take_target(found)
            leaving = arriving._replace(state="leaving", address=self.target_address)
            if not self.source.swap_gate(found, leaving):
                raise Overtaken
            self._tell(f"Copying {self._app!r} from {self.source.address} to {self.target_address}.")
            self._on_each_target(lambda target: target.clear(arriving))
            with closing(Placing(self.source, len(self._targets))) as placed:
                transfer(self.source.store, placed, self._targets, arriving)
                self._on_each_target(lambda target: target.swap_gate(arriving, arriving, confirm=True))
                self._tell("Verifying the copy.")
                self._check_clients()  # One may have begun to write just before the source was shut.
                counts = self._verify(placed)
            moved = leaving._replace(state="moved")
            if not self.source.swap_gate(leaving, moved):
                raise Overtaken
        except BaseException as error:
            with suppress(HeadraceError):  # Another attempt, or `cancel`, can do it later.
                if (gate := self.source.gate()) == leaving or not (gate and gate.shut):
                    self._undo(gate)
            if isinstance(error, Overtaken):
                raise _overtaken() from None
            raise
        return moved, counts

    def _bury_members(self) -> None:
        """Report dead workers' tasks as lost, as a scheduler would. Only the source can tell which had started."""
        with closing(open_store(self._source_url, self._app)) as store:
            for member in store.members():
                if not member.alive:
                    fleet.bury(store, member.id)

    def _take_target(self, source_gate: Gate | None) -> Gate:
        gates = [target.gate() for target in self._targets]
        move = next((gate.move for gate in gates if gate and self._is_ours(gate, source_gate)), self._attempt)
        self._arriving = arriving = Gate("arriving", move, self._attempt, self.source.address)
        for target, gate in zip(self._targets, gates, strict=True):
            ours = self._is_ours(gate, source_gate)
            if (gate and gate.shut and not ours) or not target.swap_gate(gate, arriving):
                raise self._not_empty()
            if not ours and not _is_empty(target):  # Something was written since it was checked.
                target.swap_gate(arriving, gate)
                raise self._not_empty()
        return arriving

    def _verify(self, placed: Placed) -> dict[str, int]:
        """This reads the source again, so it also catches a write by a 0.1.0 client that has since gone."""
        expected = [Tally(self.source.store) for _ in self._targets]
        counts = dict.fromkeys(KINDS.values(), 0)
        for item, shards in placed:
            counts[KINDS[type(item)]] += 1
            for shard in shards:
                expected[shard].add(item)
        for target, wanted in zip(self._targets, expected, strict=True):
            found = Tally(target.store)
            for item in held(target):
                found.add(item)
            if kinds := wanted.differences(found):
                raise HeadraceError(
                    "copy_failed",
                    f"The copy at {target.address} differs from its source in its {', '.join(kinds)}, so the app "
                    "stays where it was. Stop whatever writes to either store, and run the command again.",
                )
        return counts

    def _finish(self, moved: Gate) -> None:
        gates = {target: gate for target in self._targets if (gate := target.gate()) and gate.move == moved.move}
        if len(gates) < len(self._targets) or any(gate.state in ("leaving", "moved") for gate in gates.values()):
            raise refusals.shut(self.source.address, moved)
        if not self.source.swap_gate(moved, moved, confirm=True):
            raise _overtaken()
        arrived = moved._replace(state="arrived", address=self.source.address)
        try:
            self._on_each_target(lambda target: target.swap_gate(gates[target], arrived, confirm=True))
        except Overtaken:
            raise _overtaken() from None
        if self.source.store.durability().problem:
            self._tell(
                f"Warning: {self.source.address} can't confirm a write, so a crash could open it again. "
                "Let no process keep its URL."
            )

    def _undo(self, source_gate: Gate | None) -> bool:
        """The target is emptied only once the source is known to be open."""
        reopened = source_gate and source_gate.state == "leaving" and self.source.swap_gate(source_gate, None)
        if source_gate and source_gate.shut and not reopened:
            return False
        for target in self._targets:
            if self._arriving and target.clear(self._arriving):
                target.swap_gate(self._arriving, None)
        return True

    def _on_each_target(self, step: Callable[[RawStore], bool]) -> None:
        """At once, since each confirmation may take a second or two."""
        with ThreadPoolExecutor(_MOST_THREADS) as threads:
            if not all(threads.map(step, self._targets)):
                raise Overtaken

    def _not_empty(self) -> HeadraceError:
        return _refused(
            f"{self.target_address} isn't empty: it has data or processes of an app called {self._app!r}. "
            "Choose another database or file, or delete that app's data there."
        )


def _is_empty(raw: RawStore) -> bool:
    return next(held(raw), None) is None


def _refused(message: str) -> HeadraceError:
    return HeadraceError("copy_refused", message)


def _overtaken() -> HeadraceError:
    return HeadraceError(
        "copy_failed",
        "Another `headrace copy` or a service began to use one of the stores, or a store lost its last writes. "
        "Nothing is lost. Stop the other process, and run the command again.",
    )
