"""Retrying a run that has async bodies: each history is cut back to before the first thing that no longer stands.

What the bodies had heard by then stays as it is, failures too. Nodes that they had appended, but not heard of, are
retried as a planned flow's are. Later nodes leave the graph, and the bodies append whatever they now need.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from headrace_core.errors import HeadraceError
from headrace_core.flow import turns as stored_turns
from headrace_core.flow.graph import Apply, Call, Child, Each, Emit, Graph, Poll, Receive, Wait, subject
from headrace_core.flow.turns import Turn, is_sealed, renumbered
from headrace_core.packing import pack
from headrace_core.records import SETTLED, BodyRecord, NodeRecord, Reason, WaitRecord
from headrace_core.records.turns import DECIDED, SPARE, TURN, Spare
from headrace_scheduler.machine import kept_signals, reuse, signals, spares, undo
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import Awaited, Grown, Growth, History, Running, awaits_around
from headrace_scheduler.machine.instructions import FindDifferences, NodeError
from headrace_scheduler.machine.kind import Retrying, kind_of
from headrace_scheduler.machine.kinds.body import leftovers, refusals, telling
from headrace_scheduler.machine.opening import moved
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.staleness import Staleness, owners
from headrace_scheduler.machine.step import Step


class Rewind:
    def __init__(
        self, run: Run, growth: Growth, staleness: Staleness, planned: Graph, replan: bool, step: Step
    ) -> None:
        """Decide where to cut, and ask for all that `finish` will need. `planned` is the graph that is to grow."""
        self._run, self._growth = run, growth
        self._cuts = {history: len(history.turns) for history in growth.histories.values()}
        self._cut(staleness)
        self.after_failure = set(staleness.stale) if run.header.state == "failed" else set()
        """The cells that begin anew because the run has failed, whatever today's code does."""
        unchanged = self._cut_at_differences(staleness) if replan else []
        self.going_on = {each: cut for each, cut in self._cuts.items() if cut and self._goes_on(each, staleness)}
        """The histories that will be replayed, each with the number of turns that it keeps."""
        for body in growth.bodies.values():
            if troubles := self._troubles(body, staleness):
                self._check_clean_up(body, min(troubles))
        self.dropped = {cell: None for each in self._awaits() if self._is_dropped(each) for cell in each.walk()}
        self._heard = {cell: None for each in self._awaits() if self._is_heard(each) for cell in each.walk()}
        if replan:
            self._check_replan(staleness, planned, unchanged)
        if not self.dropped.keys() >= set(run.expecting.values()):
            raise refusals.under_way(run)
        staleness.cells = [cell for cell in staleness.cells if cell not in self._heard and cell not in self.dropped]
        self._standing = {cell: spares.describe(run, cell, step) for cell in self.dropped if spares.effect_stands(cell)}
        self._owed = leftovers.owed(run, list(self.dropped), step)
        self._in_doubt = {cell: spares.digest(run, cell, step) for cell in self._owed if cell not in self._standing}
        self._traces = self._trace(staleness, step) if replan else []
        emitted = (cell for cell in self.dropped if isinstance(cell.op, Emit) and cell.record.state == "succeeded")
        self._emitted = {cell: spares.digest(run, cell, step) for cell in emitted}
        self.graph, self._turns = self._kept(planned)
        self._stowed = step.stow_nodes(run, [pack(turn) for turn in self._turns.values()])

    def finish(self, records: dict[str, NodeRecord], step: Step) -> Grown:
        """Complete the records that the rest of the retry has chosen, and store the histories as they now are."""
        run, growth, fields = self._run, self._growth, step.batch.puts[self._run.record]
        for cell in [cell for cell in run.expecting.values() if cell in self.dropped]:
            cell.scope.closed = cell.scope.dismissed = True
            kind_of(cell).close(run, cell, step)
        records.update((each.address, each.record) for cell in self._heard for each in cell.with_side_calls())
        for cell, body in growth.bodies.items():
            if records.get(cell.address, cell.record) is not cell.record:
                records[cell.address] = self._record_of(body)
        unheard = (each for each in self._awaits() if not self._is_heard(each))
        unapproved = (each for each in unheard if each.is_rejected or (growth.decided and _may_differ(each, records)))
        asked_again = {each.body.history.serials[each.added] for each in unapproved}
        decided = {
            serial: growth.decided[serial] for serial in growth.decided.keys() & self._turns.keys() - asked_again
        }
        self._mark_relied_on(records)
        earlier = list(self._earlier_spares())
        kept = [spare for cell in self.dropped for spare in self._spares(cell, step)]
        # Undos go by this order. What an earlier retry left over had run after all that has been repeated since.
        kept = [spare for spare in earlier if not spare.node] + kept + [spare for spare in earlier if spare.node]
        kept += self._traces
        erase(growth, fields)
        fields.update((f"{TURN}{serial}", data) for serial, data in zip(self._turns, self._stowed, strict=True))
        fields.update((f"{DECIDED}{serial}", digest.encode()) for serial, digest in decided.items())
        fields.update((f"{SPARE}{serial}", pack(spare)) for serial, spare in enumerate(kept))
        step.size += sum(map(len, self._stowed))
        run.header.proposal = 0
        return Grown(self._turns, decided, dict(enumerate(kept)))

    # Where to cut

    def _cut(self, staleness: Staleness) -> None:
        while self._cut_further(staleness):
            pass

    def _cut_at_differences(self, staleness: Staleness) -> list[History]:
        """Replay each history that is to go on, and give those that don't differ.

        A cut in one may bring another back, which had ended.
        """
        unchanged: list[History] = []
        replayed: set[History] = set()
        while going := [each for each in self._cuts if each not in replayed and self._goes_on(each, staleness)]:
            replayed.update(going)
            for history in going:
                telling.write_script(self._run, history)
            try:
                turns = self._run.ask(FindDifferences(tuple((each.script, self._code_needed(each)) for each in going)))
            except NodeError:  # The bodies meet the same trouble when they go on, and fail with it.
                break
            for history, turn in zip(going, turns, strict=True):
                if turn is None:
                    unchanged.append(history)
                else:
                    self._cuts[history] = min(self._cuts[history], turn)
            self._cut(staleness)
        return unchanged

    def _check_replan(self, staleness: Staleness, planned: Graph, unchanged: list[History]) -> None:
        def is_remade(cell: AnyCell) -> bool:
            return (cell in self.dropped or cell in staleness) and cell not in self.after_failure

        refusals.check_still_planned(self._run, self._cuts, planned)
        # A child that has done what can't be undone goes on as the same run, with the arguments that it first had.
        effects = [cell for cell in self.dropped if spares.effect_stands(cell) or _is_irreversible_child(cell)]
        refusals.check_grounds(self._run, effects, is_remade)
        for history in unchanged:
            refusals.check_gets_on(self._run, history, is_remade)

    def _goes_on(self, history: History, staleness: Staleness) -> bool:
        if not self._cuts[history]:  # It begins again, which may or may not get it past a call that it didn't repeat.
            return not staleness.stale.get(history.root) and any(map(spares.why_held, refusals.cells_of(history)))
        return history.root.record.state not in SETTLED or history.root in staleness

    def _code_needed(self, history: History) -> tuple[tuple[int, int], ...]:
        """The nodes that stay and have yet to use a function or a type of the body's, each with its turn."""
        return tuple(
            (cell.index, awaited.added)
            for awaited in history.awaits
            if not (self._is_dropped(awaited) or self._is_heard(awaited))
            for cell in awaited.walk()
            if isinstance(cell.op, Apply) or (isinstance(cell.op, Wait | Receive) and cell.op.schema)
            if cell.record.state != "succeeded" and awaits_around(cell)[0] is awaited
        )

    def _cut_further(self, staleness: Staleness) -> bool:
        """A cut makes more cells stale, and a stale cell that was heard of moves the cut. Tells if either happened."""
        before = dict(self._cuts), len(staleness.stale)
        staleness.add(cell for cell in staleness.cells if cell.undone and not self._is_written_off(cell, staleness))
        staleness.add(kept_signals.tokens_of_undone(staleness))
        for history, cut in self._cuts.items():
            cut = self._cuts[history] = min(cut, *self._limits(history, staleness))
            staleness.add(cell for each in history.awaits if each.added >= cut for cell in each.cells)
            staleness.add(each.target for each in history.awaits if each.role == "timer" and each.heard == cut)
            staleness.add_partly(body.cell for body in history.bodies if _ended(body) >= cut)
        return before != (self._cuts, len(staleness.stale))

    def _limits(self, history: History, staleness: Staleness) -> Iterator[int]:
        cut = self._cuts[history]
        for body in history.bodies:
            yield from self._troubles(body, staleness)
        yield cut
        for body in history.bodies:
            if staleness.stale.get(body.cell) and body.begun is not None:
                yield body.begun
            if body.cell.record.drifted is not None:
                yield body.cell.record.drifted
        for awaited in history.awaits:
            if awaited.heard is not None and any(cell in staleness for cell in awaited.cells):
                yield awaited.heard
            if awaited.stopped is not None and awaited.role != "timer" and not self._is_heard(awaited):
                yield awaited.stopped
            if any(cell.record.reason is Reason.PLAN_DRIFT and not cell.inner for cell in awaited.cells):
                yield awaited.added

    def _troubles(self, body: Running, staleness: Staleness) -> list[int]:
        """The turns in which what ended a body began, unless something has dealt with that."""
        cell = body.cell
        if cell.record.state not in ("failed", "cancelled") or staleness.is_caught(cell):
            return []
        turns = (body.ending.since if body.ending else None, body.cancelled, body.history.halted)
        return [] if any(map(self._is_heard, awaits_around(cell))) else [turn for turn in turns if turn is not None]

    def _is_written_off(self, cell: AnyCell, staleness: Staleness) -> bool:
        """Whether it stays undone: it was the body that chose to undo it, in a part of the history that stands."""
        stopped = (each.stopped is not None and self._is_heard(each) for each in awaits_around(cell))
        return staleness.is_caught(cell) or any(stopped)

    def _check_clean_up(self, body: Running, since: int) -> None:
        awaits = (each for each in body.cell.inner if isinstance(each, Awaited) and each.alerted >= since)
        for cell in (cell for each in awaits for cell in each.walk()):
            if cell.record.irreversible or spares.effect_stands(cell):
                node = self._run.node_id(cell)
                message = (
                    f"The flow cleaned up after its failure with {node}, which isn't sealed. A retry would go on as if "
                    "that had never happened. Start a new run."
                )
                raise HeadraceError("not_retryable", message, {"node": node})

    def _awaits(self) -> Iterator[Awaited]:
        return (awaited for history in self._cuts for awaited in history.awaits)

    def _is_dropped(self, awaited: Awaited) -> bool:
        return awaited.added >= self._cuts[awaited.body.history]

    def _is_heard(self, awaited: Awaited) -> bool:
        ended = awaited.stopped if awaited.role == "timer" and awaited.heard is None else awaited.heard
        return ended is not None and ended < self._cuts[awaited.body.history]

    # What is left

    def _kept(self, planned: Graph) -> tuple[Graph, dict[int, Turn]]:
        """The turns before the cuts, renumbered for the graph that they make."""
        old = self._run.graph
        kept = dict(
            sorted(
                pair for each, cut in self._cuts.items() for pair in zip(each.serials[:cut], each.turns, strict=False)
            )
        )
        nodes = [*planned.nodes, *(node for turn in kept.values() for node in turn.nodes)]
        places = {node.id: index for index, node in enumerate(nodes)}
        graph = replace(planned, nodes=list(planned.nodes), pins=planned.pins and dict(planned.pins), planned=0)
        for serial, turn in kept.items():
            added = tuple(renumbered(node, lambda index: places[old.nodes[index].id]) for node in turn.nodes)
            root, begun = (address and moved(address, old, places) for address in (turn.root, turn.begun))
            kept[serial] = replace(turn, nodes=added, root=root, begun=begun)
            stored_turns.append(graph, kept[serial])
        return graph, kept

    def _record_of(self, body: Running) -> NodeRecord:
        old, cut = body.cell.record, self._cuts[body.history]
        if body.begun is None or body.begun >= cut:
            return BodyRecord()
        return BodyRecord("running", ready=old.ready, started=old.started, attempts=1, arguments=old.arguments)

    def _trace(self, staleness: Staleness, step: Step) -> list[Spare]:
        """Of what the bodies will hear of again, if their own inputs stand and no failure makes it anew."""
        run, unheard = self._run, (each for each in self._awaits() if not self._is_heard(each))
        histories = {cell: each.body.history for each in unheard for cell in each.cells}
        cells = [
            cell
            for cell, history in histories.items()
            if cell not in self.after_failure and not staleness.stale.get(history.root)
        ]
        calls = kept_signals.without_tokens(
            run, [cell for cell in cells if cell in self.dropped and reuse.may_be_reused(cell)]
        )
        arguments = {cell: spares.digest(run, cell, step) for cell in calls}
        traces = (reuse.trace(run, cell, self._cuts[histories[cell]], arguments.get(cell, b"")) for cell in cells)
        return list({trace.id: trace for trace in traces if trace}.values())

    def _mark_relied_on(self, records: dict[str, NodeRecord]) -> None:
        """The turns that are cut may be all that shows what an irreversible call had heard of."""
        for cell in undo.depended_on([cell for cell in self._standing if cell.record.irreversible]):
            if records.get(cell.address) is cell.record and kind_of(cell).owes_undo(cell):
                records[cell.address] = spares.as_relied_on(cell.record)

    def _home(self, cell: AnyCell) -> str:
        """The id of the innermost body that stays in the graph, of the cell itself and those around it."""
        bodies = [cell] if isinstance(cell.record, BodyRecord) else []
        bodies += (awaited.body.cell for awaited in awaits_around(cell))
        return self._run.node_id(next(body for body in bodies if body not in self.dropped))

    def _earlier_spares(self) -> Iterator[Spare]:
        """Those that an earlier retry left. This one may cut further back, and drop the bodies that they were in."""
        run = self._run
        cuts = {run.node_id(history.root): cut for history, cut in self._cuts.items()}
        homes = {run.node_id(cell): self._home(cell) for cell in self._growth.cells.values()}
        for spare in self._growth.spares.values():
            yield replace(spare, turn=min(spare.turn, cuts.get(spare.root, 0)), home=homes.get(spare.home, spare.root))

    def _spares(self, cell: AnyCell, step: Step) -> Iterator[Spare]:
        run, id, record = self._run, self._run.node_id(cell), cell.record
        history = awaits_around(cell)[0].body.history
        if node := self._owed.get(cell):
            record = leftovers.with_own_key(run, cell)
        if cell in self._in_doubt:
            yield Spare(id, record, arguments=self._in_doubt[cell], node=node)
        if cell in self._standing:
            root, cut = run.node_id(history.root), self._cuts[history]
            arguments, call = self._standing[cell]
            yield Spare(id, record, root, cut, subject(cell.op), arguments, self._home(cell), call, node)
            return
        fresh = kind_of(cell).afresh(run, cell, Retrying(stale=True), step)
        # A call that stands may have been given the wait's token.
        if isinstance(record, WaitRecord) and record.signal_key and not record.prompt and not self._standing:
            signals.reissue(run, record.signal_key, step)
        if cell in self._emitted or (isinstance(cell.op, Call | Child | Wait) and record.attempts):
            yield Spare(id, fresh, arguments=self._emitted.get(cell, b""))


def _is_irreversible_child(cell: AnyCell) -> bool:
    return isinstance(cell.op, Child) and cell.record.irreversible


def erase(growth: Growth, fields: dict[str, bytes | None]) -> None:
    for history in growth.histories.values():
        fields.update(dict.fromkeys(f"{TURN}{serial}" for serial in history.serials))
    fields.update(dict.fromkeys(f"{TURN}{serial}" for serial in growth.leftover_turns))
    fields.update(dict.fromkeys(f"{DECIDED}{serial}" for serial in growth.decided))
    fields.update(dict.fromkeys(f"{SPARE}{serial}" for serial in (*growth.spares, *growth.trace_serials)))


def _may_differ(awaited: Awaited, records: dict[str, NodeRecord]) -> bool:
    """Whether a call that isn't sealed will run again, and a result that gave it its arguments will be made anew."""

    def begins_again(cell: AnyCell) -> bool:
        return records.get(cell.address, cell.record) is not cell.record

    for call in awaited.walk():
        if not is_sealed((call.node,)) and begins_again(call):
            users = (call, *(head for head in owners(call) if isinstance(head.op, Each | Poll)))
            sources = (user.frame[use.node] for user in users for use in user.node.uses)
            if any(source.record.state == "succeeded" and begins_again(source) for source in sources):
                return True
    return False


def _ended(body: Running) -> int:
    """The last turn of a body, or -1 while it goes on."""
    halted = body.history.halted if body.cell.record.state != "succeeded" else None
    return max(turn for turn in (body.ended, halted if body.ended is None else None, -1) if turn is not None)
